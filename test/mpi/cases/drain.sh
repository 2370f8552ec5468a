# shellcheck shell=bash
# btl-verbs-drain.
declare build admin count each_rank programs

test_case drain-two-adapters --adapters 2 -- with_status each_cable_is_changed 2
test_case drain-two-ports --slow --ports 2 -- with_status each_cable_is_changed 4
test_case drain-roce --slow --adapters 2 --profile roce -- with_status each_cable_is_changed 2
test_case drain-xrc --slow --adapters 2 -- with_status cables_are_changed_under_xrc
test_case drain-holders --slow --adapters 2 -- with_status holders_are_named
test_case drain-only-path --slow -- with_status only_path_needs_force
test_case drain-later-jobs --slow --adapters 2 -- with_status later_jobs_keep_off
test_case drain-other-user --slow --adapters 2 -- with_status users_are_kept_apart
test_case drain-by-root --slow --bare -- root_drains_for_a_user

# each_cable_is_changed RANKS
each_cable_is_changed() {
    local rail ports
    mapfile -t ports < <("$admin/btl-verbs-drain" | awk 'NR > 1 {print $1}')
    start_traffic "$1" --messages --transfers --atomics
    for rail in 0 1; do
        cable_is_changed "host$rail" "${ports[rail]}" "$rail" \
            "softib port $rail/${ports[rail]} down" "softib port $rail/${ports[rail]} up"
    done
    stop_traffic
    expect_no_fault
    expect "the notices" "$(count_messages)" -eq 4
}

cables_are_changed_under_xrc() {
    OMPI_MCA_btl_verbs_transport=xrc each_cable_is_changed 4
    expect "the transport" "$(counters transport | sort -u)" = xrc
}

# drain_ends_with STATUS REGEX HOST ARGUMENT...
drain_ends_with() {
    local status=0
    drain_on "${@:3}" >said 2>&1 || status=$?
    cat said
    [ "$status" = "$1" ] && tr -s ' \n' '  ' <said | grep -qE -- "$2"
}

holders_are_named() {
    start_traffic 2 --messages --transfers
    await "traffic on both rails" sends_more_on 1 0
    tell away
    await "the absent rank to be named" \
        drain_ends_with 1 'rank 1 of job .*: it has been outside MPI' host1 -t 1 softib1
    await "the absent peer to be named" \
        drain_ends_with 1 'rank 0 of job .*: rank 1 on host1 has not let go' host0 -t 1 softib1
    : >./return
    drain_on host0 softib1
    drain_on host1 softib1
    status_answer
    grep -q 'softib1:1  drained' status
    stop_traffic
    expect_no_fault
    drain_on host0 --undo softib1
    drain_on host1 --undo softib1

    OMPI_MCA_btl_verbs_atomics=hardware start_traffic 2 --transfers --atomics
    await "traffic on both rails" sends_more_on 1 0
    await "the atomics to be named" \
        drain_ends_with 1 'hardware atomics with rank 0 on host0 must stay' host1 -t 1 softib0
    expect_progress
    stop_traffic
    expect_no_fault
}

only_path_needs_force() {
    drain_ends_with 2 'no other working port' host1 softib0
    start_traffic 2 --messages --transfers --atomics
    expect_progress
    drain_ends_with 2 'rank 1 of job .*no other working port' host1 softib0
    drain_on host1 --force softib0
    softib port 1/softib0:1 down
    await_status 'Rank . has waited .*softib0:1 on host1 is drained by force'
    softib port 1/softib0:1 up
    drain_on host1 --undo softib0
    expect_progress
    stop_traffic
    expect_total repairs -eq 0

    # A job that starts meanwhile waits too.
    drain_on host1 --force softib0
    start_job 2 "$programs/mpi-check" collectives=100
    await_status 'Rank . has waited .*drained by force'
    drain_on host1 --undo softib0
    finish_job
    expect_carried
}

