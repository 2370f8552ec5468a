# shellcheck shell=bash
# One-sided calls across hosts, where osc/rdma has faults that the component must get round.
declare programs

test_case osc-accumulates --both-series -- accumulates
test_case osc-accumulates-own-flags -- accumulates --mca btl_verbs_flags send,put,get,fetching-atomics
test_case osc-odd-uses --both-series -- one_sided hardware 4 misaligned lookalike reattach
test_case osc-odd-uses-by-messages --both-series --adapters 2 -- \
    one_sided messages 4 misaligned lookalike reattach
test_case osc-odd-uses-on-one-host --one-host -- one_sided hardware 2 misaligned lookalike
test_case osc-turns --both-series --hosts 3 -- turns_are_shared
test_case osc-remedies --both-series -- remedies

# accumulates [MPIRUN OPTION]...: the deadlock needs two targets.
accumulates() {
    OMPI_MCA_btl=self,verbs job 3 "$@" "$programs/mpi-check" accumulates=2000
    expect_used atomics puts gets
}

# An even share is 200. Without the component's help, a rank gets 0 or 1 turns at the accumulate lock.
turns_are_shared() {
    local lock
    OMPI_MCA_btl_verbs_atomics=messages one_sided messages 3 turns=400
    for lock in exclusive_lock accumulate_lock; do
        figure "the fewest of 400 turns at the $lock: $(printed "fewest_at_$lock")"
        expect "the fewest turns at the $lock" "$(printed "fewest_at_$lock")" -ge 10
    done
}

# The remedies that docs/one-sided.md gives.
remedies() {
    job 2 --mca osc_rdma_network_max_amo 0 --mca osc_rdma_max_attach 256 \
        --mca osc_rdma_buffer_size 65536 \
        "$programs/remedies" pairs derived attachments
    expect_used atomics puts gets
}
