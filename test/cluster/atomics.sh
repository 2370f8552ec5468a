# shellcheck shell=bash
# Hardware atomics are resumed on the kernel's own RC responder.

test_case fault-atomics --rewires -- atomics_outlive_loss

# drop_what_leaves HOST_NUMBER PERCENT
drop_what_leaves() {
    on "node$1" tc qdisc change dev rail0 root netem loss "$2%"
}

# Both ranks are origins, so either loss takes the requests of one, and the replies to the other.
atomics_outlive_loss() {
    local host
    # A host with one adapter. Its atomics are in hardware by default.
    on_both rdma link delete rxe1
    # Notices are counted, so none may be held back.
    OMPI_MCA_btl_verbs_verbose=1 start_traffic 2 --atomics --locks
    for host in 0 1; do
        expect_progress
        lose_an_atomic "$host" "$(count_messages 'They will be resumed')"
    done
    stop_traffic
    expect_used atomics replayed
    figure "$(total atomics) hardware atomics, $(count_messages 'They will be resumed') notices" \
        "of resuming them, $(total replayed) replayed, $(total repairs) repairs"
}

# lose_an_atomic HOST_NUMBER EARLIER_NOTICES: each loss lasts until some QP's retries have run out.
lose_an_atomic() {
    local attempt notices
    # A loss can catch a message or a put first, and both ranks then wait with no atomic in flight.
    for ((attempt = 0; attempt < 6; attempt++)); do
        notices=$(count_messages 'will be re')
        drop_what_leaves "$1" 100
        await_message 'will be re' "$notices"
        sleep 2
        drop_what_leaves "$1" 0
        expect_progress
        ! has_said 'They will be resumed' "$2" || return 0
    done
    fail "six losses of what leaves node$1 met no atomic"
}
