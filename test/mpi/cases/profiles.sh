# shellcheck shell=bash
# Every kind of adapter that softib can be, and fabrics that are set up unusually.
declare top programs

# meson lists the cases before softib is built, so the names come from softib's source.
profiles=$(sed -En 's/^ *\{"([a-z0-9-]+)", .*/\1/p' "$top/test/softib/model/profile.c")
for profile in $profiles; do
    # The transport's unit tests meet every profile in the gate too.
    marks=(--slow)
    [[ ! $profile =~ ^(modern|roce|no-srq)$ ]] || marks=()
    test_case "profile-$profile" "${marks[@]}" --profile "$profile" -- under_profile "$profile"
done
test_case profiles-are-all-run --bare -- every_profile_has_a_case
test_case fabric-differing-mtu -- differing_mtu
test_case fabric-separate-subnets --adapters 2 -- crossed_subnets
test_case fabric-partition -- partition
test_case fabric-bad-datagrams --hosts 4 -- bad_datagrams
test_case fabric-64-ranks --slow --hosts 16 -- checks 64 collectives=100
test_case failing-registration --slow -- each_call_fails ibv_reg_mr
test_case failing-queue-pair -- each_call_fails ibv_create_qp

every_profile_has_a_case() {
    expect "the profiles that have a case" "$profiles" = "$(softib profiles)"
}

under_profile() {
    local atomics=hardware
    [ "$1" != no-atomics ] || atomics=messages
    one_sided "$atomics" 4 absent-sender sizes flood=5000 datatypes collectives read-only remap fork=1 \
        windows atomics=30 staggered-exit
    case $1 in
    dual-port | unordered) expect_total ring_sends -eq 0 ;;
    no-srq) expect_used private_receives ;;
    no-inline) expect_total inline -eq 0 ;;
    modern) expect_used inline ring_sends shared_receives ;;
    esac
    checks 4 threads=10
}

differing_mtu() {
    softib mtu 1/softib0:1 512
    checks 2 sizes
}

# The hosts' adapters are cabled in opposite orders, to two fabrics with the same prefix.
crossed_subnets() {
    softib subnet 0/softib1:1 1
    softib subnet 1/softib0:1 1
    checks 2 sizes windows
}

# The key is at a different index on each host, and the default one is gone.
partition() {
    local host
    for host in 0 1; do
        softib pkey "$host/softib0:1" $((host + 2)) 0x8100
        softib pkey "$host/softib0:1" 0 0
    done
    OMPI_MCA_btl_verbs_pkey=0x8100 checks 2 collectives
}

bad_datagrams() {
    softib datagrams 30 30 30
    checks 8 collectives=100 staggered-exit
}

# each_call_fails VERB: on host 1, the first call fails, then the second, until the job needs fewer.
each_call_fails() {
    local nth status
    for ((nth = 1; ; nth++)); do
        expect "the number of calls" "$nth" -le 60
        softib fail 1 "$1" "$nth" ENOMEM
        status=0
        launch 2 "$programs/mpi-check" remap=200000 flood=200 || status=$?
        ! grep FAILED err || fail "wrong data when call $nth failed"
        if [ "$status" != 0 ]; then
            expect_clean_failure "$status"
            expect "the number of messages when call $nth failed" "$(count_messages)" -gt 0
        fi
        ! SOFTIB_HOST=1 "$programs/meets-failure" "$1" || break
    done
    figure "$((nth - 1)) calls failed in turn"
    expect "the number of calls" "$nth" -gt 1
}
