# shellcheck shell=bash
# Breaking and mending the cluster's rails, from node0.

# address_of HOST_NUMBER RAIL_NUMBER, as scripts/cluster assigns them.
address_of() {
    echo "192.0.2.$((16 * ($2 + 1) + $1 + 1))/28"
}

on_both() {
    bash -c "$*" && on node1 "$*"
}

clear_losses='tc qdisc replace dev rail0 root netem && tc qdisc replace dev rail1 root netem'

# Adding a queueing discipline under traffic can itself fail a queue pair, so it is there already.
prepare_rails() {
    on_both "$clear_losses"
}

# set_link HOST_NUMBER RAIL_NUMBER up|down
set_link() {
    on "node$1" ip link set "rail$2" "$3"
}

# set_loss RAIL_NUMBER PERCENT: in both directions.
set_loss() {
    on_both tc qdisc change dev "rail$1" root netem loss "$2%"
}

# use_driver rxe|siw: on every rail of both hosts.
use_driver() {
    [ -e "/sys/class/infiniband/${1}0" ] || on_both use-driver "$1"
}

# restore_rails rxe|siw: undoes whatever a case may have done to the network and the devices.
restore_rails() {
    local host rail
    for host in 0 1; do
        # In batches, since every process costs the emulator a tenth of a second.
        for rail in 0 1; do
            echo "address flush dev rail$rail scope global"
            echo "address add $(address_of "$host" "$rail") dev rail$rail"
            echo "link set rail$rail mtu 4200 up"
        done >"restore$host.ip"
        on "node$host" "[ ! -e /sys/class/net/tagged ] || ip link delete tagged;" \
            "[ ! -e /run/netns/router ] || { ip -n router link delete outer;" \
            "ip link delete routed; ip netns delete router; };" \
            "ip -batch restore$host.ip; $clear_losses; use-driver $1" &
    done
    wait
}

# By the kernel's count, not the component's.
bytes_sent() {
    cat "/sys/class/net/rail$1/statistics/tx_bytes"
}

# gid_index RAIL_NUMBER: where node0's IPv4 address is in the device's table.
gid_index() {
    local suffix
    suffix=$(printf 'ffff:c000:02%02x' $((16 * ($1 + 1) + 1)))
    basename "$(grep -ls "$suffix\$" "/sys/class/infiniband/rxe$1/ports/1/gids/"? || true)"
}
