# shellcheck shell=bash
# Automatic path migration: the adapter switches paths, and no connection is rebuilt.
declare longest_stall

test_case apm-ports --ports 2 -- flaps 4 flap_port --messages --transfers --atomics
test_case apm-routes --lmc 2 -- flaps 3 flap_route --messages --transfers --atomics
test_case apm-transfer-in-flight --ports 2 -- in_flight --transfers --largest $((4 << 20))
test_case apm-atomic-in-flight --ports 2 -- in_flight --atomics
test_case apm-idle --ports 2 -- idle_connection
test_case apm-both-ends --ports 2 -- both_ends_at_once
test_case apm-absent-peer --ports 2 -- peer_is_away
test_case apm-off --ports 2 -- switched_off
soak_case 300 apm-ports-20 --ports 2 -- flaps 20 flap_port --messages --transfers --atomics
soak_case 300 apm-routes-20 --lmc 2 -- flaps 20 flap_route --messages --transfers --atomics

# Arming has no event to wait for: it gets two seconds, and then rounds of traffic.
let_it_arm() {
    sleep 2
    expect_progress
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
    local i
    # flap_route reads every notice, so none may be held back.
    OMPI_MCA_btl_verbs_verbose=1 start_traffic 2 "${@:3}"
    expect_progress
    for ((i = 0; i < $1; i++)); do
        let_it_arm
        "$2" "$i" break
        sleep 1
        expect_progress
        "$2" "$i" mend
    done
    stop_traffic
    expect_only_migrations "$1"
}

# A silent cut leaves the operation in the adapter until its retries run out.
in_flight() {
    start_traffic 2 "$@"
    expect_progress
    let_it_arm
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
        sleep 2
        flap_port "$i" break
        await_message migrated $((2 * i))
        flap_port "$i" mend
    done
    expect_progress
    stop_traffic
    expect_only_migrations 2
}

both_ends_at_once() {
    start_traffic 2
    expect_progress
    let_it_arm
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
    let_it_arm
    tell away
    flap_port 0 break
    await_message migrated
    touch return
    expect_progress
    flap_port 0 mend
    let_it_arm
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
