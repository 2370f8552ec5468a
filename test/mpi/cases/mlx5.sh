# shellcheck shell=bash
# The component on the real libibverbs and libmlx5, with the firmware's promise of order and without.
declare build programs lock_limit

test_case mlx5-data --both-series --provider mlx5 -- \
    on_mlx5 rings checks 2 sizes flood=5000 datatypes
test_case mlx5-data-no-rings --provider mlx5 --promise-order no -- \
    on_mlx5 no-rings checks 2 sizes flood=5000 datatypes

# mlx5_cases rings|no-rings SEED OPTION...
mlx5_cases() {
    local rings=$1 seed=$2 mlx5=(--provider mlx5 "${@:3}")
    test_case "mlx5-memory-$rings" --slow "${mlx5[@]}" -- \
        on_mlx5 "$rings" checks 4 collectives read-only remap fork
    test_case "mlx5-one-sided-$rings" --slow "${mlx5[@]}" -- \
        on_mlx5 "$rings" one_sided hardware 4 windows atomics=20
    test_case "mlx5-threads-$rings" --slow "${mlx5[@]}" -- on_mlx5 "$rings" checks 4 threads=5
    test_case "mlx5-roce-$rings" --slow "${mlx5[@]}" --profile roce -- \
        on_mlx5 "$rings" checks 2 sizes flood=5000
    test_case "mlx5-apm-$rings" --slow "${mlx5[@]}" --ports 2 -- \
        on_mlx5 "$rings" flaps 2 flap_port --messages
    test_case "mlx5-chaos-$rings" --slow --bare -- \
        as_chosen chaos_traffic 6 "${mlx5[*]} --adapters 2 --chaos $seed --chaos-rate 5"
}
mlx5_cases rings 31
mlx5_cases no-rings 32 --promise-order no

# direct_cases direct|plain SEED: what depends on the way of posting. Rings are on.
direct_cases() {
    local way=(posting "$1") mlx5=(--slow --provider mlx5) name=mlx5-$1
    test_case "$name-port-down" "${mlx5[@]}" --adapters 2 -- "${way[@]}" either_rail_fails port down up
    test_case "$name-silent-loss" "${mlx5[@]}" --adapters 2 -- \
        "${way[@]}" either_rail_fails cable cut mend
    test_case "$name-broken-objects" "${mlx5[@]}" -- "${way[@]}" with_message_atomics broken_objects
    test_case "$name-lost-adapter" "${mlx5[@]}" --adapters 2 -- "${way[@]}" lost_adapter
    test_case "$name-resumed-atomic" "${mlx5[@]}" -- "${way[@]}" hardware_atomic_is_resumed
    test_case "$name-chaos-threads" --slow --bare -- \
        "${way[@]}" chaos_threads 6 "--provider mlx5 --adapters 2 --chaos $2 --chaos-rate 5"
    test_case "$name-xrc-chaos" --slow --bare -- "${way[@]}" \
        over_xrc chaos_traffic 6 "--provider mlx5 --adapters 2 --chaos $2 --chaos-rate 5" 8
}
direct_cases direct 33
direct_cases plain 34
test_case mlx5-plain-data --provider mlx5 -- \
    posting plain on_mlx5 rings checks 2 sizes flood=5000 datatypes windows atomics=20
test_case mlx5-plain-chaos --slow --bare -- \
    posting plain chaos_traffic 6 '--provider mlx5 --adapters 2 --chaos 35 --chaos-rate 5'
test_case mlx5-each-rank-its-way --slow --provider mlx5 -- each_rank_posts_its_way
test_case mlx5-failed-proof --provider mlx5 -- failed_proof
# The cmocka suite has run this with Debian 12's libmlx5.
! is_openmpi5 || test_case mlx5-equivalence --both-series --provider mlx5 -- \
    "$build/test/direct/equivalence_test" 2

# XRC never has rings.
test_case mlx5-xrc-data --slow --provider mlx5 -- on_mlx5 no-rings over_xrc xrc_data
test_case mlx5-xrc-one-sided --slow --provider mlx5 -- on_mlx5 no-rings over_xrc xrc_one_sided
test_case mlx5-xrc-handles --slow --provider mlx5 -- on_mlx5 no-rings over_xrc shared_xrc_handles

test_case mlx5-queue-sizes --provider mlx5 -- on_mlx5 rings queue_sizes
test_case mlx5-short-messages --provider mlx5 --promise-order no -- on_mlx5 no-rings short_messages
test_case mlx5-150-peers --slow --one-host --provider mlx5 -- many_peers_under_8_mib 150
allow_seconds 600 mlx5-150-peers

