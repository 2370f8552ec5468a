# shellcheck shell=bash
# Cables are pulled under traffic that checks every message.
declare count

test_case repair-port-down --both-series --adapters 2 -- either_rail_fails port down up
test_case repair-silent-loss --adapters 2 -- either_rail_fails cable cut mend
test_case repair-one-way-loss --adapters 2 -- either_rail_fails cable cut-in mend
test_case repair-broken-objects -- with_message_atomics broken_objects
test_case repair-lost-adapter --adapters 2 -- lost_adapter
test_case repair-only-adapter-lost -- with_message_atomics only_adapters_lost 1
test_case repair-both-adapters-lost --both-series -- with_message_atomics only_adapters_lost 0 1
test_case repair-changed-lid -- with_message_atomics changed_address softib lid 1/softib0:1 change
test_case repair-changed-gid --profile roce -- with_message_atomics changed_address move_gids
test_case repair-before-first-contact --adapters 2 -- fault_before_first_contact
test_case repair-at-finalize --both-series --adapters 2 -- fault_at_finalize
test_case repair-atomic-in-flight --both-series -- atomic_in_flight
test_case repair-atomic-on-cut-cable -- hardware_atomic_is_resumed
test_case repair-atomic-on-lost-adapter --both-series -- hardware_atomic_fails_loudly
test_case wait-port-down -- with_message_atomics only_path_fails port down up
test_case wait-silent-loss -- with_message_atomics only_path_fails cable cut mend
test_case wait-for-absent-peer -- absent_peer_is_not_dead 3
test_case wait-no-port-timeout -- gives_up no_port_timeout port down
test_case wait-peer-timeout --both-series -- gives_up peer_timeout cable cut
test_case events-in-progress --both-series --ports 2 -- \
    events_in_progress 'softib port 0/softib0:2 down' 'softib port 0/softib0:2 up'
test_case events-on-unused-port --ports 2 -- unused_port_is_ignored
soak_case 500 wait-for-absent-peer-long -- absent_peer_is_not_dead 300

rail_carries_more() {
    expect_progress
    count_exceeds "rail$1_bytes" "$2"
}

# either_rail_fails VERB BREAK MEND
either_rail_fails() {
    local rail port
    start_traffic 2 --messages --transfers --atomics
    for rail in 0 1; do
        port=$rail/softib$rail:1
        survive "$1 $port $2" softib "$1" "$port" "$2"
        softib "$1" "$port" "$3"
        read_count "rail${rail}_bytes"
        await "traffic to return to $port" rail_carries_more "$rail" $((count + (4 << 20)))
    done
    stop_traffic
    expect_used repairs
    expect "the number of waits" "$(count_messages waiting)" -eq 0
}

start_full_traffic() {
    start_traffic 2 --messages --transfers --atomics
}

broken_objects() {
    local kind
    start_full_traffic
    for kind in ud rc srq cq; do
        survive "a broken $kind" softib break 1/softib0 "$kind" 0
    done
    survive "a request delivered, but failed" softib request 0/softib0:1 delivered
    survive "a request held back" softib request 1/softib0:1 late
    survive "its late arrival" softib late release
    stop_traffic
    expect_used repairs replayed
}

# The window's keys for the first adapter are stale when the second is lost.
lost_adapter() {
    start_full_traffic
    survive "the first adapter lost" softib adapter 1/softib0 lose
    softib adapter 1/softib0 restore
    survive "the second adapter lost" softib adapter 1/softib1 lose
    stop_traffic
    expect_used repairs
}

# only_adapters_lost HOST...: each comes back with a new address for handshakes.
only_adapters_lost() {
    local host
    start_full_traffic
    expect_progress
    for host; do softib adapter "$host/softib0" lose; done
    await_message waiting
    for host; do softib adapter "$host/softib0" restore; done
    expect_progress
    stop_traffic
    expect_used repairs
}

move_gids() {
    softib gid 1/softib0:1 remove
    await_message waiting
    softib gid 1/softib0:1 restore
}

# changed_address COMMAND...
changed_address() {
    start_full_traffic
    survive "$*" "$@"
    stop_traffic
    expect_used repairs
}

fault_before_first_contact() {
    start_traffic 2
    softib cable 1/softib0:1 cut
    expect_progress
    stop_traffic
}

