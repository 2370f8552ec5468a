#!/usr/bin/env bash
# The softib command, as its users meet it.
#
#   commands.sh SOFTIB LIBRARY PROBE
# shellcheck disable=SC2317,SC2016 # cases are called by name, and inner shells expand their own words
set -uo pipefail
# shellcheck source=test/softib/tests/cases.sh
. "$(dirname "$(realpath "$0")")/cases.sh"

# ends_with STATUS COMMAND...
ends_with() {
    local status=0
    "${@:2}" >out 2>err || status=$?
    [ "$status" = "$1" ] || { echo "status $status from: ${*:2}" && false; }
}

# refuses TEXT ARGUMENT...: says one line that holds TEXT.
refuses() {
    ends_with 2 softib "${@:2}"
    [ "$(wc -l <err)" = 1 ]
    grep -F -- "$1" err
}

is_gone() {
    [ ! -e "/proc/$1" ] || grep -qs '^State:.*zombie' "/proc/$1/status"
}

# shows PATTERN: in what ibv_devinfo says about this host.
shows() {
    ibv_devinfo -v >info
    grep -qE -- "$1" info
}

exit_status_is_the_commands() {
    ends_with 0 softib run -- true
    ends_with 7 softib run sh -c 'exit 7'
    ends_with 137 softib run -- sh -c 'kill -9 $$'
    ends_with 127 softib run -- ./absent
    grep "cannot run './absent'" err
}

signals_are_passed_on() {
    local run
    softib run -- sh -c 'trap "exit 9" TERM; touch ready; sleep 60 & wait' &
    run=$!
    wait_until test -e ready
    kill -TERM "$run"
    ends_with 9 wait "$run"
}

nothing_is_left_behind() {
    mkdir tmp
    TMPDIR=$PWD/tmp softib run -- \
        sh -c 'setsid sleep 60 & echo $! >orphan; echo "$SOFTIB_SOCKET" >socket; ibv_devinfo'
    is_gone "$(<orphan)"
    if grep "$(<socket)" /proc/net/unix; then return 1; fi
    TMPDIR=$PWD/tmp softib run --provider mlx5 -- find tmp -name mlx5_0 >out
    [ -s out ]
    rmdir tmp
    ends_with 1 env "SOFTIB_SOCKET=$(<socket)" softib stats
    grep 'it has ended' err
}

command_dies_with_the_supervisor() {
    local run
    softib run -- sh -c 'echo $$ >sleeper; exec sleep 60' &
    run=$!
    wait_until test -s sleeper
    kill -KILL "$run"
    wait_until is_gone "$(<sleeper)"
}

break_own_port() {
    softib port 0/softib0:1 down
    inside -- shows PORT_ACTIVE
    shows PORT_DOWN
}

runs_do_not_see_each_other() {
    inside -- break_own_port
}

# Copies softib, laid out as it is installed, to where any user can run it.
install_copy() {
    chmod 755 .
    install -D "$(command -v softib)" prefix/bin/softib
    install -D "$SOFTIB_LIBRARY" prefix/lib/softib/libsoftib.so
    install "${SOFTIB_LIBRARY%.so}-mlx5.so" prefix/lib/softib
}

as_nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)

installed_copy_needs_no_privilege() {
    local user=()
    install_copy
    [ "$(id -u)" != 0 ] || ! "${as_nobody[@]}" true || user=("${as_nobody[@]}")
    "${user[@]}" prefix/bin/softib run -- sh -c 'echo "$LD_PRELOAD"; ibv_devinfo' >out
    grep -x "$(realpath prefix/lib/softib/libsoftib.so)" out
    grep PORT_ACTIVE out
    "${user[@]}" prefix/bin/softib run --provider mlx5 -- ibv_devinfo -d mlx5_0 >out
    grep PORT_ACTIVE out
    rm -r prefix/lib
    ends_with 125 prefix/bin/softib run -- true
    grep libsoftib.so err
}

other_users_are_turned_away() {
    "${as_nobody[@]}" true || skip 'needs a second user'
    install_copy
    ends_with 1 prefix/bin/softib run -- "${as_nobody[@]}" prefix/bin/softib stats
    grep 'belongs to another user' err
}

# place_ranks [WORD]... SOFTIB: five ranks say where they are, and how many ranks share their host.
place_ranks() {
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 env -u MALLOC_PERTURB_ -u TMPDIR \
        "$@" run --hosts 3 --separate-hosts -- mpirun -np 5 sh -c 'echo $OMPI_COMM_WORLD_RANK \
            $(uname -n) $OMPI_COMM_WORLD_LOCAL_SIZE $(ibv_devinfo | grep port_lid)' >out 2>err
}

