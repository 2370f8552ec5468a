# shellcheck shell=bash
# Automatic path migration: the adapter switches paths, and no connection is rebuilt.
declare longest_stall

test_case apm-ports --ports 2 -- flaps 4 flap_port --messages --transfers --atomics
test_case apm-routes --lmc 2 -- flaps 3 flap_route --messages --transfers --atomics
test_case apm-transfer-in-flight --ports 2 -- in_flight 4 --transfers --largest $((4 << 20))
test_case apm-atomic-in-flight --ports 2 -- in_flight 2 --atomics
test_case apm-idle --ports 2 -- idle_connection
test_case apm-both-ends --ports 2 -- both_ends_at_once
test_case apm-absent-peer --ports 2 -- peer_is_away
test_case apm-off --ports 2 -- switched_off
soak_case 300 apm-ports-20 --ports 2 -- flaps 20 flap_port --messages --transfers --atomics
soak_case 300 apm-routes-20 --lmc 2 -- flaps 20 flap_route --messages --transfers --atomics

# await_armed QPS: two ranks have a QP at each end of a rail. Only large data connects a second.
await_armed() {
    await "$1 armed QPs" while_job_runs fabric_reaches armed_qps "$1"
}

# While a port is down, a QP is armed with an alternate that shares a port with its path. No counter
# shows when the port's return has brought a better one.
await_armed_after_mending() {
    sleep 2
    await_armed "$1"
}

expect_only_migrations() {
    expect_total repairs -eq 0
    expect_total migrations -ge $((2 * $1))
    figure "$(total migrations) migrations at the two ends, longest stall $longest_stall ms"
}

# flap_port NUMBER break|mend: the two ports in turn, on one host and then on the other.
flap_port() {
    local state=down
    [ "$2" = break ] || state=up
    softib port "$(($1 / 2 % 2))/softib0:$(($1 % 2 + 1))" "$state"
}

# flap_route NUMBER break|mend: the route that the job last moved to.
flap_route() {
    local state=mend
    if [ "$2" = break ]; then
        state='cut'
        route=$(sed -n 's/.* migrated .*LID offset \([0-9]*\).*/\1/p' err | tail -n 1)
    fi
    softib route "$(($1 % 2))/softib0:1" "${route:-0}" "$state"
}

# flaps COUNT FLAP TRAFFIC_OPTION...
flaps() {
    local i migrations qps=4
    [ "$2" = flap_port ] || qps=2
    # flap_route reads every notice, so none may be held back.
    OMPI_MCA_btl_verbs_verbose=1 start_traffic 2 "${@:3}"
    expect_progress
    for ((i = 0; i < $1; i++)); do
        if [[ $2 == flap_port && $i != 0 ]]; then
            await_armed_after_mending "$qps"
        else
            await_armed "$qps"
        fi
        expect_progress
        migrations=$(fabric_count migrations)
        "$2" "$i" break
        await "both ends to migrate" while_job_runs fabric_reaches migrations $((migrations + 2))
        expect_progress
        "$2" "$i" mend
    done
    stop_traffic
    expect_only_migrations "$1"
}

# in_flight QPS TRAFFIC_OPTION...: a silent cut leaves the operation in the adapter until its retries
# run out.
in_flight() {
    start_traffic 2 "${@:2}"
    expect_progress
    await_armed "$1"
    softib cable 1/softib0:1 cut
    expect_progress
    stop_traffic
    expect_only_migrations 1
}

# No message is sent between the faults, so the component has to arm the connection itself.
idle_connection() {
    local i
    start_traffic 2
    tell idle
    for i in 0 1; do
        if [ "$i" = 0 ]; then await_armed 2; else await_armed_after_mending 2; fi
        flap_port "$i" break
        await_message 'stopped working' "$i"
        await_message migrated "$i"
        flap_port "$i" mend
    done
    expect_progress
    stop_traffic
    expect_only_migrations 2
}

both_ends_at_once() {
    start_traffic 2
    expect_progress
    await_armed 4
    softib port 0/softib0:1 down &
    softib port 1/softib0:1 down
    wait $!
    expect_progress
    stop_traffic
    expect_only_migrations 1
}

peer_is_away() {
    start_traffic 2
    expect_progress
    await_armed 4
    tell away
    flap_port 0 break
    await_message 'stopped working'
    touch return
    expect_progress
    flap_port 0 mend
    await_armed_after_mending 4
    flap_port 1 break
    expect_progress
    stop_traffic
    expect_only_migrations 2
}

switched_off() {
    OMPI_MCA_btl_verbs_apm=0 start_traffic 2
    survive "a port goes down" softib port 1/softib0:1 down
    stop_traffic
    expect_total migrations -eq 0
    expect_used repairs
}