fault_at_finalize() {
    start_traffic 2
    expect_progress
    tell idle
    softib cable 1/softib0:1 cut
    stop_traffic
}

# atomics_are_lost NOTICE: with its reply lost, an atomic has run, and must not run again.
atomics_are_lost() {
    local loss notices
    start_traffic 2 --atomics
    for loss in requests replies; do
        expect_progress
        notices=$(count_messages "$1")
        softib lose 0/softib0:1 "$loss"
        await_message "$1" "$notices"
        softib lose 0/softib0:1 nothing
    done
    expect_progress
    stop_traffic
}

atomic_in_flight() {
    # Notices are counted, so none may be held back.
    export OMPI_MCA_btl_verbs_verbose=1
    with_message_atomics atomics_are_lost 'It will be repaired'
    expect_used repairs
    expect_total atomics -eq 0
    expect_hardware_atomics atomics_are_lost 'They will be resumed'
}

# With one adapter, atomics are the hardware's. This returns with the cable cut under one of them.
cut_under_an_atomic() {
    local attempt waits
    # Every notice is counted, so none may be held back.
    OMPI_MCA_btl_verbs_verbose=1 start_traffic 2 --atomics
    # A cut can fall between two atomics.
    for ((attempt = 0; attempt < 10; attempt++)); do
        expect_progress
        waits=$(count_messages waiting)
        softib cable 1/softib0:1 cut
        await_message waiting "$waits"
        ! has_said 'atomics between .* failed' || return 0
        softib cable 1/softib0:1 mend
    done
    fail "ten cuts met no atomic"
}

# The traffic checks that no atomic is lost or repeated.
hardware_atomic_is_resumed() {
    cut_under_an_atomic
    softib cable 1/softib0:1 mend
    expect_progress
    stop_traffic
    expect_used atomics repairs
}

# Only the adapter knew whether the atomic had run.
hardware_atomic_fails_loudly() {
    local host status=0
    cut_under_an_atomic
    for host in 0 1; do softib adapter "$host/softib0" lose; done
    for host in 0 1; do softib adapter "$host/softib0" restore; done
    softib cable 1/softib0:1 mend
    finish_job || status=$?
    expect_clean_failure "$status"
    ! grep FAILED err || fail "an atomic was lost or repeated"
    has_said 'giving up.*atomic' || fail "no message names the atomic"
}

# only_path_fails VERB BREAK MEND
only_path_fails() {
    start_full_traffic
    expect_progress
    softib "$1" 1/softib0:1 "$2"
    await_message waiting
    # Time for the notice to be repeated, which it must not be.
    sleep 3
    softib "$1" 1/softib0:1 "$3"
    expect_progress
    stop_traffic
    expect "the notices of waiting, at most one a rank," "$(count_messages waiting)" -le 2
    expect "the notices of resuming" "$(count_messages resumed)" -eq "$(count_messages waiting)"
    grep -q 'waiting' <(grep 'rank 0' err | grep 'rank 1' | grep softib0:1) ||
        fail "the notice does not name both ends and the port"
}

# absent_peer_is_not_dead SECONDS: while a repair is pending, and with no limit set.
absent_peer_is_not_dead() {
    start_traffic 2
    expect_progress
    tell away
    softib port 0/softib0:1 down
    await_message waiting
    softib port 0/softib0:1 up
    sleep "$1"
    touch return
    expect_progress
    stop_traffic
}

# gives_up PARAMETER VERB BREAK
gives_up() {
    local status=0
    export "OMPI_MCA_btl_verbs_$1=2"
    start_traffic 2
    expect_progress
    softib "$2" 0/softib0:1 "$3"
    finish_job || status=$?
    expect_clean_failure "$status"
    grep -q "btl_verbs_$1" err || fail "no message names the limit that ended the job"
}

unused_port_is_ignored() {
    OMPI_MCA_btl_verbs_if_include=softib0:1 start_traffic 2
    expect_progress
    read_count events
    softib port 0/softib0:2 down
    softib port 0/softib0:2 up
    await "the events" count_exceeds events $((count + 1))
    expect_progress
    stop_traffic
    expect_quiet
    expect_total '(repairs|migrations)' -eq 0
}
