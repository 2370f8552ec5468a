# shellcheck shell=bash
# btl-verbs-status, the kept folder and the notices, with real jobs.
declare top build admin count programs mpirun
# shellcheck source=test/admin/scenarios.sh
. "$top/test/admin/scenarios.sh"

test_case status-reader --bare -- admin_tests reader
test_case status-causes --slow -- with_status names_each_cause host1 \
    'softib cable 1/softib0:1 cut' 'softib cable 1/softib0:1 mend'
test_case status-forms --slow -- with_status status_in_every_form
test_case status-bad-folders --slow -- with_status job_survives_bad_folders
test_case kept-after-sigkill -- with_status kept_after KILL
test_case kept-after-sigterm --slow -- with_status kept_after TERM
test_case kept-after-abort --slow -- with_status kept_after abort
test_case kept-after-giving-up --slow -- with_status kept_after giving-up
test_case notice-once-for-host --slow --adapters 2 -- with_status port_fault_is_one_line

admin_tests() {
    BUILD=$build python3 -B "$top/test/admin/$1_test.py" "${@:2}"
}

# Cases run side by side on hosts of the same names, so each has a folder of its own.
with_status() {
    # shellcheck disable=SC2034
    status_hosts=host0,host1 remote_shell=(softib on)
    [ -n "${SOFTIB_SEPARATE_HOSTS-}" ] || { figure "not run: the hosts are not separate" && return; }
    export OMPI_MCA_btl_verbs_status_dir=$TMPDIR
    "$@"
}

state_files() {
    find "$TMPDIR/btl-verbs-$EUID" -name '*.state'
}

has_state_files() {
    [ "$(state_files | wc -l)" = "$1" ]
}

status_in_every_form() {
    start_traffic 2
    expect_progress
    "$admin/btl-verbs-status" >status
    grep -q '(traffic) of .*: 1 of 2 ranks' status || fail "the status is not this host's alone"
    expect "the modes" "$(stat -c %a "$TMPDIR/btl-verbs-$EUID"/*.state | xargs)" = '600 600'
    admin_tests live

    # As when systemd cleans up after a logout, or somebody makes room.
    state_files | head -n 1 | xargs truncate -s 0
    state_files | tail -n 1 | xargs rm
    await "the files to return" has_state_files 2
    expect_progress
    stop_traffic
    has_state_files 0 || fail "the ranks left files"
}

job_survives_bad_folders() {
    checks_with() {
        any_job 4 "${@:2}" "$programs/mpi-check" collectives=100
        expect_carried
        expect_one_message "$1"
    }
    checks_with 'status_dir.*No such file' --mca btl_verbs_status_dir "$PWD/no/folder"
    checks_with 'keep_dir.*No such file' --mca btl_verbs_keep_dir "$PWD/no/folder"
    mkdir open && mkdir -m 777 "open/btl-verbs-$EUID"
    checks_with 'status_dir.*not permitted' --mca btl_verbs_status_dir "$PWD/open"

    mkdir full
    printf '#!/bin/sh\n%s\nexec %s "$@"\n' \
        'mount -t tmpfs -o size=4k full full && head -c 4096 /dev/zero >full/filler' \
        "$mpirun" >in-full-folder
    printf '#!/bin/sh\nexec unshare --mount sh in-full-folder "$@"\n' >full-mpirun
    chmod +x full-mpirun
    mpirun=./full-mpirun checks_with 'status_dir.*No space' --mca btl_verbs_status_dir "$PWD/full"
    mpirun=./full-mpirun checks_with 'keep_dir.*No space' --mca btl_verbs_keep_dir "$PWD/full"

    job 2 --mca btl_verbs_status_dir ' None ' "$programs/mpi-check" collectives=100
}

# kept_after KILL|TERM|abort|giving-up
kept_after() {
    export OMPI_MCA_btl_verbs_keep_dir=$PWD/kept OMPI_MCA_btl_verbs_no_port_timeout=2
    start_traffic 2
    expect_progress
    await_status 'No rank is waiting'
    read_count ring_receives
    # What was counted a second of progress ago must be kept.
    sleep 1
    expect_progress
    case $1 in
    abort) tell_later 'an unknown command, which calls MPI_Abort' ;;
    giving-up) softib port 0/softib0:1 down ;;
    *) kill "-$1" "$(pid_of 0)" "$(pid_of 1)" ;;
    esac
    ! finish_job || fail "the job succeeded"
    softib port 0/softib0:1 up

    "$admin/btl-verbs-status" --summary kept | tee summary
    grep -q ': 2 of 2 ranks on 2 hosts' summary
    expect "the count before the end" "$count" -gt 0
    expect "the kept count" "$(grep -o 'ring_receives=[0-9]*' summary | cut -d= -f2)" -ge "$count"
    if [ "$1" = giving-up ]; then
        grep -q 'rank 0 on host0 gave up' summary
        grep -q 'host0: softib0:1 stopped working' summary
        grep -q 'host0: giving up between' summary
    fi

    status_says 'No running rank was found' || fail "the status takes killed ranks for running"
    grep -q '(traffic) of .* was killed: ranks 0-1' status
    job 2 "$programs/mpi-check" collectives=100
    has_state_files 0 || fail "the next job left the killed ranks' files"
    "$admin/btl-verbs-status" --summary kept | tr -s ' \n' '  ' | grep -q 'mpi-check.*finished: 2\.'
}

# Three ranks on each host, each with three peers on the other.
port_fault_is_one_line() {
    local round time='[0-9]{4}(-[0-9]{2}){2}T([0-9]{2}:){2}[0-9]{2}\.[0-9]{3}[-+][0-9]{4}'
    start_traffic 6 --messages --transfers --largest 200000
    for round in 1 2; do
        expect_progress
        await "connections on the port" port_has_connections
        softib port 1/softib0:1 down
        await_message 'stopped working' $((round - 1))
        expect_progress
        softib port 1/softib0:1 up
        await_message 'works again' $((round - 1))
    done
    stop_traffic
    expect_used repairs
    expect "the number of lines about the port" \
        "$(grep -cE "^btl_verbs on host1: $time softib0:1 (stopped|works)" err)" -eq 4
    expect "the number of all the host's lines" "$(grep -c '^btl_verbs on host1:' err)" -eq 4
}

port_has_connections() {
    "$admin/btl-verbs-status" --hosts host1 --json | tr -d ' \n' >status
    [ "$(grep -o '"port":"softib0:1"[^}]*"state":"up","connections":[1-9]' status | wc -l)" = 3 ]
}
