# shellcheck shell=bash
# The commands for running a cluster, on Soft-RoCE.
declare top staged
# shellcheck source=test/admin/scenarios.sh
. "$top/test/admin/scenarios.sh"

# shellcheck disable=SC2034
status_hosts=node0,node1 remote_shell=(on)

test_case status -- status_on_one_rail
test_case sweep -- installed_sweep

status_on_one_rail() {
    OMPI_MCA_btl_verbs_if_include=rxe0 names_each_cause node1 'set_loss 0 100' 'set_loss 0 0'
}

installed_sweep() {
    "$(find "$staged" -path '*/bin/btl-verbs-sweep')" --timeout 20 'node[0-1]' >out
    expect "the rails with a figure" "$(grep -cE '^rxe[01]:1 +2 +1 +0 +[0-9.]+ [kMG]B/s' out)" -eq 2
}
