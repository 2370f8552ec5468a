#!/usr/bin/env bash
# Other people's programs on softib, unchanged.
#
#   clients.sh SOFTIB MPI-CHECK
# shellcheck disable=SC2317 # cases are called by name
set -uo pipefail
# shellcheck source=test/softib/tests/cases.sh
. "$(dirname "$(realpath "$0")")/cases.sh"

# tcp_port_in STATE-PATTERN PORT
tcp_port_in() {
    grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$2") [0-9A-F:]+ $1 " /proc/net/tcp /proc/net/tcp6
}

# counter NAME
counter() {
    softib stats | tr ' ' '\n' | sed -n "s/^$1=//p"
}

server_and_client() {
    local port=$((10000 + RANDOM % 8000)) server
    while tcp_port_in .. "$port"; do port=$((port + 1)); done
    SOFTIB_HOST=0 "$@" -p "$port" &
    server=$!
    wait_until tcp_port_in 0A "$port"
    SOFTIB_HOST=1 "$@" -p "$port" 127.0.0.1
    wait "$server"
    [ "$(counter work_requests)" -ge 1000 ]
    [ "$(counter misuses)" = 0 ]
}

pair() {
    inside --hosts 2 -- server_and_client "$@"
}

mlx5_pair() {
    inside --provider mlx5 --hosts 2 -- server_and_client "$@"
}

devinfo() {
    softib run --adapters 2 --ports 2 -- ibv_devinfo >out
    [ "$(grep -c PORT_ACTIVE out)" = 4 ]
    grep -q softib1 out
    softib run --profile roce -- ibv_devinfo -v >out
    grep -q '::ffff:10.0.0.1, RoCE v2' out
}

watch_a_flap() {
    ibv_asyncwatch >out &
    wait_until grep -qs 'async event FD' out
    softib port 0/softib0:1 down
    wait_until grep -q 'IBV_EVENT_PORT_ERR .* port 1' out
    softib port 0/softib0:1 up
    wait_until grep -q 'IBV_EVENT_PORT_ACTIVE .* port 1' out
}

asyncwatch() {
    inside -- watch_a_flap
}

# mpi_job RANKS OPTION... CHECK...
mpi_job() {
    # meson sets this, and Open MPI 4.1's mpirun then crashes when a rank prints a warning.
    unset MALLOC_PERTURB_
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        mpirun --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -np "$@"
    [ "$(counter bytes)" -gt 1000000 ]
    [ "$(counter misuses)" = 0 ]
}

# The peers' own pools outgrow the usual lock limit.
need_locked_memory() {
    local cap_ipc_lock=14 capabilities
    capabilities=$(awk '/^CapEff/ {print $2}' /proc/self/status)
    ((0x$capabilities >> cap_ipc_lock & 1)) || ulimit -l unlimited 2>/dev/null ||
        skip 'needs an unlimited ulimit -l'
}

# openib RANKS CHECK...
openib() {
    grep -q 'btl: openib' <(ompi_info) || skip 'this Open MPI has no openib'
    need_locked_memory
    inside --hosts "$1" -- mpi_job "$1" --mca pml ob1 --mca btl self,openib \
        --mca btl_openib_allow_ib 1 --mca btl_openib_use_eager_rdma 1 \
        --mca btl_openib_max_inline_data 220 "$MPI_CHECK" "${@:2}"
}

# ucx TRANSPORTS CHECK...
ucx() {
    grep -q 'pml: ucx' <(ompi_info) || skip 'this Open MPI has no UCX'
    need_locked_memory
    local provider=softib
    [[ $1 != *mlx5* ]] || provider=mlx5
    inside --provider "$provider" --hosts 2 -- mpi_job 2 -x UCX_IB_MLX5_DEVX=n \
        --mca pml ucx --mca btl self --mca pml_ucx_tls any \
        --mca pml_ucx_devices any -x "UCX_TLS=$1,self" "$MPI_CHECK" "${@:2}"
}

under_callgrind() {
    command -v valgrind || skip 'needs valgrind'
    pair valgrind --tool=callgrind ibv_rc_pingpong -c 2>&1 | tee out
    if grep -i 'warning\|unhandled' out; then return 1; fi
}

serve_call "$@"
PATH=$(dirname "$(realpath "$1")"):$PATH
export MPI_CHECK=$2
checks='sizes flood=3000 datatypes collectives remap fork'
run_cases devinfo asyncwatch \
    'pair ibv_'{rc,ud,srq}'_pingpong -c' 'pair ibv_rc_pingpong -c -e' \
    'pair ibv_xsrq_pingpong -n 1000'{,' -e'} 'pair ib_'{write_bw,read_lat}' -F -c XRC' \
    'pair ib_'{send,write,read}_{lat,bw}' -F' 'pair ib_atomic_lat -F' under_callgrind \
    'mlx5_pair ib_'{write_lat,send_bw}' -F' 'mlx5_pair ibv_'{rc,ud,srq}'_pingpong -c -e' \
    "ucx rc_mlx5,ud_mlx5 ${checks% fork}" \
    "openib 2 $checks" "ucx rc_verbs,ud_verbs $checks" "ucx ud_verbs $checks" \
    'openib 64 collectives=100'
