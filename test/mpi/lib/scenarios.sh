# shellcheck shell=bash
# Cases that run on both fabrics.
declare programs lock_limit each_rank stall

# checks RANKS CHECK...
checks() {
    job "$1" "$programs/mpi-check" "${@:2}"
}

# The counters show each way in which a message can travel.
every_path() {
    OMPI_MCA_btl_verbs_rings=on checks 2 "$@"
    expect_used inline ring_sends ring_receives shared_receives '(puts|gets)'
}

# one_sided hardware|messages RANKS CHECK...: with atomics served in that way.
one_sided() {
    checks "${@:2}"
    expect_used puts gets
    if [ "$1" = hardware ]; then
        expect_used atomics
    else
        expect_used copied
        expect_total atomics -eq 0
    fi
}

# NetPIPE reports on standard error, and exits with 0 after some failures. It also stops at the first
# size that takes a second, so on a busy machine a further job takes up the rest.
netpipe_integrity() {
    local first=1 checked=0 last=$((8 << 20))
    while [ "$checked" -lt "$last" ]; do
        any_job 2 NPopenmpi -i -l "$first" -u $((last + 1)) -n "$1" -o np.out
        expect_carried
        expect "the number of messages" "$(count_messages)" -eq 0
        ! grep -i 'fail' out err || fail "NetPIPE found wrong data"
        checked=$(awk '/Integrity check passed/ {size = $2} END {print size + 0}' err)
        expect "the largest size checked" "$checked" -ge "$first"
        first=$((2 * checked < last ? 2 * checked : last))
    done
}

# Needs two rails.
footprint() {
    local tcp_threads peak
    OMPI_MCA_btl=self,tcp any_job 2 "$programs/mpi-check" footprint=1
    tcp_threads=$(printed threads)
    OMPI_MCA_btl_verbs_rings=on checks 2 footprint
    expect_posted_by verbs
    peak=$(($(counters pinned_peak | sort -n | tail -n 1) / 1024))
    figure "threads $(printed threads) (btl/tcp $tcp_threads), VmPin $(printed pinned_kib) KiB," \
        "pinned_peak $peak KiB"
    expect "the number of rails" "$(counters 'bytes_[^=]*' | wc -l)" -eq 4
    expect "the number of threads" "$(printed threads)" -le "$tcp_threads"
    expect "VmPin in KiB" "$(printed pinned_kib)" -le 4096
    expect "pinned_peak in KiB" "$peak" -le 4096
}

# The kernel's default limit, with a soft limit that has to be raised to it.
default_lock_limit() {
    any_job 2 "$lock_limit" 64 8192 "$programs/mpi-check" "$@"
    expect_carried
    expect "pinned_peak" "$(counters pinned_peak | sort -n | tail -n 1)" -le $((8 << 20))
}

# differing_ranks 'NAME=VALUE ...' 'NAME=VALUE ...' CHECK...
differing_ranks() {
    job 2 "$each_rank" "$1" "$2" "$programs/mpi-check" "${@:3}"
}

# spawn_rounds ROUNDS [HOST]
spawn_rounds() {
    # With epoll, mpirun 4.1 can miss a child that connects while an earlier one leaves, and the
    # spawn then hangs over any transport. 5.0 does not start without epoll.
    is_openmpi5 || local -x EVENT_NOEPOLL=1
    job 2 "$programs/spawn" "$@"
    figure "$(grep -m 1 '^spawn: ' out)"
    expect "the number of ranks and children that connected" \
        "$(counters connections | grep -cvx 0)" -ge $((2 + 2 * $1))
}

two_sessions() {
    job 2 "$programs/sessions"
    expect "the number of sessions that connected" "$(counters connections | grep -cvx 0)" -eq 4
}

# dying_peer handshake|send|rdma
dying_peer() {
    # Open MPI's closing fence can wait for the dead rank for ever, over btl/tcp too.
    any_job 3 --with-ft ulfm --mca async_mpi_finalize 1 "$programs/ulfm" "$1"
    ! grep FAILED err || fail "a survivor failed"
    expect "the number of survivors" "$(grep -c '^ulfm: rank . survived' out)" -eq 2
    expect "the number of survivors that finished" "$(counters connections | grep -cvx 0)" -eq 2
    expect "the number of messages" "$(count_messages)" -le 2
}

# events_in_progress COMMAND...: each command raises a device event on rank 0's host.
events_in_progress() {
    local cause
    start_job 2 "$programs/mpi-check" "events=$#"
    for cause; do
        await "rank 0 to leave MPI" while_job_runs test -e listening
        rm listening
        eval "$cause"
        : >caused # touch would set its times afterwards, when the rank may have removed it
    done
    finish_job || fail "the job ended with status $?"
    expect_carried
    expect_total events -ge $#
}

# survive WHAT COMMAND...: traffic goes on after the command.
survive() {
    expect_progress
    "${@:2}"
    expect_progress
    figure "$1: longest stall $stall ms"
}
