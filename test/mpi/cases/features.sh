# shellcheck shell=bash
# MPI beyond two-sided messages in one thread.
declare programs

test_case one-sided --both-series -- one_sided hardware 4 windows atomics
test_case one-sided-contended --slow -- one_sided hardware 3 atomics=3000
allow_seconds 400 one-sided-contended
test_case one-sided-two-adapters --adapters 2 -- one_sided messages 4 windows atomics
test_case one-sided-by-messages -- atomics_by_messages
test_case one-sided-beside-shared-memory --both-series --one-host -- beside_shared_memory
test_case threads --both-series -- checks 4 threads
test_case pvars --both-series -- checks 2 pvars
test_case preconnect --both-series --hosts 6 -- preconnect
# Open MPI fails to spawn children that span hosts, over TCP too; 5.0 fails on any other host.
test_case spawn --one-host --both-series -- spawn_rounds 5
test_case staggered-exits --both-series -- staggered_exits 8
soak_case 1200 spawn-100 --one-host -- spawn_rounds 100
soak_case 1200 staggered-exits-300 -- staggered_exits 300
if is_openmpi5; then
    test_case sessions --both-series -- two_sessions
    for stage in handshake send rdma; do
        test_case "ulfm-$stage" --ob1 --both-series --hosts 3 -- dying_peer "$stage"
    done
else
    test_case spawn-on-another-host -- spawn_on_host1
fi

atomics_by_messages() {
    OMPI_MCA_btl_verbs_atomics=messages one_sided messages 4 windows atomics
}

# Shared memory wins the messages, and the component must still serve the windows. It has to be
# named, as all ranks are on one machine.
beside_shared_memory() {
    OMPI_MCA_btl=self,vader,verbs any_job 2 --mca osc_rdma_btls verbs "$programs/mpi-check" windows atomics
    expect_quiet
    expect_used puts gets
}

# Where namespaces are refused, there is no host1.
spawn_on_host1() {
    spawn_rounds 2 ${SOFTIB_SEPARATE_HOSTS:+host1}
}

preconnect() {
    checks 6 connected
    expect "the fewest connections, by default," "$(printed fewest)" -lt 5
    OMPI_MCA_mpi_preconnect_mpi=1 checks 6 connected
    expect "the fewest connections after MPI_Init" "$(printed fewest)" -eq 5
}

staggered_exits() {
    local i
    for ((i = 0; i < $1; i++)); do checks 4 staggered-exit; done
}
