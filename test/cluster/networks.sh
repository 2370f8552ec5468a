# shellcheck shell=bash
# RoCE as sites run it. Each case rebuilds rail0, and its jobs may use nothing else.
declare programs

test_case network-vlan --rewires -- over_a_vlan
test_case network-ipv6 --rewires -- over_ipv6_alone
test_case network-addresses --rewires -- among_several_addresses
test_case network-router --rewires -- through_a_router
test_case network-narrow-hop --rewires -- through_a_narrow_hop

bare_rail() {
    export OMPI_MCA_btl_verbs_if_include=rxe0
    on_both ip address flush dev rail0 scope global
}

# carried_by COMMAND...: a job passes with each way of connecting, while the number that the
# command prints grows by more than its largest message.
carried_by() {
    local connect before largest=200000
    for connect in ud rdmacm; do
        before=$("$@")
        OMPI_MCA_btl_verbs_connect=$connect checks 2 "remap=$largest" flood=300 collectives=1000
        expect_connected_by "$connect"
        expect "the growth of '$*'" $(($("$@") - before)) -gt "$largest"
    done
}

over_a_vlan() {
    local host
    bare_rail
    for host in 0 1; do
        on "node$host" "ip link add tagged link rail0 up type vlan id 10 &&" \
            "ip address add 198.51.100.$((host + 1))/24 dev tagged"
    done
    carried_by cat /sys/class/net/tagged/statistics/tx_bytes
}

ipv6_bytes_received() {
    awk '$1 == "Ip6InOctets" {print $2}' /proc/net/dev_snmp6/rail0
}

over_ipv6_alone() {
    bare_rail
    ip address add 2001:db8::1/64 dev rail0 nodad
    on node1 ip address add 2001:db8::2/64 dev rail0 nodad
    carried_by ipv6_bytes_received
}

# add_addresses HOST_NUMBER ADDRESS...: those with a mask of 32 bits go again, and leave holes.
add_addresses() {
    local address script=''
    for address in "${@:2}"; do script+="ip address add $address dev rail0 && "; done
    on "node$1" "$script ip address flush dev rail0 to 192.0.2.192/26"
}

has_gid_hole() {
    grep -qx '[0:]*' /sys/class/infiniband/rxe0/ports/1/gids/[12] &&
        grep -q ffff /sys/class/infiniband/rxe0/ports/1/gids/[4-6]
}

# The hosts share one subnet, which is neither's first, and has a different index on each.
among_several_addresses() {
    bare_rail
    add_addresses 0 192.0.2.200/32 203.0.113.1/28 192.0.2.201/32 203.0.113.17/28 198.51.100.1/24
    add_addresses 1 203.0.113.34/28 192.0.2.202/32 198.51.100.2/24 203.0.113.50/28
    await "a hole in the GID table" has_gid_hole
    carried_by bytes_sent 0
}

# add_router MTU: a namespace of node1, whose rxe0 moves behind it. It drops what exceeds the
# MTU in silence, as a switch would: told by ICMP, the hosts would refuse such packets themselves,
# and Soft-RoCE repeats those for ever.
#
#   node0 tagged ---- VLAN on rail0 ---- outer  router  inner ---- veth ---- routed node1
#   198.51.100.1                   198.51.100.2         203.0.113.2     203.0.113.1
add_router() {
    bare_rail
    ip -batch - <<END
link add tagged link rail0 up type vlan id 20
address add 198.51.100.1/24 dev tagged
route add 203.0.113.0/24 via 198.51.100.2
END
    cat >host.ip <<END
netns add router
link add outer link rail0 netns router type vlan id 20
link add routed mtu 4200 up type veth peer name inner netns router
address add 203.0.113.1/24 dev routed
route add 198.51.100.0/24 via 203.0.113.2
END
    cat >router.ip <<END
link set outer up
link set inner mtu 4200 up
address add 198.51.100.2/24 dev outer
address add 203.0.113.2/24 dev inner
route add 198.51.100.1 dev outer mtu lock $1
route add 203.0.113.1 dev inner mtu lock $1
rule add ipproto 1 blackhole
END
    on node1 "ip -batch host.ip && ip -n router -batch router.ip &&" \
        "ip netns exec router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward' &&" \
        "rdma link delete rxe0 && rdma link add rxe0 type rxe netdev routed"
}

# The lesser of the two directions.
bytes_routed() {
    on node1 ip netns exec router cat /sys/class/net/{inner,outer}/statistics/tx_bytes |
        sort -n | sed -n 1p
}

through_a_router() {
    add_router 4200
    carried_by bytes_routed
}

through_a_narrow_hop() {
    local start=$SECONDS
    add_router 1500
    any_job 2 "$programs/mpi-check" remap=200000 flood=300
    expect_carried
    expect "the notices of a smaller MTU" "$(count_messages 'An MTU of 1024 is used')" -gt 0
    expect "the bytes routed" "$(bytes_routed)" -gt 200000
    figure "$(total repairs) repairs; the case took $((SECONDS - start)) s"
}
