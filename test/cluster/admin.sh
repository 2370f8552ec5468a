# shellcheck shell=bash
# btl-verbs-status on Soft-RoCE.
declare top
# shellcheck source=test/admin/scenarios.sh
. "$top/test/admin/scenarios.sh"

# shellcheck disable=SC2034
status_hosts=node0,node1 remote_shell=(on)

test_case status -- status_on_one_rail

status_on_one_rail() {
    OMPI_MCA_btl_verbs_if_include=rxe0 names_each_cause node1 'set_loss 0 100' 'set_loss 0 0'
}
