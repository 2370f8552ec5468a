# shellcheck shell=bash
# MPI jobs within a case, and what is expected of them. The last job's output is in `out` and `err`.
#
# The runner sets `build`, and `placement`: the mpirun options that put neighbouring ranks on
# different hosts.
declare top build placement job_seconds

# shellcheck disable=SC2034
programs=$build/test/mpi/programs
mpirun=$build/scripts/btl-verbs-mpirun
# The words that go before mpirun, where each job has a fabric of its own.
fabric=()

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_btl_verbs_stats=1 OMPI_MCA_mpi_yield_when_idle=1

# Ranks get a dirty heap, so that a read of unset or freed memory shows. mpirun must not, though
# meson sets the variable: that of 4.1 then crashes when a rank prints a warning.
unset MALLOC_PERTURB_
dirty_heap=(-x MALLOC_PERTURB_=165)

# Open MPI 5 puts NUL bytes after its messages, and grep would take the file for a binary one.
grep() {
    command grep -a "$@"
}

# meson lists the cases before anything is compiled, but it has written this file by then.
is_openmpi5() {
    [[ $(<"$build/test/mpi/openmpi-version") != 4.* ]]
}

# become_job RANKS ARGUMENT...: replaces the calling subshell, so that a signal reaches the job.
become_job() {
    echo "job: -np $*" >&2
    exec timeout -k 5 "$job_seconds" "${fabric[@]}" "$mpirun" "${placement[@]}" \
        "${dirty_heap[@]}" -np "$@" >out 2>err
}

launch() {
    local status=0
    job_ranks=$1
    (become_job "$@") || status=$?
    after_job
    return "$status"
}

after_job() {
    # Those NUL bytes would also hide the start of the next line. And mpirun races with its own
    # remote shell to set a process group, and warns when it loses.
    sed -i -E 's/\x00//g; /plm:(rsh|ssh): Warning: setpgid/d' err
    # The next job overwrites `err`, and the runner must still find these.
    grep -h '^softib: misuse:' out err || true
}

# any_job RANKS ARGUMENT...: succeeds, over whichever transport.
any_job() {
    launch "$@" || fail "the job ended with status $?"
}

# job RANKS ARGUMENT...: succeeds over the component, which met no fault and said nothing.
job() {
    any_job "$@"
    expect_carried
    expect_quiet
    expect_total repairs -eq 0
}

# failing_job RANKS ARGUMENT...: fails, but neither hangs nor crashes.
failing_job() {
    local status=0
    launch "$@" || status=$?
    expect_clean_failure "$status"
}

expect_clean_failure() {
    case $1 in
    0) fail "the job succeeded" ;;
    124 | 137) fail "the job hung" ;;
    esac
    ! grep -E 'Process received signal|exited on signal' out err || fail "a rank crashed"
}

# Prints each rank's value of the counters whose names match an extended regular expression.
counters() {
    grep -E '^(btl_verbs|pml_lean) stats: ' err | tr ' ' '\n' | sed -En "s/^$1=//p"
}

total() {
    local values
    values=$(counters "$1") || true
    [ -n "$values" ] || fail "no rank reports $1"
    echo $((${values//$'\n'/+}))
}

# expect WHAT VALUE OPERATOR LIMIT, with an operator of test(1).
expect() {
    test "$2" "$3" "$4" || fail "$1 is '$2'; expected $3 $4"
}

# expect_total COUNTER OPERATOR LIMIT
expect_total() {
    expect "the total of $1" "$(total "$1")" "$2" "$3"
}

expect_used() {
    local counter
    for counter; do expect_total "$counter" -gt 0; done
}

expect_carried() {
    expect "the number of ranks that connected" "$(counters connections | grep -cvx 0)" \
        -ge "$job_ranks"
    expect_used 'bytes_[^=]*'
    [ "${OMPI_MCA_pml-}" != lean ] ||
        expect "the number of ranks under the lean PML" "$(counters unexpected | wc -l)" -ge "$job_ranks"
}

# expect_connected_by ud|rdmacm
expect_connected_by() {
    expect "the way of connecting" "$(counters connect | sort -u)" = "$1"
}

# expect_posted_by mlx5|verbs
expect_posted_by() {
    expect "the way of posting" "$(counters post | sort -u)" = "$1"
}

expect_quiet() {
    ! grep -vE '^(btl_verbs|pml_lean) stats: ' err ||
        fail "the job printed the above on standard error"
}

# count_messages [REGEX]
# shellcheck disable=SC2120
count_messages() {
    grep -c "^btl_verbs on .*${1-}" err || true
}

# expect_one_message REGEX...: the component spoke, once on any host, and said each of these.
expect_one_message() {
    local wanted messages
    messages=$(grep '^btl_verbs on ' err) || fail "the component said nothing"
    expect "the hosts that spoke twice" "$(awk '{print $3}' <<<"$messages" | sort | uniq -d)" = ''
    for wanted in "^btl_verbs on (${HOSTNAME%%.*}|host[0-9])" "$@"; do
        grep -qEi -- "$wanted" err || fail "the message lacks '$wanted'"
    done
}

# Prints the last value of a NAME=VALUE word on the job's standard output.
printed() {
    grep -o " $1=[^ ]*" out | tail -n 1 | cut -d= -f2
}

# Words for a rank's command line: `each_rank 'A=1 B=2' 'A=3' PROGRAM` sets variables by rank.
# shellcheck disable=SC2034
each_rank=$top/test/mpi/lib/each-rank
# shellcheck disable=SC2034
lock_limit=$top/test/mpi/lib/lock-limit