later_jobs_keep_off() {
    drain_on host1 softib0:1
    any_job 2 "$programs/mpi-check" sizes=$((1 << 20))
    expect_carried
    grep -q 'host=host1 .* bytes_softib0:1=0 ' err || fail "a later job used the drained port"

    any_job 2 --mca btl_verbs_if_include softib0 "$programs/mpi-check" collectives=100
    expect_carried

    # Rank 0 has another port, but only its connection shows that rank 1 offers no way to it.
    start_job 2 "$each_rank" '' if_include=softib0 "$programs/traffic"
    # shellcheck disable=SC2034
    answers=1 longest_stall=0
    await_answer
    expect_progress
    drain_ends_with 2 'rank 0 of job .*only path to rank 1 on host1' host0 softib0
    "$admin/btl-verbs-drain" | grep -E '^softib0:1 .* up$'
    stop_traffic
    drain_on host1 --undo softib0:1
    admin_tests drain
}

nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups env -u LD_PRELOAD)

as_nobody() {
    "${nobody[@]}" "$@"
}

can_be_nobody() {
    as_nobody true 2>/dev/null || { figure "not run: only root can be another user" && false; }
}

# Sets `theirs` to a folder of commands that anyone can run. The checkout may be closed to others.
install_for_nobody() {
    meson install -C "$build" --no-rebuild --destdir "$TMPDIR/staged" >install.log
    chmod 1777 "$TMPDIR"
    theirs=$(dirname "$(find "$TMPDIR/staged" -name btl-verbs-drain)")
}

# The user's job has a fabric of its own, in which root knows the port only by its GUID.
root_drains_for_a_user() {
    local guid theirs
    can_be_nobody || return 0
    install_for_nobody
    cp "$programs/traffic" "$theirs"
    use_one_host
    export OMPI_MCA_btl_verbs_status_dir=$TMPDIR
    # shellcheck disable=SC2034
    local mpirun=$theirs/btl-verbs-mpirun programs=$theirs \
        fabric=("${nobody[@]}" -C "$TMPDIR" HOME="$TMPDIR" "$theirs/softib" run --adapters 2 --)
    start_traffic 2 --messages --transfers
    await "traffic on both rails" sends_more_on 1 0
    "$admin/btl-verbs-status" --json >status
    expect "the user's ranks that root sees" "$(grep -c '"uid": 65534' status)" -ge 2
    guid=$(grep -A 3 '"port": "softib1:1"' status | sed -n 's/.*"guid": "\(.*\)".*/\1/p' | sed -n 1p)
    "$admin/btl-verbs-drain" --timeout 60 "$guid:1" | grep -E 'idle in [12] ranks?\.$'
    await_message 'softib1:1 is taken'
    "$admin/btl-verbs-drain" --undo "$guid:1"
    read_count rail1_bytes
    await "traffic to return" sends_more_on 1 $((count + (1 << 20)))
    stop_traffic
    expect_no_fault
}

users_are_kept_apart() {
    local guid theirs
    can_be_nobody || return 0
    install_for_nobody
    guid=$("$admin/btl-verbs-drain" | awk '$1 == "softib0:1" {print $2}')

    # A request of root's opens its folder as far as it ever is.
    drain_on host1 softib1:1
    start_traffic 2 --messages --transfers
    expect_progress
    as_nobody "$theirs/btl-verbs-status" | grep -x 'No running rank was found.'
    ! as_nobody cat "$(state_files | head -n 1)" || fail "another user read a rank's file"
    as_nobody "$theirs/btl-verbs-drain" "$guid:1" | grep 'idle in 0 ranks of yours'
    ! as_nobody "$theirs/btl-verbs-drain" --undo "$(softib on host1 "$admin/btl-verbs-drain" |
        awk '$1 == "softib1:1" {print $2}'):1" || fail "another user undid root's request"

    # Rank 0 reads every request that it heeds at once, so it has now had its chance.
    drain_on host0 --force softib1:1
    expect_progress
    stop_traffic
    expect "the drains of the other user's port" "$(count_messages 'softib0:1 is taken')" -eq 0
}