expect_separate_hosts() {
    printf '%s port_lid: %s\n' '0 host0 2' 1 '1 host1 2' 2 '2 host2 1' 3 '3 host0 2' 1 \
        '4 host1 2' 2 | diff - <(sort out)
}

need_user_namespaces() {
    "$@" unshare --map-root-user --net true || skip 'needs user namespaces'
}

open_mpi_sees_separate_hosts() {
    local name
    [ "$(id -u)" = 0 ] || need_user_namespaces
    name=$(uname -n)
    place_ranks softib
    expect_separate_hosts
    [ "$(uname -n)" = "$name" ]
}

separate_hosts_need_no_privilege() {
    local user=()
    [ "$(id -u)" != 0 ] || ! "${as_nobody[@]}" true || user=("${as_nobody[@]}")
    need_user_namespaces "${user[@]}"
    install_copy
    place_ranks HOME="$PWD" "${user[@]}" prefix/bin/softib
    expect_separate_hosts
}

# The limit holds only within the user namespace that is made for it.
refused_namespaces_leave_one_host() {
    need_user_namespaces
    place_ranks unshare --map-root-user \
        sh -c 'echo 0 >/proc/sys/user/max_net_namespaces && exec "$@"' - softib
    grep 'cannot make namespaces .*Open MPI will see one host' err
    [ "$(grep -c "^[0-4] $(uname -n) 5 " out)" = 5 ]
}

use_remote_shell() {
    [ "$(softib on host1 'echo $SOFTIB_HOST;' uname -n | xargs)" = '1 host1' ]
    [ "$(uname -n)" = host0 ]
    ends_with 7 softib on host1 exit 7
    refuses "from 0 to 1, not '2'" on host2 true
    refuses "'node1' is not a host" on node1 true
    refuses 'usage: softib on' on host1
}

remote_shell_reaches_each_host() {
    inside -- refuses 'separate-hosts' on host0 true
    [ "$(id -u)" = 0 ] || need_user_namespaces
    inside --hosts 2 --separate-hosts -- use_remote_shell
}

bad_options_are_explained() {
    refuses 'no option --host-count' run --host-count 2 -- true
    refuses "--hosts must be a number from 1 to 256, not '0'" run --hosts 0 -- true
    refuses "not '2x'" run --ports 2x -- true
    refuses "not '-1'" run --chaos -1 -- true
    refuses '--lmc needs a value' run --lmc
    refuses "no profile 'mlx9'" run --profile mlx9 -- true
    refuses 'RoCE has no LIDs' run --profile roce --lmc 1 -- true
    refuses 'too few LIDs' run --hosts 256 --lmc 7 -- true
    refuses 'need --chaos' run --chaos-rate 5 -- true
    refuses 'port, cable' run --chaos 1 --chaos-faults port,,cable -- true
    refuses 'needs a command' run --hosts 2
    refuses "no command 'explode'" explode
    ends_with 1 env -u SOFTIB_SOCKET softib stats
    grep "only inside 'softib run'" err
}

refuse_bad_faults() {
    refuses 'usage: softib port' port 0/softib0:1
    refuses 'is not a port' port softib0:1 down
    refuses 'is not a port' port 0/softib0:1x down
    refuses 'there is no 1/softib0:1' cable 1/softib0:1 cut
    refuses 'there is no 0/softib0:2' port 0/softib0:2 down
    refuses "expected down|up, not 'off'" port 0/softib0:1 off
    refuses 'from 0 to 0' route 0/softib0:1 1 cut
    refuses 'is not an adapter' adapter 0/softib0:1 lose
    refuses 'percentage' datagrams 101 0 0
    refuses 'ibv_reg_mr' fail any ibv_fly 1 EIO
    refuses 'name of an error' fail any ibv_reg_mr 1 EWHAT
    ends_with 1 softib qp 0/softib0 0x40 error
    grep 'no such object' err
    ends_with 255 env SOFTIB_HOST=1 ibv_devinfo
    grep "SOFTIB_HOST is '1'" err
}

bad_faults_are_explained() {
    inside -- refuse_bad_faults
}

find_hosts() {
    shows 'port_lid:\s+1$'
    OMPI_COMM_WORLD_RANK=4 shows 'port_lid:\s+2$'
    PMIX_RANK=2 shows 'port_lid:\s+3$'
    SOFTIB_HOST=0 PMIX_RANK=2 shows 'port_lid:\s+1$'
}

