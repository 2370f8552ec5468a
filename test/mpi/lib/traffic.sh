# shellcheck shell=bash
# A `traffic` job in the background of a case, which breaks the fabric between its commands.
declare programs

# start_job RANKS ARGUMENT...: in the background, with its standard input on descriptor 7.
start_job() {
    # shellcheck disable=SC2034
    job_ranks=$1
    # The cluster's shared folders cannot hold a pipe.
    local pipe
    pipe=$(mktemp -u) && mkfifo "$pipe" && : >out
    (become_job "$@" <"$pipe") &
    job_pid=$!
    exec 7>"$pipe"
    rm "$pipe"
}

finish_job() {
    local status=0
    wait "$job_pid" || status=$?
    exec 7>&-
    after_job
    return "$status"
}

job_is_running() {
    kill -0 "$job_pid" 2>/dev/null
}

# while_job_runs COMMAND...: a condition for `await` that gives up when the job has ended.
while_job_runs() {
    "$@" && return
    job_is_running || "$@" || fail "the job ended early"
    return 1
}

has_answered() {
    [ "$(grep -c '^traffic: ' out)" -ge "$answers" ]
}

await_answer() {
    await "traffic's answer" while_job_runs has_answered
}

# start_traffic RANKS [OPTION]...: returns before the first message is sent.
start_traffic() {
    start_job "$1" "$programs/traffic" "${@:2}"
    answers=1 longest_stall=0
    await_answer
}

tell_later() {
    job_is_running || fail "the job ended early"
    echo "$*" >&7
    answers=$((answers + 1))
}

tell() {
    tell_later "$@"
    await_answer
}

# Returns when every rank has had a round of checked traffic, and sets `stall`, in milliseconds.
expect_progress() {
    tell report
    stall=$(printed stall_ms)
    [ "${stall%.*}" -lt "${longest_stall%.*}" ] || longest_stall=$stall
}

# Sets `count` to the present sum of a counter.
read_count() {
    tell counter "$1"
    count=$(printed "$1")
}

# count_exceeds COUNTER LIMIT
count_exceeds() {
    read_count "$1" && [ "$count" -gt "$2" ]
}

has_said() {
    [ "$(count_messages "$1")" -gt "${2:-0}" ]
}

# await_message REGEX [EARLIER]: until the component has said it, more often than EARLIER times.
await_message() {
    await "a message with '$1'" while_job_runs has_said "$@"
}

stop_traffic() {
    tell_later stop
    finish_job || fail "the job ended with status $?"
    expect_carried
}
