# shellcheck shell=bash
# Ranks that move, leave, block or die while a peer depends on them.
declare programs each_rank

test_case departure-many-moves --both-series -- many_moves
test_case departure-stranger --both-series -- stranger_is_not_waited_for
test_case departure-rank-lacks-component --both-series -- rank_lacks_component
test_case departure-rank-declines-late --both-series -- rank_declines_without_modex
test_case departure-all-are-reached --both-series --hosts 4 -- all_are_reached
test_case departure-closes-cleanly --both-series -- nothing_is_left_over
test_case departure-stuck-in-callback --ob1 --both-series -- stuck_in_callback
test_case departure-finalize-waits --both-series -- finalize_waits
test_case departure-finalize-gives-up --both-series -- finalize_gives_up
# Across hosts, Open MPI 5.0.7 cannot spawn over TCP either.
test_case departure-disconnect --both-series --one-host -- word_arrives 1 departures disconnect
if is_openmpi5; then
    test_case departure-session-group --both-series -- word_arrives 2 sessions group
    test_case departure-session-leaves --both-series -- word_arrives 2 sessions leave
    test_case departure-session-outlives-world --both-series -- sender_gives_up sessions outlive
    test_case departure-dead-without-rdma --ob1 --both-series --hosts 3 -- dead_peer_is_not_waited_for
    test_case departure-ulfm-wait-ends --ob1 --slow -- ulfm_wait_ends
    test_case departure-dead-sender --ob1 --both-series --hosts 3 -- survivors_go_on sender
    test_case departure-dead-idle-peer --ob1 --both-series --hosts 3 -- survivors_go_on idle
    test_case departure-dead-target --ob1 --both-series --hosts 3 -- dead_target_ends_the_job
fi

has_flag() {
    [ -e "$1" ] && rm "$1"
}

await_flag() {
    await "the flag $1" while_job_runs has_flag "$1"
}

# lose_word RANKS PROGRAM SCENARIO: the word is sent on a cut cable, and its sender moves on.
lose_word() {
    start_job "$1" "$programs/$2" "$3"
    await_flag ready
    softib cable 0/softib0:1 cut
    : >broken
}

expect_word() {
    softib cable 0/softib0:1 mend
    finish_job || fail "the job ended with status $?"
    grep -q '^word: arrived' out || fail "the word did not arrive"
    expect_used replayed
}

word_arrives() {
    lose_word "$@"
    await_message 'waiting for a path between rank 0'
    expect_word
}

# With no fence in MPI_Finalize. The outage is longer than a rank would wait after a fence.
finalize_waits() {
    OMPI_MCA_async_mpi_finalize=1 lose_word 2 departures finalize
    await_message 'waiting for a path between rank 0'
    sleep 10
    expect_word
}

finalize_gives_up() {
    OMPI_MCA_async_mpi_finalize=1 sender_gives_up departures finalize
}

# sender_gives_up PROGRAM SCENARIO
sender_gives_up() {
    local status=0
    OMPI_MCA_btl_verbs_peer_timeout=3 lose_word 2 "$@"
    finish_job || status=$?
    expect_clean_failure "$status"
    has_said 'giving up between rank 0 .* and rank 1 .*peer_timeout' || fail "rank 0 named no peer"
    ! grep '^btl_verbs stats: .* rank=0 ' err || fail "rank 0 ended as if all were well"
}

# Each of rank 1's changes is an edition of its address. Rank 0 moves first, and so hears of none.
many_moves() {
    local move editions
    OMPI_MCA_btl_verbs_verbose=1 start_job 2 "$programs/departures" move
    await_flag ready
    softib lid 0/softib0:1 change
    for ((move = 0; move < 8; move++)); do
        softib lid 1/softib0:1 change
        sleep 0.2
    done
    : >moved
    await_message 'newer address of rank 1'
    : >found
    finish_job || fail "the job ended with status $?"
    expect_carried
    mapfile -t editions < <(sed -n 's/.*newer address of rank 1: .*\.//p' err)
    figure "editions looked up: ${editions[*]}"
    expect "the first edition that was found" "${editions[0]}" -gt 2
}

