# shellcheck shell=bash
# Faults drawn at random. A seed fixes the draws, though not where in the traffic they fall.
# docs/soak.md describes the soak.
declare programs

# The faults that leave every address and QP in place, and so cannot end a hardware atomic.
resumable='--chaos-faults port,cable,route,delivered,late,datagrams,events,requests,replies'

test_case chaos-two-adapters --bare -- chaos_traffic 10 '--adapters 2 --chaos 1 --chaos-rate 5'
test_case chaos-dual-port --bare -- \
    with_message_atomics chaos_traffic 10 '--ports 2 --chaos 2 --chaos-rate 5'
test_case chaos-roce --bare -- chaos_traffic 6 '--profile roce --adapters 2 --chaos 3 --chaos-rate 5'
test_case chaos-threads --bare -- chaos_threads 6 '--adapters 2 --chaos 4 --chaos-rate 5'
test_case chaos-one-port --bare -- \
    expect_hardware_atomics soak 6 "--chaos 6 --chaos-rate 5 $resumable"
for seed in 11 12 13 14 15; do
    soak_case 600 "chaos-two-adapters-$seed" --bare -- \
        chaos_traffic 120 "--adapters 2 --chaos $seed --chaos-rate 10"
    soak_case 600 "chaos-dual-port-$seed" --bare -- \
        with_message_atomics chaos_traffic 120 "--ports 2 --chaos $seed --chaos-rate 10"
done

# soak_cases SEED RATE SECONDS
soak_cases() {
    local chaos="--chaos $1 --chaos-rate $2" limit=$(($3 + 240))
    soak_case "$limit" "soak-two-adapters-$1" --bare -- soak "$3" "--adapters 2 $chaos"
    soak_case "$limit" "soak-roce-$1" --bare -- soak "$3" "--profile roce --adapters 2 $chaos"
    soak_case "$limit" "soak-dual-port-messages-$1" --bare -- \
        with_message_atomics soak "$3" "--ports 2 $chaos"
    soak_case "$limit" "soak-dual-port-$1" --bare -- \
        expect_hardware_atomics soak "$3" "--ports 2 $chaos $resumable"
    soak_case "$limit" "soak-one-port-$1" --bare -- \
        expect_hardware_atomics soak "$3" "$chaos $resumable"
}
soak_cases 31 40 480
# At a high rate, the next fault could free a connection that the last one left stuck.
soak_cases 32 2 120

# On one adapter, only atomics that travel as messages survive every kind of fault.
with_message_atomics() {
    OMPI_MCA_btl_verbs_atomics=messages "$@"
}

expect_hardware_atomics() {
    "$@"
    expect_used atomics
}

# chaos_job RANKS 'SOFTIB OPTIONS' PROGRAM ARGUMENT...: on four hosts.
chaos_job() {
    local faults
    # shellcheck disable=SC2086
    use_fabric --hosts 4 $2
    any_job "$1" "${@:3}"
    expect_carried
    faults=$(grep -ho 'faults=[0-9]*' out err | cut -d= -f2)
    figure "$faults faults, $(total repairs) repairs, $(total migrations) migrations," \
        "$(total atomics) hardware atomics"
    expect "the number of faults" "$faults" -gt 0
    expect_used '(repairs|migrations)'
}

# chaos_traffic SECONDS 'SOFTIB OPTIONS' [RANKS]
chaos_traffic() {
    chaos_job "${3:-4}" "$2" "$programs/traffic" --seconds "$1" --messages --transfers --atomics
}

chaos_threads() {
    chaos_job 4 "$2" "$programs/mpi-check" --seconds "$1" threads
}

# soak SECONDS 'SOFTIB OPTIONS'
soak() {
    # In milliseconds: what one fault can cost. Chaos soon has the ACK timeout raised eightfold.
    local longest_fault=1800 ack_timeout=$((8 * 940)) search_pause=2000 kind counts=''
    local explained=$((longest_fault + ack_timeout + search_pause))
    chaos_job 4 "$2" "$programs/traffic" --seconds "$1" --threads --explained "$explained" \
        --largest 200000 --messages --transfers --atomics --locks
    for kind in messages transfers atomics locks; do
        expect "the number of checked $kind" "$(printed "$kind")" -gt 0
        counts+=" $(printed "$kind") $kind,"
    done
    figure "checked${counts%,}"
    figure "longest, in ms: stall $(printed stall_ms), wait for a lock $(printed lock_wait_ms)," \
        "the machine's own $(printed freeze_ms)"
    figure "opening took $(printed opening_ms) ms, and closing $(printed closing_ms) ms"
    figure "$(grep -c '^stall: .* waited ' out || true) stalls that one fault does not explain"
    sed -n 's/^stall: .* waited /figure: &/p' out
}
