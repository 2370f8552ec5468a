# shellcheck shell=bash
# What btl-verbs-status and btl-verbs-drain must do on any fabric. The caller sets
# `status_hosts` and `remote_shell`.
declare build count status_hosts remote_shell

admin=$build/btl/admin

# Prints the answer that the status leads with, on one line. The file `status` has all of it.
status_answer() {
    "$admin/btl-verbs-status" --hosts "$status_hosts" --timeout 100 >status
    sed '/^$/,$d' status | tr -s ' \n' '  '
}

status_says() {
    [[ $(status_answer) =~ ^$1 ]]
}

status_shows() {
    status_answer >/dev/null
    grep -qE "$1" status
}

await_status() {
    await "the status to say '$1'" while_job_runs status_says "$1"
    cat status
}

# pid_of RANK, from the last status.
pid_of() {
    awk -v rank="$1" '$1 == rank && $3 ~ /^[0-9]+$/ {print $3; exit}' status
}

# names_each_cause SECOND_HOST CUT_COMMAND MEND_COMMAND, with one rail.
names_each_cause() {
    local waited="Rank 0 has waited [0-9]+ s for rank 1 on $1, which" pid
    start_traffic 2 --largest 100000
    expect_progress
    await_status 'No rank is waiting'

    tell away
    await_status "$waited has been outside MPI for [0-9]+ s"
    pid=$(pid_of 1)
    "${remote_shell[@]}" "$1" kill -STOP "$pid"
    await_status "$waited is stopped"
    "${remote_shell[@]}" "$1" kill -CONT "$pid"
    : >./return
    expect_progress

    eval "$2"
    await_status "Rank . has waited [0-9]+ s for rank . on [a-z0-9]+, which is in MPI: nothing gets"
    # The first to wait may be a rank whose own messages got through before the cut.
    await "the status to show a lost connection" while_job_runs status_shows '\(lost\)$'
    eval "$3"
    expect_progress
    await_status 'No rank is waiting'
    stop_traffic
    status_says 'No running rank was found' || fail "the status shows a job that has finished"
    ! grep '^Job' status || fail "the ranks left files"
}

# drain_on HOST ARGUMENT...
drain_on() {
    "${remote_shell[@]}" "$1" OMPI_MCA_btl_verbs_status_dir="${OMPI_MCA_btl_verbs_status_dir-}" \
        "$admin/btl-verbs-drain" --timeout 60 "${@:2}"
}

sends_more_on() {
    expect_progress
    count_exceeds "rail$1_bytes" "$2"
}

# cable_is_changed HOST PORT RAIL DOWN_COMMAND UP_COMMAND, under traffic on two rails.
cable_is_changed() {
    read_count "rail$3_bytes"
    await "traffic on $2" sends_more_on "$3" $((count + (1 << 20)))
    drain_on "$1" "$2"
    expect_progress
    eval "$4"
    expect_progress
    eval "$5"
    drain_on "$1" --undo "$2"
    read_count "rail$3_bytes"
    await "traffic to return to $2" sends_more_on "$3" $((count + (1 << 20)))
}

expect_no_fault() {
    expect_total '(repairs|replayed|migrations)' -eq 0
    expect "the notices of anything but the drain" \
        "$(grep '^btl_verbs on' err | grep -v 'by btl-verbs-drain')" = ''
}
