# shellcheck shell=bash
# btl-verbs-mpirun, from the build tree and installed.
declare top build programs mpirun

test_case wrapper-settings --both-series --bare -- wrapper_settings
test_case wrapper-print-env --both-series -- wrapper_print_env
test_case wrapper-user-wins --both-series --one-host -- wrapper_user_wins
test_case wrapper-no-pmix-warnings --both-series -- no_pmix_warnings
test_case wrapper-missing-component --bare -- wrapper_misses_component
test_case wrong-series-wrapper --both-series --bare -- wrapper_refuses_other_series
test_case wrong-series-component --both-series -- component_declines_other_host
test_case wrapper-unloadable-component --slow --bare -- wrapper_explains_load_error
test_case ompi-info --both-series --bare -- described_by_ompi_info
test_case installed --slow --bare -- works_without_the_checkout
allow_seconds 900 installed

# rank_sees VARIABLE [MPIRUN OPTION]...
rank_sees() {
    any_job 1 "${@:2}" printenv "OMPI_MCA_$1"
    cat out
}

wrapper_settings() {
    local ours
    ours=$(rank_sees mca_base_component_path)
    ours=${ours%:SYSTEM_DEFAULT:USER_DEFAULT}
    [ -f "$ours/mca_btl_verbs.so" ] || fail "the component is not in '$ours'"
    expect btl "$(rank_sees btl)" = self,vader,verbs,tcp
    expect "a variable's pml" "$(OMPI_MCA_pml=^cm rank_sees pml)" = ^cm

    mkdir "user's"
    local theirs="$PWD/user's:SYSTEM_DEFAULT"
    expect "an option's path" \
        "$(rank_sees mca_base_component_path --mca mca_base_component_path "$theirs")" \
        = "$ours:$theirs"
    export OMPI_MCA_mca_base_component_path=$theirs
    eval "$("$mpirun" --print-env)"
    expect "a variable's path" "$(rank_sees mca_base_component_path)" = "$ours:$theirs"

    "$mpirun" --help >help
    grep -q -- --print-env help
    ! "$mpirun" --print-env app || fail "--print-env took an argument"
}

wrapper_print_env() {
    eval "$("$mpirun" --print-env)"
    mpirun=mpirun checks 2 collectives
}

wrapper_user_wins() {
    unset OMPI_MCA_btl
    job 2 --mca btl self,verbs "$programs/mpi-check" collectives
    any_job 2 --mca btl self,vader "$programs/mpi-check" collectives
    [ ! -s err ] || fail "the component ran, though the user left it out"
}

# 5.0's launcher hands the path to PMIx, however it was given. `job` allows nothing on stderr.
no_pmix_warnings() {
    local check=("$programs/mpi-check" collectives=100)
    job 2 "${check[@]}"
    job 2 --mca mca_base_component_path "$PWD:SYSTEM_DEFAULT" "${check[@]}"
    OMPI_MCA_mca_base_component_path=$PWD:SYSTEM_DEFAULT job 2 "${check[@]}"
}

# wrapper_refuses REGEX
wrapper_refuses() {
    local status=0
    launch 1 touch started || status=$?
    expect "the exit status" "$status" -eq 2
    [ ! -e started ] || fail "the job was started"
    grep -qE "^btl-verbs-mpirun: $1" err || fail "the message lacks '$1'"
}

wrapper_misses_component() {
    mkdir bin
    cp "$mpirun" bin
    mpirun=bin/btl-verbs-mpirun wrapper_refuses '.*/mca_btl_verbs.so is missing'
}

wrapper_explains_load_error() {
    mkdir -p scripts btl/mca
    cp "$mpirun" scripts
    echo 'not a library' >btl/mca/mca_btl_verbs.so
    mpirun=scripts/btl-verbs-mpirun failing_job 2 "$programs/mpi-check" collectives=100
    grep -q '^btl-verbs-mpirun: Open MPI cannot load the component.*too short' err ||
        fail "the cause is not named"
}

built_for() {
    cut -d. -f1,2 "$build/test/mpi/openmpi-version"
}

wrapper_refuses_other_series() {
    local banner='mpirun (Open MPI) 4.0.7'
    ! is_openmpi5 || banner='mpirun (OpenRTE) 4.1.4'
    printf '#!/bin/sh\necho "%s"\n' "$banner" >mpirun
    chmod +x mpirun
    PATH=$PWD:$PATH wrapper_refuses ".*built for Open MPI $(built_for), but $PWD/mpirun is ${banner##* }"
}

# foreign.sh loads real builds for other hosts.
component_declines_other_host() {
    local disguised=(env "LD_PRELOAD=$LD_PRELOAD:$programs/other-host.so" "$programs/mpi-check")
    local message
    message="^btl_verbs: .*built for Open MPI $(built_for).*declines to run in Open MPI"
    any_job 4 -x OTHER_HOST=sizes "${disguised[@]}" collectives=100
    expect "the number of messages" \
        "$(grep -c "$message.*opal_convertor_t has .*Build it again" err)" -eq "$(count_hosts)"
    ! grep '^btl_verbs stats: ' err || fail "the component ran"

    failing_job 2 -x OTHER_HOST=sizes --mca btl_verbs_required 1 "${disguised[@]}" collectives=100
    grep -q '^btl_verbs: btl_verbs_required is set' err || fail "the cause is not named"
    failing_job 2 -x OTHER_HOST=series "${disguised[@]}" collectives=100
    grep -q "$message $(($(built_for | cut -d. -f1) + 1))" err || fail "the cause is not named"
}

described_by_ompi_info() {
    local name
    eval "$("$mpirun" --print-env)"
    ompi_info --param btl verbs --level 9 --parsable >out
    for name in if_include if_exclude stats transport connect rings apm atomics required \
        no_port_timeout peer_timeout pkey service_level traffic_class ipaddr_include gid_index \
        timeout eager_limit max_send_size; do
        grep -q "^mca:btl:verbs:param:btl_verbs_$name:help:." out || fail "$name is not described"
    done
    expect "the exported symbols" "$(nm -D --defined-only --format=just-symbols \
        "${OMPI_MCA_mca_base_component_path%%:*}/mca_btl_verbs.so" | xargs)" = mca_btl_verbs_component
}

# This is also the build without libmlx5.
works_without_the_checkout() {
    mkdir checkout
    tar -C "$top" --anchored --exclude='./build*' --exclude=./.git -c . | tar -C checkout -x
    meson setup checkout/build checkout --prefix "$PWD/prefix" --buildtype plain -Dtests=disabled \
        -Dmlx5=disabled -Dwerror=true
    meson install -C checkout/build
    rm -rf checkout

    PATH=$PWD/prefix/bin:/usr/bin:/bin
    (use_fabric && mpirun=btl-verbs-mpirun checks 2 sizes)
    (use_fabric --provider mlx5 && mpirun=btl-verbs-mpirun checks 2 sizes && expect_posted_by verbs)
    softib run -- btl-verbs-pingpong --list >list
    grep -q softib0 list
    report_ends_with 0 softib run --hosts 2 -- btl-verbs-report localhost localhost -p "$(spare_port)"
    expect_steps 'conformance on localhost +skipped: the suite is missing' 'benchmark +passed' \
        "Configured with: .*--prefix"
}