host_follows_the_rank() {
    inside --hosts 3 -- find_hosts
}

change_a_port() {
    softib lid 0/softib0:1 change
    shows 'port_lid:\s+2$'
    softib lid 0/softib0:1 restore
    shows 'port_lid:\s+1$'
    softib mtu 0/softib0:1 512
    shows 'active_mtu:\s+512'
    softib gid 0/softib0:1 change
    shows 'GID.*:02f1:b001:'
    softib gid 0/softib0:1 restore
    shows 'GID.*:02f1:b000:'
    softib adapter 0/softib0 lose
    ends_with 255 ibv_devinfo
    softib adapter 0/softib0 restore
    softib fail 0 ibv_open_device 2 EIO
    shows PORT_ACTIVE
    ends_with 1 ibv_devinfo
    shows PORT_ACTIVE
}

commands_change_the_port() {
    inside -- change_a_port
}

# start_probe: a connection from softib0 to softib1, which `probe` tries.
start_probe() {
    coproc PROBE { exec "$SOFTIB_PROBE" "$@"; }
    read -r -t 20 probe_qp <&"${PROBE[0]}"
}

# probe ANSWER: the outcome of one message, as the sender's status and whether it arrived.
probe() {
    local answer
    echo >&"${PROBE[1]}"
    read -r -t 30 answer <&"${PROBE[0]}"
    [ "$answer" = "$1" ] || { echo "the probe says: $answer" && false; }
}

# fault_gives OUTCOME ARGUMENT...
fault_gives() {
    start_probe
    probe 'success, arrived'
    softib "${@:2}"
    probe "$1"
}

fail_qp_by_number() {
    start_probe
    softib qp 0/softib0 "$probe_qp" error
    probe 'Work Request Flushed Error, lost'
}

lose_replies() {
    softib lose 0/softib0:1 requests
    softib lose 0/softib0:1 nothing
    fault_gives "$1" lose 0/softib0:1 replies
    stats_match ' duplicates=6 '
}

release_late_packet() {
    fault_gives "$@"
    [ "$(softib late release)" = delivered=1 ]
}

hold_and_release() {
    softib late hold
    release_late_packet "$1" cable 0/softib0:1 cut
}

lose_datagrams() {
    start_probe datagram
    probe 'success, arrived'
    softib datagrams 100 0 0
    probe 'success, lost'
}

commands_break_a_connection() {
    local failed='transport retry counter exceeded' fabric=(inside --adapters 2 --)
    "${fabric[@]}" fault_gives "$failed, lost" port 0/softib1:1 down
    "${fabric[@]}" fault_gives "$failed, lost" cable 0/softib1:1 cut
    "${fabric[@]}" fault_gives "$failed, lost" cable 0/softib1:1 cut-in
    "${fabric[@]}" fault_gives "$failed, arrived" cable 0/softib1:1 cut-out
    "${fabric[@]}" fault_gives "$failed, lost" route 0/softib1:1 0 cut
    "${fabric[@]}" fault_gives "$failed, lost" subnet 0/softib1:1 1
    "${fabric[@]}" fault_gives "$failed, lost" pkey 0/softib1:1 0 0x8001
    "${fabric[@]}" fault_gives "$failed, lost" break 0/softib1 rc 0
    "${fabric[@]}" fault_gives "$failed, lost" lose 0/softib0:1 requests
    "${fabric[@]}" lose_replies "$failed, arrived"
    "${fabric[@]}" fault_gives "$failed, arrived" request 0/softib0:1 delivered
    "${fabric[@]}" release_late_packet "$failed, lost" request 0/softib0:1 late
    "${fabric[@]}" hold_and_release "$failed, lost"
    "${fabric[@]}" fail_qp_by_number
    "${fabric[@]}" lose_datagrams
}

drop_one_event() {
    ibv_asyncwatch >seen &
    wait_until grep -qs 'async event FD' seen
    softib events 100 0
    softib port 0/softib0:1 down
    softib events 0 20
    softib port 0/softib0:1 up
    wait_until grep -q PORT_ACTIVE seen
    if grep PORT_ERR seen; then return 1; fi
}

events_are_dropped_and_delayed() {
    inside -- drop_one_event
}

stats_match() {
    softib stats >counters
    grep -qE "$1" counters
}

