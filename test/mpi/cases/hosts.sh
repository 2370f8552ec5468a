# shellcheck shell=bash
# Open MPI is told that softib's hosts are hosts. It then adds peers lazily, keeps shared memory
# within each, and leaves the locks of windows to the component.
declare top

# The daemons of Open MPI 5 refuse to talk over loopback. The cluster gives that series two hosts.
if ! is_openmpi5; then
    test_case hosts-one-sided -- on_two_hosts one_sided hardware 4 windows atomics=10
    test_case hosts-one-sided-by-messages --adapters 2 -- \
        on_two_hosts one_sided messages 4 windows atomics=10
    test_case hosts-shared-memory --adapters 2 -- on_two_hosts with_shared_memory
fi

# on_two_hosts FUNCTION ARGUMENT...
on_two_hosts() {
    export OMPI_MCA_plm_rsh_agent=$top/test/mpi/lib/pretend-host OMPI_MCA_oob_tcp_if_include=lo
    # shellcheck disable=SC2034
    placement=(-H 'host0:32,host1:32' --map-by node --bind-to none)
    "$@"
}

with_shared_memory() {
    unset OMPI_MCA_btl
    one_sided messages 4 incast=100 collectives windows atomics=10 staggered-exit
}
