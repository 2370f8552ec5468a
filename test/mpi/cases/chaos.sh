# shellcheck shell=bash
# Faults drawn at random. A seed fixes the draws, though not where in the traffic they fall.
declare programs

test_case chaos-two-adapters --bare -- chaos_traffic 10 '--adapters 2 --chaos 1 --chaos-rate 5'
test_case chaos-dual-port --bare -- chaos_traffic 10 '--ports 2 --chaos 2 --chaos-rate 5'
test_case chaos-roce --bare -- chaos_traffic 6 '--profile roce --adapters 2 --chaos 3 --chaos-rate 5'
test_case chaos-threads --bare -- chaos_threads 6 '--adapters 2 --chaos 4 --chaos-rate 5'
for seed in 11 12 13 14 15; do
    soak_case 600 "chaos-two-adapters-$seed" --bare -- \
        chaos_traffic 120 "--adapters 2 --chaos $seed --chaos-rate 10"
    soak_case 600 "chaos-dual-port-$seed" --bare -- \
        chaos_traffic 120 "--ports 2 --chaos $seed --chaos-rate 10"
done

# chaos_job RANKS 'SOFTIB OPTIONS' PROGRAM ARGUMENT...: on four hosts.
chaos_job() {
    local faults
    # shellcheck disable=SC2086
    use_fabric --hosts 4 $2
    # A hardware atomic that is in flight on a lost adapter ends the job, by design.
    OMPI_MCA_btl_verbs_atomics=messages any_job "$1" "${@:3}"
    expect_carried
    faults=$(grep -ho 'faults=[0-9]*' out err | cut -d= -f2)
    figure "$faults faults, $(total repairs) repairs, $(total migrations) migrations"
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
