# shellcheck shell=bash
# softib's profiles of real drivers, and what real hosts and fabrics ask of the component.
declare top build programs

# meson lists the cases before softib is built, so the names come from softib's source.
drivers=$(command grep -oP '\{"\K[a-z0-9_-]+(?=", make_)' "$top/test/softib/model/driver.c")
for driver in $drivers; do
    test_case "driver-$driver" --slow --profile "$driver" -- under_driver "$driver"
    test_case "driver-$driver-chaos" --slow --bare -- \
        chaos_traffic 6 "--profile $driver --adapters 2 --chaos 41 --chaos-rate 5"
done
test_case drivers-are-all-run --bare -- every_driver_has_a_case
test_case bursts-at-a-sleeper --hosts 4 -- bursts_at_a_sleeper
test_case bursts-under-8-mib --slow --hosts 4 --provider mlx5 -- \
    bursts_at_a_sleeper "$top/test/mpi/lib/lock-limit" 8192 8192
test_case other-subnet -- peer_in_another_subnet
test_case why-no-ring --profile roce --promise-order no -- says_why_there_is_no_ring

every_driver_has_a_case() {
    expect "the drivers that have a case" "$drivers" = "$(softib drivers)"
}

under_driver() {
    checks 4 sizes flood=5000 collectives windows atomics=10
    case $1 in
    mana) expect_total inline -eq 0 ;;
    relaxed-only) expect_total '(ring_sends|atomics)' -eq 0 ;;
    unlike) expect_total bytes_softib0:1 -eq 0 ;;
    bond) one_pair_fills_the_bond ;;
    esac
}

one_pair_fills_the_bond() {
    local before=("$(fabric_count member0_bytes)" "$(fabric_count member1_bytes)") first second
    checks 2 many-buffers many-buffers many-buffers
    first=$(($(fabric_count member0_bytes) - before[0]))
    second=$(($(fabric_count member1_bytes) - before[1]))
    figure "the members carried $((first >> 20)) and $((second >> 20)) MiB"
    expect "the smaller share, in percent" \
        $((100 * (first < second ? first : second) / (first + second))) -ge 25
}

# bursts_at_a_sleeper [COMMAND]...: the command starts each rank.
bursts_at_a_sleeper() {
    local ranks
    for ranks in 2 4; do
        OMPI_MCA_btl_verbs_rings=off job "$ranks" "$@" "$programs/mpi-check" backlog=200
    done
    expect "the number of receiver-not-ready refusals" "$(fabric_count rnrs)" -eq 0
}

peer_in_another_subnet() {
    softib prefix 1/softib0:1 1
    any_job 2 "$programs/mpi-check" sizes=100000
    expect_quiet
    expect_total connections -eq 0
    failing_job 2 --mca btl_verbs_required 1 --mca btl_verbs_verbose 1 "$programs/mpi-check" sizes=8
    grep -q 'btl_verbs_required is set' err || fail "the job did not say why it ended"
    grep -q 'unreachable: it is in another InfiniBand subnet' err || fail "no subnet was named"
}

says_why_there_is_no_ring() {
    any_job 2 --mca btl_verbs_verbose 1 "$programs/mpi-check" footprint=1
    expect_said 2 'no eager ring between .*: .*promise.* to place data in order'
    expect_said 2 'connected .* traffic class 106'
    "$build/btl/pingpong/btl-verbs-pingpong" --list >out
    grep -q 'No rings: .*promise' out || fail "--list does not say why there is no ring"
    grep -q 'Traffic:  class 106' out || fail "--list does not show the traffic class"
}