count_work() {
    start_probe
    probe 'success, arrived'
    stats_match '^work_requests=1 receives=1 completions=2 bytes=8 rnrs=0 retries=0 .* qps=2 .* registered_bytes=131072 '
    kill -KILL "$PROBE_PID"
    wait_until stats_match 'contexts=0 .* registered_bytes=0 '
}

# break_xrc OUTCOME ADAPTER KIND
break_xrc() {
    start_probe xrc
    probe 'success, arrived'
    stats_match ' srqs=1 qps=2 .* xrcds=1 xrc_handles=1 '
    softib break "$2" "$3" 0
    probe "$1"
    kill -KILL "$PROBE_PID"
    wait_until stats_match ' srqs=0 qps=0 .* xrcds=0 xrc_handles=0 '
}

commands_reach_xrc() {
    inside --adapters 2 -- break_xrc 'Work Request Flushed Error, lost' 0/softib0 xrc-send
    inside --adapters 2 -- break_xrc 'transport retry counter exceeded, lost' 0/softib1 xrc-recv
}

stats_count_and_forget_the_dead() {
    inside --adapters 2 -- count_work
}

meet_chaos() {
    start_probe
    wait_until stats_match 'faults=[0-9]{3}'
}

chaos_reports_its_faults() {
    inside --adapters 2 --chaos 42 --chaos-rate 1000 --chaos-faults port,cable -- meet_chaos 2>err
    grep -xE 'softib: faults=[0-9]{3,} seed=42' err
}

every_profile_runs() {
    local profile
    [ "$(softib profiles | wc -l)" -ge 11 ]
    [ "$(softib drivers | wc -l)" -ge 5 ]
    for profile in $(softib profiles && softib drivers); do
        softib run --profile "$profile" -- ibv_devinfo -d softib0 >out
        grep PORT_ACTIVE out
    done
    for profile in $(softib profiles); do
        softib run --profile "$profile" --provider mlx5 -- ibv_devinfo -d mlx5_0 >out
        grep PORT_ACTIVE out
    done
}

drivers_meet_the_provider() {
    refuses 'not a ConnectX' run --profile irdma --provider mlx5 -- true
    softib run --profile unlike --provider mlx5 -- ibv_devinfo -v >out
    [ "$(grep -o '[0-9]*X ' out | tr -d '\n')" = '1X 4X ' ]
}

list_connectx_devices() {
    ibv_devices | awk 'NR > 2 {printf "%s ", $1}'
}

change_a_connectx() {
    [ "$(list_connectx_devices)" = 'mlx5_0 mlx5_1 mlx5_2 ' ]
    SOFTIB_HOST=1 ibv_devices | grep 'mlx5_0.*02f1b00000000400'
    softib adapter 0/mlx5_1 lose
    [ "$(list_connectx_devices)" = 'mlx5_0 mlx5_2 ' ]
    [ "$(SOFTIB_HOST=1 list_connectx_devices)" = 'mlx5_0 mlx5_1 mlx5_2 ' ]
    softib adapter 0/softib1 restore
    softib pkey 0/mlx5_1:1 3 0x8005
    [ "$(cat /sys/class/infiniband/mlx5_1/ports/1/pkeys/3)" = 0x8005 ]
    refuses 'adapters mlx5_0 to mlx5_2' port 0/mlx5_3:1 down
}

connectx_follows_the_commands() {
    inside --provider mlx5 --hosts 2 --adapters 3 -- change_a_connectx
    ends_with 1 softib run --provider mlx5 --profile unopenable -- ibv_devinfo -d mlx5_locked
    refuses 'softib|mlx5' run --provider mlx4 -- true
    refuses 'no|yes' run --promise-order maybe -- true
    refuses 'cannot promise order' run --profile unordered --promise-order yes -- true
}

serve_call "$@"
PATH=$(dirname "$(realpath "$1")"):$PATH
export SOFTIB_LIBRARY=$2 SOFTIB_PROBE=$3
run_cases exit_status_is_the_commands signals_are_passed_on nothing_is_left_behind \
    command_dies_with_the_supervisor runs_do_not_see_each_other installed_copy_needs_no_privilege \
    other_users_are_turned_away bad_options_are_explained bad_faults_are_explained \
    host_follows_the_rank commands_change_the_port commands_break_a_connection commands_reach_xrc \
    events_are_dropped_and_delayed stats_count_and_forget_the_dead chaos_reports_its_faults \
    every_profile_runs drivers_meet_the_provider connectx_follows_the_commands \
    open_mpi_sees_separate_hosts separate_hosts_need_no_privilege \
    refused_namespaces_leave_one_host remote_shell_reaches_each_host