# Chaos may strike a rank's proof, and that rank rightly does without the direct path.
expect_chosen_posting() {
    if [ "${OMPI_MCA_btl_verbs_direct-}" = off ]; then
        expect_posted_by verbs
    elif grep -q '^softib: faults=' err; then
        expect "the ranks on the direct path" "$(counters post | grep -cx mlx5)" -gt 0
    else
        expect_posted_by mlx5
    fi
}

as_chosen() {
    "$@"
    expect_chosen_posting
}

# posting direct|plain FUNCTION ARGUMENT...
posting() {
    [ "$1" = direct ] || export OMPI_MCA_btl_verbs_direct=off
    as_chosen "${@:2}"
}

each_rank_posts_its_way() {
    differing_ranks direct=Off '' sizes flood=5000 windows
    expect "the ways of posting" "$(counters post | sort | xargs)" = 'mlx5 verbs'
}

failed_proof() {
    # Without inline data to prove, the host's first request is the direct path's.
    softib request 0/mlx5_0:1 delivered
    OMPI_MCA_btl_openib_max_inline_data=0 any_job 2 "$programs/mpi-check" sizes flood=1000
    expect_carried
    expect_one_message 'mlx5_0 did not pass the test of the direct path .*plain verbs'
    expect "the ways of posting" "$(counters post | sort | xargs)" = 'mlx5 verbs'

    MLX5_SRQ_SIGNATURE=1 any_job 4 "$programs/mpi-check" collectives
    expect_carried
    expect_one_message 'MLX5_SRQ_SIGNATURE is set'
    expect_posted_by verbs
}

# libmlx5 would crash on the handles that ranks open on a neighbour's receive QP.
shared_xrc_handles() {
    start_traffic 8 --messages
    expect_progress
    expect "the handles on XRC receive QPs, of which there are 8" "$(fabric_count xrc_handles)" -gt 8
    stop_traffic
    expect "the objects that were left open" "$(fabric_count orphans)" -eq 0
}

# Each stripe QP is a QP like any other, so two jobs that differ in their number show what one takes.
queue_sizes() {
    local qps bytes=()
    for qps in 0 4; do
        OMPI_MCA_btl_verbs_stripe_qps=$qps start_traffic 2 --messages
        expect_progress
        await "the QPs" while_job_runs fabric_reaches qps $((2 * (2 + qps)))
        bytes+=("$(fabric_count queue_bytes)")
        stop_traffic
    done
    expect_used inline
    figure "a rank with one peer has $((bytes[0] / 2048)) KiB of queues"
    expect "the KiB of one QP" $(((bytes[1] - bytes[0]) / 8 / 1024)) -eq 32
}

# expect_thousands BYTES LONG_WQES SCATTERED: the growth of the counters over 2,000 such messages.
expect_thousands() {
    local long scattered
    long=$(fabric_count long_wqes) scattered=$(fabric_count scattered)
    job 2 "$build/test/bench/speed" count "$1" 1000 true
    expect "the thousands of long WQEs at $1 bytes" $((($(fabric_count long_wqes) - long) / 1000)) -eq "$2"
    expect "the thousands of messages inside a CQE at $1 bytes" \
        $((($(fabric_count scattered) - scattered) / 1000)) -eq "$3"
}

# The sizes are those in docs/adapters.md.
short_messages() {
    local header=14
    [ "${OMPI_MCA_pml-}" != lean ] || header=16
    expect_thousands $((24 - header)) 0 2
    expect_thousands $((48 - header)) 2 2
    expect_thousands $((49 - header)) 2 0
}

many_peers_under_8_mib() {
    # shellcheck disable=SC2034
    local job_seconds=500
    any_job $(($1 + 1)) "$lock_limit" 8192 8192 "$programs/mpi-check" backlog=20
    expect_carried
    expect_quiet
    expect "the most connections of a rank" "$(counters connections | sort -n | tail -n 1)" -ge "$1"
    expect_total copied -eq 0
    figure "rank 0 registered at most $(($(grep ' rank=0 ' err | grep -o 'pinned_peak=[0-9]*' |
        cut -d= -f2) / 1024)) KiB"
}

# on_mlx5 rings|no-rings FUNCTION ARGUMENT...
on_mlx5() {
    "${@:2}"
    expect_used bytes_mlx5_0:1
    expect_chosen_posting
    expect "the number of doorbells" "$(fabric_count doorbells)" -gt 0
    if [ "$1" = rings ]; then
        expect_used ring_sends
    else
        expect_total ring_sends -eq 0
    fi
}
