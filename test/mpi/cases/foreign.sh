# shellcheck shell=bash
# A component that was built for another Open MPI either works, or is refused in our own words.
# $BTL_VERBS_OTHER_BUILDS lists the folders of such builds; `scripts/test other-hosts` sets it.
declare programs

for other in ${BTL_VERBS_OTHER_BUILDS-}; do
    test_case "foreign-${other##*/}" --slow -- works_or_is_refused "$other"
done

is_refused() {
    grep -qE '^btl.verbs(-mpirun)?: .*(built for Open MPI|cannot load the component)' err
}

expect_no_blame() {
    ! grep -E 'Process received signal|exited on signal|^btl_verbs on ' out err ||
        fail "a rank crashed, or the component ran and failed"
}

# Within a series, the lean PML runs, or the wrapper says once why the job gets ob1.
lean_works_or_gives_way() {
    any_job 2 --mca pml lean --mca pml_lean_stats 1 "$@"
    expect_carried
    if grep -q '^pml_lean stats: ' err; then
        figure "the lean PML works too"
    else
        expect "the number of messages" "$(grep -c 'pml_lean.*runs under ob1' err)" -eq 1
        figure "$(grep -m 1 pml_lean err | cut -c -150)"
    fi
}

# shellcheck disable=SC2034
works_or_is_refused() {
    local mpirun=$1/scripts/btl-verbs-mpirun status=0
    local check=("$programs/mpi-check" sizes=300000 flood=2000 datatypes windows=100000 atomics=10)
    launch 2 "${check[@]}" || status=$?
    expect_no_blame
    if ! is_refused; then
        expect "the exit status" "$status" -eq 0
        expect_carried
        expect_used puts gets atomics
        figure works
        lean_works_or_gives_way "${check[@]}"
        return
    fi
    figure "$(grep -m 1 '^btl.verbs' err | cut -c -150)"

    # Without the wrapper, nothing stands between Open MPI and the file.
    local -x OMPI_MCA_mca_base_component_path=$1/btl/mca:SYSTEM_DEFAULT OMPI_MCA_btl=^openib,uct,ofi
    mpirun=mpirun launch 1 --mca pml ob1 "$programs/site" variable btl_self_latency || is_refused ||
        fail "the job ended without a word of ours"
    expect_no_blame
    ! grep '^btl_verbs stats: ' err || fail "the component ran"
}
