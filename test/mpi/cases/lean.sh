# shellcheck shell=bash
# The lean PML. BTL_VERBS_TEST_LEAN=1 runs every other case under it too.
declare programs mpirun memory_programs

point_to_point=(modes truncation matching requests groups file)
! is_openmpi5 || point_to_point+=(partitions)

test_case lean-data --lean --both-series -- lean_data
test_case lean-chaos --lean --bare -- chaos_traffic 4 '--adapters 2 --chaos 1 --chaos-rate 5'

test_case lean-every-path --lean --slow -- every_path sizes flood datatypes overlap absent-sender
test_case lean-all-transports --lean --slow -- lean_over_all_transports
test_case lean-without-rdma --lean --slow -- lean_without_rdma
test_case lean-threads --lean --slow -- checks 4 threads rivals modes matching requests
test_case lean-chaos-threads --lean --slow --bare -- lean_chaos_threads
test_case lean-chaos-one-port --lean --slow --bare -- \
    with_message_atomics soak 6 '--ports 2 --chaos 7 --chaos-rate 5'
test_case lean-pile --lean --slow -- lean_pile
test_case lean-memory --lean --slow -- checks 2 read-only remap fork many-buffers
test_case lean-windows --lean --slow -- one_sided hardware 4 windows atomics=10
test_case lean-mlx5 --lean --slow --provider mlx5 -- \
    on_mlx5 rings checks 2 sizes flood=5000 matching
test_case lean-spawn --lean --slow --one-host -- spawn_rounds 3
test_case lean-hpcc --lean --slow -- hpcc_succeeds
test_case lean-gives-up --lean --slow -- lean_gives_up
test_case lean-only-on-request --slow -- lean_only_on_request
test_case lean-other-release --slow -- lean_declines_other_release
allow_seconds 400 lean-hpcc lean-threads lean-all-transports
soak_case 900 lean-over-4-gib --lean -- lean_over_4_gib
if is_openmpi5; then
    test_case lean-sessions --lean --slow -- two_sessions
    test_case lean-before-communicator --lean --slow -- lean_before_communicator
    test_case lean-gpu-buffers --lean --slow -- lean_gpu_buffers
    # 4.1's btl/tcp tells no PML that a connection was refused.
    test_case lean-tcp-fails --lean --slow -- lean_tcp_fails
    test_case lean-refuses-ulfm --lean --slow -- lean_refuses_ulfm
fi

# Over verbs, shared memory and self.
lean_data() {
    checks 4 "${point_to_point[@]}" collectives=5000 overlap
    expect_used gets fetched streamed unexpected buffered
}

# The last rank has no verbs, so the other host reaches it over TCP.
lean_over_all_transports() {
    # shellcheck disable=SC2016
    any_job 4 sh -c '[ "$OMPI_COMM_WORLD_RANK" != 3 ] || export OMPI_MCA_btl=self,vader,tcp; exec "$@"' - \
        "$programs/mpi-check" "${point_to_point[@]}"
    expect "the number of ranks that used verbs" "$(counters connections | grep -cvx 0)" -eq 3
    expect "the number of ranks" "$(counters unexpected | wc -l)" -eq 4
}

lean_without_rdma() {
    OMPI_MCA_btl_verbs_flags=send checks 2 sizes datatypes modes truncation
    expect_total gets -eq 0
    expect_used streamed
}

lean_chaos_threads() {
    chaos_job 4 '--adapters 2 --chaos 4 --chaos-rate 5' \
        "$programs/mpi-check" --seconds 6 threads rivals=20
}

# Shared memory runs out of buffers, which the verbs component never does.
lean_pile() {
    checks 2 pile
    expect_total unexpected -ge 100000
    any_job 2 --map-by node:oversubscribe --host "$(first_host):2" "$programs/mpi-check" pile modes
    expect_used backlogged
}

first_host() {
    "$mpirun" -np 1 hostname
}

lean_gives_up() {
    OMPI_MCA_btl_verbs_peer_timeout=2 start_traffic 2 --messages
    expect_progress
    softib cable 1/softib0:1 cut
    local status=0
    finish_job || status=$?
    expect_clean_failure "$status"
    grep -q '^pml_lean on .* btl/verbs has failed' err || fail "the PML did not end the job"
}

lean_tcp_fails() {
    job_seconds=60 OMPI_MCA_btl=self,tcp failing_job 2 "$programs/deaf"
    grep -q '^deaf: sending' out || fail "the job ended before the send"
    grep -q '^pml_lean on .*\(btl/tcp has failed\|failed to send\)' err || fail "the PML did not end the job"
}

lean_only_on_request() {
    export OMPI_MCA_pml_lean_stats=1
    job 2 --mca pml '^ucx,cm' "$programs/mpi-check" collectives=100
    expect "the number of ranks under the lean PML" "$(counters unexpected | wc -l)" -eq 0
    job 2 --mca pml lean "$programs/mpi-check" collectives=100
    expect "the number of ranks under the lean PML" "$(counters unexpected | wc -l)" -eq 2
    site_file 'pml = lean'
    checks 2 collectives=100
    expect "the number of ranks under the lean PML" "$(counters unexpected | wc -l)" -eq 2
}

lean_declines_other_release() {
    local disguise=(env OTHER_HOST=release "LD_PRELOAD=$LD_PRELOAD:$programs/other-host.so")
    local check=("$programs/mpi-check" collectives=100) message='mca_pml_lean.so was built for'
    export OMPI_MCA_pml_lean_stats=1

    job 2 "${disguise[@]}" "${check[@]}"
    # Only the ranks see another release.
    failing_job 4 --mca pml lean "${disguise[@]}" "${check[@]}"
    expect "the number of messages" "$(grep -c "^pml_lean: .*$message.*--mca pml ob1" err)" -ge 1
    expect "the number of messages" "$(grep -c '^pml_lean' err)" -le "$(count_hosts)"

    # shellcheck disable=SC2034
    fabric=("${disguise[@]}")
    any_job 2 --mca pml lean "${check[@]}"
    expect_carried
    expect "the number of messages" "$(grep -c pml_lean err)" -eq 1
    grep -q "^btl-verbs-mpirun: .*$message.*runs under ob1" err || fail "the cause is not named"
}

lean_over_4_gib() {
    checks 2 huge
    expect_total fetched -eq 1
    OMPI_MCA_btl_verbs_flags=send checks 2 huge
    expect_total streamed -eq 1
}

# As options, the launcher would take the last two for PMIx's own.
lean_before_communicator() {
    export OMPI_MCA_async_mpi_init=1 OMPI_MCA_pmix_base_async_modex=1 OMPI_MCA_pmix_base_collect_data=0
    job 2 "$programs/sessions" early
    expect_used before_comm
}

lean_gpu_buffers() {
    use_fake_accelerator
    job 4 "$programs/mpi-check" modes
    expect_used fetched
    job 2 "$memory_programs/device" messages many-in-flight one-sided
    expect_used fetched streamed
}

lean_refuses_ulfm() {
    failing_job 2 --with-ft ulfm "$programs/mpi-check" collectives=100
    grep -q '^pml_lean: .*ULFM.*--mca pml ob1' err || fail "the cause is not named"
}