# With no modex at the start, the address of a packet's sender has to come from its host.
stranger_is_not_waited_for() {
    OMPI_MCA_btl_verbs_verbose=1 any_job 2 --mca pmix_base_async_modex 1 \
        --mca pmix_base_collect_data 0 "$programs/departures" stranger
    expect_carried
    has_said 'asking the runtime for the address' || fail "no address had to be fetched"
}

# An address that is missed would leave one pair of ranks to TCP, which nothing else shows.
all_are_reached() {
    OMPI_MCA_btl_verbs_required=1 job 4 "$programs/mpi-check" incast=100 collectives=100
}

expect_rank_0_went_without() {
    expect "the connections of each rank that has verbs" "$(counters connections)" = 0
}

rank_lacks_component() {
    # shellcheck disable=SC2016
    any_job 2 bash -c '((!OMPI_COMM_WORLD_RANK)) || export OMPI_MCA_btl=self,tcp; exec "$@"' - \
        "$programs/mpi-check" collectives=100
    expect_rank_0_went_without
}

rank_declines_without_modex() {
    any_job 2 --mca pmix_base_async_modex 1 --mca pmix_base_collect_data 0 \
        "$each_rank" '' if_exclude=softib0 "$programs/mpi-check" collectives=100
    expect_rank_0_went_without
}

nothing_is_left_over() {
    OMPI_MCA_btl_verbs_verbose=1 any_job 2 "$programs/mpi-check" sizes=100000 windows=3000 atomics=5
    expect_carried
    expect "the number of ranks that closed with no leak" \
        "$(count_messages 'closed, with 0 objects left over')" -eq 2
}

# Over TCP, this job hangs in silence. The runner ends it.
stuck_in_callback() {
    start_job 2 --mca pml_ob1_free_list_num 4 --mca pml_ob1_free_list_inc 4 \
        --mca pml_ob1_free_list_max 16 "$programs/departures" exceed-lists
    await_message 'is stuck: .*pml_ob1_free_list_max'
}

# Open MPI's closing fence can wait for the dead rank for ever, over btl/tcp too.
under_ulfm=(--with-ft ulfm --mca async_mpi_finalize 1)

# A wait for the dead rank in MPI_Finalize would be reported.
survivors_go_on() {
    any_job 3 "${under_ulfm[@]}" "$programs/deaths" "$1"
    ! grep -E 'FAILED|Process received signal' err || fail "a survivor failed"
    expect "the number of survivors" "$(grep -c '^deaths: rank . survived' out)" -eq 2
    expect "the number of survivors that finished" "$(counters connections | grep -cvx 0)" -eq 2
    expect "the number of messages" "$(count_messages)" -eq 0
}

# Without RDMA, Open MPI never deletes a rank's own process, and the wait comes in btl_finalize.
dead_peer_is_not_waited_for() {
    any_job 3 "${under_ulfm[@]}" --mca btl_verbs_flags send "$programs/ulfm" send
    expect "the number of survivors" "$(grep -c '^ulfm: rank . survived' out)" -eq 2
    expect "the number of peers given up" "$(count_messages 'giving up')" -eq 0
}

# To rank 0, a cable that stays cut is the same as a death. The runner ends rank 1. The word
# goes in a session, as MPI_Finalize under ULFM would first wait for an agreement.
ulfm_wait_ends() {
    start_job 2 "${under_ulfm[@]}" "$programs/sessions" outlive
    await_flag ready
    softib cable 0/softib0:1 cut
    : >broken
    sleep 40
    await_message 'giving up between rank 0 .* and rank 1 .*may lack some messages'
}

dead_target_ends_the_job() {
    launch 3 "${under_ulfm[@]}" "$programs/deaths" target || [ $? != 124 ] || fail "the job hung"
    ! grep FAILED err || fail "the program went on with wrong data"
    has_said 'rank 2 has died while rank . was reading' || fail "the component did not say why"
}
