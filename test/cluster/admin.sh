# shellcheck shell=bash
# The commands for running a cluster, on Soft-RoCE.
declare top staged
# shellcheck source=test/admin/scenarios.sh
. "$top/test/admin/scenarios.sh"

# shellcheck disable=SC2034
status_hosts=node0,node1 remote_shell=(on)

# Python takes many seconds to start on an emulated host, which makes these cases long.
soak_case 1200 status -- status_on_one_rail
soak_case 600 sweep -- installed_sweep
soak_case 1200 drain -- first_cable_is_changed

status_on_one_rail() {
    OMPI_MCA_btl_verbs_if_include=rxe0 names_each_cause node1 'set_loss 0 100' 'set_loss 0 0'
}

installed_sweep() {
    "$(find "$staged" -path '*/bin/btl-verbs-sweep')" --timeout 20 'node[0-1]' >out
    expect "the rails with a figure" "$(grep -cE '^rxe[01]:1 +2 +1 +0 +[0-9.]+ [kMG]B/s' out)" -eq 2
}

# On a busy machine an emulated host can stall for longer than the default ACK timeout.
first_cable_is_changed() {
    OMPI_MCA_btl_verbs_timeout=20 start_traffic 2 --messages --transfers --atomics
    cable_is_changed node0 rxe0:1 0 'set_link 0 0 down' 'set_link 0 0 up'
    stop_traffic
    expect_no_fault
}
