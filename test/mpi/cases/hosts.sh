# shellcheck shell=bash
# Several ranks on each host. Open MPI keeps shared memory within a host unless it is told otherwise.

test_case hosts-one-sided --both-series -- without_shared_memory one_sided hardware 4 windows atomics=10
test_case hosts-one-sided-by-messages --adapters 2 -- \
    without_shared_memory one_sided messages 4 windows atomics=10
test_case hosts-shared-memory --both-series --adapters 2 -- \
    one_sided messages 4 incast=100 collectives windows atomics=10 staggered-exit
test_case one-host-one-sided --both-series --one-host -- one_sided hardware 4 windows atomics
test_case one-host-one-sided-by-messages --one-host --adapters 2 -- \
    one_sided messages 4 windows atomics

without_shared_memory() {
    OMPI_MCA_btl=self,verbs "$@"
}
