# shellcheck shell=bash
# XRC, with four ranks on each host.
declare programs

test_case xrc-data -- over_xrc xrc_data
test_case xrc-one-sided --both-series -- over_xrc xrc_one_sided
test_case xrc-apm --ports 2 -- over_xrc xrc_flaps
test_case xrc-chaos --bare -- over_xrc chaos_traffic 6 '--adapters 2 --chaos 5 --chaos-rate 5' 12
soak_case 600 xrc-chaos-two-adapters --bare -- \
    over_xrc chaos_traffic 120 '--adapters 2 --chaos 21 --chaos-rate 10' 12
soak_case 600 xrc-chaos-dual-port --bare -- \
    over_xrc chaos_traffic 120 '--ports 2 --chaos 22 --chaos-rate 10' 12

over_xrc() {
    export OMPI_MCA_btl_verbs_transport=xrc
    "$@"
    expect "the transports in use" "$(counters transport | sort -u)" = xrc
}

xrc_data() {
    checks 8 incast=50 sizes=300000 flood=2000 datatypes collectives
    checks 8 threads=3
    # A late acknowledgement for a rank that has left costs its neighbours a silent repair.
    any_job 8 "$programs/mpi-check" staggered-exit
    expect_carried
    expect_quiet
}

xrc_one_sided() {
    one_sided messages 4 windows atomics=5
    OMPI_MCA_btl_verbs_atomics=hardware one_sided hardware 4 windows atomics=5
}

xrc_flaps() {
    # Each rank has a send QP, and its peers a receive QP, for each rail to the other host.
    local i qps=$((8 * 2 * 2))
    start_traffic 8 --messages
    expect_progress
    read_count queue_pairs
    # shellcheck disable=SC2154
    expect "the queue pairs of eight ranks on two hosts of two rails" "$count" -le $((8 * 2 * 2))
    for i in 0 1; do
        if [ "$i" = 0 ]; then await_armed "$qps"; else await_armed_after_mending "$qps"; fi
        expect_progress
        flap_port $((3 * i)) break
        expect_progress
        flap_port $((3 * i)) mend
    done
    read_count repairs
    expect "the number of repairs" "$count" -eq 0
    stop_traffic
    expect_total migrations -ge 32
}
