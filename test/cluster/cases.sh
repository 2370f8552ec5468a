# shellcheck shell=bash
# What the kernel's Soft-RoCE can show. A job takes seconds to start here, so each does a lot.
declare top build staged

test_case netpipe -- netpipe_integrity 1
test_case data -- untuned
test_case rings -- every_path absent-sender=80 sizes=20000 flood=2000
test_case four-ranks -- four_ranks
test_case threads -- checks 2 threads=10
test_case footprint -- footprint
test_case lock-limit -- default_lock_limit sizes=$((12 << 20)) many-buffers=10
test_case differing-mtu -- differing_mtu
test_case spawn -- spawn_on_node1 1
test_case installed -- installed_on_both_hosts
test_case events -- real_events
test_case fault-port-down -- either_rail_goes_down
test_case fault-silent-loss -- either_rail_drops_everything
test_case fault-only-rail --rewires -- only_rail_fails 1 10
soak_case 600 fault-only-rail-long --rewires -- only_rail_fails 120
soak_case 1200 flood -- checks 2 flood
soak_case 3000 spawn-100 -- spawn_on_node1 100
if is_openmpi5; then
    test_case sessions -- two_sessions
    test_case ulfm -- dying_peer rdma
fi

untuned() {
    checks 2 absent-sender=80 sizes=$((1 << 20)) flood=2000 datatypes read-only remap fork=2
    expect_used inline shared_receives '(puts|gets)' bytes_rxe0:1 bytes_rxe1:1
    expect_total ring_sends -eq 0
}

# With the wrapper's own transports: shared memory within a host, the component between hosts.
four_ranks() {
    unset OMPI_MCA_btl OMPI_MCA_osc
    one_sided messages 4 incast=100 collectives=10000 windows=20000 atomics=5 staggered-exit
}

# The two ends also name their rail differently, and only one has a second.
differing_mtu() {
    on node1 ip link set rail1 mtu 1500
    differing_ranks '' if_include=rail1 sizes=100000
    expect_used bytes_rxe1:1
    on node1 ip link set rail1 mtu 4200
}

# node1 can see neither the checkout nor the built component.
installed_on_both_hosts() {
    local wrapper status=0
    wrapper=$(find "$staged" -path '*/bin/btl-verbs-mpirun')
    on node1 "mount -t tmpfs hidden $build/btl && mount -t tmpfs hidden $top/btl"
    (mpirun=$wrapper checks 2 collectives=100) || status=$?
    on node1 umount "$build/btl" "$top/btl"
    return "$status"
}

# Children that span hosts do not start in Debian 12's Open MPI, over any transport. Those that are
# still leaving hold their slots.
spawn_on_node1() {
    OMPI_MCA_rmaps_base_oversubscribe=1 spawn_rounds "$1" node1
}

real_events() {
    events_in_progress 'ip link set rail1 down' 'ip link set rail1 up' \
        'ip address add 192.0.2.200/32 dev rail1' 'ip address del 192.0.2.200/32 dev rail1'
}

rail_carries_more() {
    expect_progress
    [ "$(bytes_sent "$1")" -gt "$2" ]
}

# More than probes and acknowledgements could add up to.
await_traffic_on() {
    await "traffic to return to rail$1" rail_carries_more "$1" $(($(bytes_sent "$1") + (1 << 20)))
}

either_rail_goes_down() {
    local rail
    start_traffic 2
    for rail in 0 1; do
        survive "rail$rail down on node$rail" set_link "$rail" "$rail" down
        set_link "$rail" "$rail" up
        await_traffic_on "$rail"
    done
    stop_traffic
    expect_used repairs
}

either_rail_drops_everything() {
    local rail
    start_traffic 2
    for rail in 0 1; do
        survive "rail$rail drops every packet" set_loss "$rail" 100
        set_loss "$rail" 0
        await_traffic_on "$rail"
    done
    stop_traffic
    expect_used repairs
}

lose_everything_for() {
    set_loss 0 100
    sleep "$1"
    set_loss 0 0
}

# A decoy takes the address's place in the GID table. The kernel frees that place only when no queue
# pair refers to it, so decoys come until one has it.
return_at_another_index() {
    local before decoy=200
    before=$(gid_index 0)
    ip link set rail0 down
    ip address del "$(address_of 0 0)" dev rail0
    ip address add "192.0.2.$decoy/32" dev rail0
    ip link set rail0 up
    sleep 3
    until grep -qs '[1-9a-f]' "/sys/class/infiniband/rxe0/ports/1/gids/$before"; do
        [ $((++decoy)) -lt 206 ] || fail "no decoy took GID index $before"
        ip address add "192.0.2.$decoy/32" dev rail0
        sleep 1
    done
    ip address add "$(address_of 0 0)" dev rail0
    await "the address to return" has_gid 0
    expect "the new GID index" "$(gid_index 0)" != "$before"
}

has_gid() {
    [ -n "$(gid_index "$1")" ]
}

# only_rail_fails SECONDS...
only_rail_fails() {
    local seconds
    OMPI_MCA_btl_verbs_if_include=rxe0 start_traffic 2 --largest 100000
    for seconds; do
        survive "total loss for $seconds s" lose_everything_for "$seconds"
    done
    survive "the address returns 3 s late" return_at_another_index
    stop_traffic
    expect_used repairs
    expect "the notices of waiting" "$(count_messages waiting)" -gt 0
    expect "the notices of resuming" "$(count_messages resumed)" -eq "$(count_messages waiting)"
}
