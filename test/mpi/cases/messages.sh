# shellcheck shell=bash
# The component is silent when it is not wanted, and speaks once when it is set up wrongly.
declare programs lock_limit

test_case silent-without-device --both-series --bare -- silent_without_device
test_case silent-when-not-chosen --both-series --one-host -- silent_when_not_chosen
test_case silent-under-another-pml --both-series --one-host -- silent_under_another_pml
test_case verbose-choices --adapters 3 --profile roce -- verbose_explains_choices
test_case error-unknown-device --both-series -- refuses 'mlx9_9;if_include;softib0' if_include=mlx9_9
test_case error-unknown-port -- refuses 'softib0:7;if_include' if_include=softib0:7
test_case error-malformed-list -- refuses 'softib0:x;if_include' if_include=softib0:x
test_case error-include-and-exclude --adapters 2 -- \
    refuses 'if_include;if_exclude' if_include=softib0 if_exclude=softib1
test_case error-port-down --ports 2 -- refuses_port_that_is_down
test_case error-malformed-values --both-series -- refuses_malformed_values
test_case error-tiny-lock-limit -- refuses_tiny_lock_limit
test_case error-one-tiny-lock-limit --both-series -- one_rank_has_tiny_lock_limit
test_case error-required-without-device --both-series --bare -- required_without_device
test_case error-required --both-series -- required_ends_the_job

# A job that can fall back to TCP. Each host has two ranks, of which only one may speak.
fallback_job() {
    [ "${OMPI_MCA_btl-}" != self,verbs ] || local -x OMPI_MCA_btl=self,verbs,tcp
    any_job "${fallback_ranks:-4}" "$@" "$programs/mpi-check" collectives=100
}

# With the wrapper's own choice of transports, and no fabric preloaded.
silent_without_device() {
    unset OMPI_MCA_btl_verbs_stats OMPI_MCA_pml_lean_stats
    any_job 2 "$programs/mpi-check" collectives
    [ ! -s err ] || fail "the job printed on standard error"
}

silent_when_not_chosen() {
    unset OMPI_MCA_btl_verbs_stats OMPI_MCA_pml_lean_stats
    OMPI_MCA_btl=self,vader OMPI_MCA_btl_verbs_if_include=mlx9_9 \
        any_job 2 "$programs/mpi-check" collectives
    [ ! -s err ] || fail "with the component left out, the job printed on standard error"
    OMPI_MCA_btl=self,vader,verbs any_job 2 "$programs/mpi-check" collectives
    [ ! -s err ] || fail "over shared memory, the job printed on standard error"
}

# Open MPI starts the component before it knows that UCX has won.
silent_under_another_pml() {
    export OMPI_MCA_pml=^cm OMPI_MCA_pml_ucx_priority=99 UCX_TLS=posix,self
    export OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any
    any_job 2 "$programs/mpi-check" collectives=100
    expect_quiet
    expect_total connections -eq 0
    expect_total pinned_peak -le $((2 * 64 * 1024))
    OMPI_MCA_btl_verbs_if_include=mlx9_9 any_job 2 "$programs/mpi-check" collectives=100
    [ ! -s err ] || fail "with a wrong setting, the job printed on standard error"
}

# expect_said COUNT REGEX
expect_said() {
    expect "the number of lines with '$2'" "$(count_messages "$2")" -eq "$1"
}

verbose_explains_choices() {
    local switch path='(softib0:1).*(softib0:1): RoCE v2 IPv4 from 10\.[0-9.]* to 10\.[0-9.]*'
    softib port 0/softib1:1 down
    softib port 1/softib1:1 down
    for switch in btl_verbs_verbose btl_base_verbose; do
        any_job 2 --mca "$switch" 1 --mca btl_verbs_if_exclude softib2 \
            "$programs/mpi-check" footprint=1
        expect_said 2 'softib0:1 is used'
        expect_said 2 'softib1:1 is not used: the port is down'
        expect_said 2 'softib2:1 is not used: named in if_exclude'
        expect_said 2 "connected rank .*$path"
        expect_said 2 'not chosen: .* RoCE v2 link-local from .*: its kind of address ranks lower'
    done
}

expect_declined() {
    local wanted
    IFS=';' read -ra wanted <<<"$1"
    expect_one_message "${wanted[@]}"
    expect "the number of ranks that connected" "$(counters connections | grep -cvx 0)" -eq 0
}

# refuses 'REGEX;...' NAME=VALUE...
refuses() {
    local settings=("${@:2}")
    fallback_job env "${settings[@]/#/OMPI_MCA_btl_verbs_}"
    expect_declined "$1"
    expect "the number of messages" "$(count_messages)" -eq "$(count_hosts)"
}

refuses_port_that_is_down() {
    softib port 0/softib0:2 down
    softib port 1/softib0:2 down
    refuses 'softib0:2;down' if_include=softib0:2
}

refuses_malformed_values() {
    refuses 'pkey;0xzz' pkey=0xzz
    refuses 'service_level;16' service_level=16
    refuses 'ipaddr_include;192.0.2.0/40' ipaddr_include=192.0.2.0/40
}

refuses_tiny_lock_limit() {
    fallback_job "$lock_limit" 64 64
    expect_declined 'memlock;64 ?KiB;ulimit -l|limits.conf|LimitMEMLOCK'
}

one_rank_has_tiny_lock_limit() {
    local fallback_ranks=2
    # shellcheck disable=SC2016
    fallback_job bash -c '((OMPI_COMM_WORLD_RANK)) || exec "$0" 64 64 "$@"; exec "$@"' "$lock_limit"
    expect_declined 'memlock;64 ?KiB'
}

# The wrapper's own transports would have let the job run, slowly.
required_without_device() {
    OMPI_MCA_btl_verbs_required=1 failing_job 2 "$programs/mpi-check" collectives
    grep -q '^btl_verbs on .*no RDMA device, or no provider library' err ||
        fail "the cause is not named"
}

required_ends_the_job() {
    export OMPI_MCA_btl_verbs_if_include=mlx9_9
    OMPI_MCA_btl=self,verbs failing_job 2 "$programs/mpi-check" collectives
    expect_one_message mlx9_9
    OMPI_MCA_btl_verbs_required=1 OMPI_MCA_btl=self,vader,verbs,tcp \
        failing_job 2 "$programs/mpi-check" collectives
    grep -q '^btl_verbs on .*mlx9_9' err || fail "the cause is not named"
}
