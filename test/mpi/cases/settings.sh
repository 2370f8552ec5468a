# shellcheck shell=bash
# A site's settings hold, wherever and however it has written them; and `required` means it.
declare build programs mpirun each_rank

test_case site-wrapper-lists --both-series --bare -- wrapper_merges_lists
test_case site-wrapper-options --slow --bare -- wrapper_reads_options
test_case site-openib-in-the-list --slow -- openib_in_the_list
test_case site-file-path --slow -- path_in_a_file
test_case site-tune-file --both-series --adapters 2 -- tune_file
test_case site-override-file --slow --adapters 2 -- override_file
test_case site-pingpong-files --bare -- pingpong_reads_the_files
test_case site-file-as-typed --slow --adapters 2 -- file_as_typed
test_case site-typing-mistake --slow -- typing_mistakes
test_case site-types --slow -- shows_types
test_case site-preconnect --both-series -- absent_targets
test_case site-preconnect-rails --slow --adapters 2 -- absent_targets --mca btl_verbs_atomics hardware
test_case site-windows-without-adapter --slow --bare -- windows_without_adapter
test_case site-required-list --bare -- required_and_left_out
test_case site-required-path --slow -- required_and_not_found
test_case site-default-by-file --slow -- default_by_file
test_case site-default-by-folder --slow -- default_by_folder
test_case site-installed --slow -- installed_loads_the_hosts_libraries
# These need Debian's other components, or its `modulecmd`.
test_case rival-pml-required --slow --one-host -- required_under_ucx
test_case rival-osc --slow --one-host -- windows_beside_ucx
if ! is_openmpi5; then
    test_case rival-btl-windows --slow -- windows_beside_openib
    test_case rival-btl-required --slow -- required_beneath_openib
    test_case default-by-module --slow -- default_by_module
fi

# site_file LINE...: the site's parameter file, in a folder that stands for Open MPI's own.
site_file() {
    export OPAL_SYSCONFDIR=$PWD/etc HOME=$PWD
    mkdir -p etc .openmpi
    # The last two keep an Open MPI with CUDA quiet where there is no GPU.
    printf '%s\n' "$@" 'mca_base_component_show_load_errors = 0' 'opal_cuda_support = 0' \
        >etc/openmpi-mca-params.conf
}

component_folder() {
    realpath "$build/btl/mca"
}

# expect_merged 'LINE OF THE FILE' NAME VALUE
expect_merged() {
    site_file "$1"
    expect "$2 after '$1'" "$("$mpirun" --print-env | sed -n "s/^export OMPI_MCA_$2='\(.*\)'/\1/p")" = "$3"
}

wrapper_merges_lists() {
    expect_merged 'btl = ^tcp' btl self,vader,verbs
    expect_merged 'btl = ^sm, openib  # no shared memory' btl self,verbs,tcp
    expect_merged 'btl = openib,self,vader' btl self,vader,verbs
    expect_merged 'btl = self,ofi,tcp' btl self,tcp,verbs
    expect_merged 'pml = ucx' pml ob1
    expect_merged 'osc = ^sm,pt2pt' osc ^ucx,sm
    expect_merged 'osc = ucx' osc ^ucx
    OMPI_MCA_btl=^openib expect_merged 'btl = ^tcp' btl ^openib
}

wrapper_reads_options() {
    site_file 'btl = ^tcp'
    expect "a file's btl" "$(rank_sees btl)" = self,vader,verbs
    expect "an option's btl" "$(rank_sees btl --mca btl self,tcp)" = self,tcp
    expect "the btl of -x" "$(rank_sees btl -x OMPI_MCA_btl=openib,self)" = self,verbs
    any_job 1 echo --mca btl openib --tune fast
    expect "the program's own arguments" "$(<out)" = '--mca btl openib --tune fast'

    echo '--mca btl self,tcp' >tune
    expect "the btl of --tune" "$(rank_sees btl --tune tune)" = self,tcp
    echo "--mca mca_base_component_path $PWD:SYSTEM_DEFAULT" >tune
    expect "the path of --tune" "$(rank_sees mca_base_component_path --tune tune)" \
        = "$(component_folder):$PWD:SYSTEM_DEFAULT"
}

openib_in_the_list() {
    OMPI_MCA_btl=openib,self,tcp brief_job
    brief_job --mca btl openib,self,tcp
}

# Open MPI finds a component in the file's folder only if the wrapper has kept that folder.
path_in_a_file() {
    mkdir theirs
    site_file "mca_base_component_path = $PWD/theirs:SYSTEM_DEFAULT"
    expect "the path" "$(rank_sees mca_base_component_path)" \
        = "$(component_folder):$PWD/theirs:SYSTEM_DEFAULT"
    brief_job
}

tune_file() {
    printf '%s\n' '--mca btl self,openib' '--mca btl_openib_if_include softib1' >tune
    brief_job --tune "$PWD/tune"
    expect_only_rail softib1:1
}

override_file() {
    site_file 'btl_openib_if_include = softib0'
    printf '%s\n' 'btl_openib_if_include = softib1' 'pml = ob1' >etc/openmpi-mca-params-override.conf
    brief_job --mca mca_base_suppress_override_warning 1
    expect_only_rail softib1:1
}

# expect_listed PORT [PINGPONG OPTION]...
expect_listed() {
    softib run --adapters 3 -- "$build/btl/pingpong/btl-verbs-pingpong" --list "${@:2}" >out 2>err
    expect "the ports that the pingpong would use" "$(sed -n 's/: used$//p' out | xargs)" = "$1"
}

pingpong_reads_the_files() {
    unset OMPI_MCA_btl_verbs_stats
    site_file 'btl_verbs_if_include = softib2' '/* once:' 'btl_verbs_if_exclude = softib0 */' \
        'btl_verbs_if_include=softib1 # the last line wins' '// btl_verbs_if_include = softib2'
    expect_listed softib1:1
    expect_quiet
    printf 'btl_verbs_if_include = softib0\r\n' >.openmpi/mca-params.conf
    expect_listed softib0:1
    echo '-x A=1 --mca btl_verbs_if_include "softib1, softib2" --mca pml ob1' >tune
    OMPI_MCA_mca_base_envar_file_prefix=tune expect_listed 'softib1:1 softib2:1'
    export OMPI_MCA_btl_verbs_if_include=softib2
    expect_listed softib2:1
    echo 'btl_verbs_if_include = softib1' >etc/openmpi-mca-params-override.conf
    expect_listed softib1:1
    expect_listed softib0:1 --device softib0

    site_file 'btl_verbs_pkey: 1' 'btl_verbs_if_exlude = softib0' 'btl_verbs_eager_limit = 4096'
    expect_listed softib1:1
    expect "the complaints" "$(tr -s '\n ' ' ' <err | grep -oE 'line [0-9]|nearest is \w+' | xargs)" \
        = 'line 1 nearest is btl_verbs_if_exclude'
}

file_as_typed() {
    site_file 'btl_openib_if_include = "softib1"   # the fast one' 'btl_openib_eager_limit = 64k # more' \
        'btl_verbs_rings = Off // for now' $'btl_openib_ib_max_inline_data = 0\r'
    checks 2 flood=2000
    expect_only_rail softib1:1
    expect_total ring_sends -eq 0
    expect_total inline -eq 0

    site_file 'btl_openib_ib_pkey_val = 0x8123'
    fallback_job
    expect_declined 'not in the partition'
}

typing_mistakes() {
    fallback_job --mca btl_verbs_if_exlude softib0 --mca btl_verbs_max_send_size 8192
    expect_carried
    expect_one_message 'btl_verbs_if_exlude is ignored.* nearest is btl_verbs_if_exclude\.'
    site_file 'BTL_OPENIB_PKEY = 0x8123' 'btl_openib_warn_default_gid_prefix = 0'
    fallback_job
    expect_one_message 'BTL_OPENIB_PKEY is ignored.* nearest is btl_openib_pkey\.'
    site_file $'# from an old Mac\rbtl_verbs_rings = off\r'
    fallback_job
    expect_one_message 'mca-params.conf is ignored: .*carriage return'
}

shows_types() {
    export OMPI_MCA_btl_verbs_rings=' No' OMPI_MCA_btl_verbs_timeout=010 OMPI_MCA_btl_verbs_apm=OFF
    any_job 1 "$programs/site" variable btl_verbs_{rings,timeout,apm}
    expect_quiet
    expect "what MPI_T shows" "$(xargs <out)" = \
        'btl_verbs_rings=2 0:auto 1:on 2:off btl_verbs_timeout=10 btl_verbs_apm=0 0:false 1:true'

    local wanted
    eval "$("$mpirun" --print-env)"
    ompi_info --param btl verbs --level 9 --parsable >out
    for wanted in rings:value:off connect:enumerator:value:2:rdmacm timeout:type:unsigned_int; do
        grep -qx "mca:btl:verbs:param:btl_verbs_$wanted" out || fail "ompi_info lacks $wanted"
    done
}

# absent_targets [MPIRUN OPTION]...
absent_targets() {
    job 6 --mca mpi_preconnect_mpi 1 "$@" "$programs/site" absent-targets
    expect_used atomics gets
}

# Debian's own file leaves Open MPI 4.1 with nothing for windows over TCP.
windows_without_adapter() {
    site_file 'osc = ^ucx,pt2pt'
    use_fabric
    any_job 2 "$each_rank" if_exclude=softib0 apm=1 "$programs/mpi-check" windows=1000
    expect "the number of ranks that connected" "$(counters connections | grep -cvx 0)" -eq 0
}

required_and_left_out() {
    site_file 'btl_verbs_required = On'
    OMPI_MCA_btl=self,tcp wrapper_refuses "btl_verbs_required is set, but btl is 'self,tcp'"
    OMPI_MCA_btl=^verbs wrapper_refuses "btl_verbs_required is set, but btl is '\^verbs'"
    echo 'btl = self,tcp' >etc/openmpi-mca-params-override.conf
    wrapper_refuses "btl_verbs_required is set, but btl is 'self,tcp'"
}

# As where the hosts do not see the folder that the login node sees.
required_and_not_found() {
    local elsewhere=(env OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT "$programs/mpi-check")
    export OMPI_MCA_btl=^openib,uct,ofi
    any_job 2 "${elsewhere[@]}" collectives=100
    export OMPI_MCA_btl_verbs_required=1
    # The message is Open MPI's, and 5.0's mpirun can lose that of a rank that has already gone.
    ! is_openmpi5 || export OMPI_MCA_opal_abort_delay=1
    failing_job 2 "${elsewhere[@]}" collectives=100
    grep -qE 'Component: +verbs' err || fail "the cause is not named"

    site_file
    echo 'mca_base_component_path = SYSTEM_DEFAULT' >etc/openmpi-mca-params-override.conf
    failing_job 2 "$programs/mpi-check" collectives=100
    grep -qE 'Component: +verbs' err || fail "the cause is not named"
}

prefer_ucx() {
    export UCX_TLS=posix,self OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any
    export OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any
}

# expect_ended_over WHAT COMPONENT
expect_ended_over() {
    grep -q "^btl_verbs on .*btl_verbs_required is set, but $1 would go over $2\." err ||
        fail "the cause is not named"
}

required_under_ucx() {
    prefer_ucx
    failing_job 2 --mca pml ucx --mca btl_verbs_required 1 "$programs/mpi-check" collectives=100
    expect_ended_over messages pml/ucx
}

windows_beside_ucx() {
    prefer_ucx
    export OMPI_MCA_osc=rdma,ucx OMPI_MCA_btl_verbs_required=1
    checks 2 windows=1000
    expect_used puts gets

    export OMPI_MCA_osc_ucx_priority=200
    checks 2 collectives=100
    failing_job 2 "$programs/mpi-check" windows=1000
    expect_ended_over 'a window' osc/ucx
}

with_openib() {
    export OMPI_MCA_btl=^tcp,uct,ofi OMPI_MCA_btl_openib_allow_ib=1
    export OMPI_MCA_btl_openib_warn_{no_device_params_found,default_gid_prefix}=0
}

windows_beside_openib() {
    with_openib
    OMPI_MCA_btl_openib_latency=1 one_sided hardware 2 atomics=10 windows=1000
}

required_beneath_openib() {
    with_openib
    eval "$("$mpirun" --print-env)"
    mpirun=mpirun failing_job 2 --mca btl_verbs_required 1 --mca btl_verbs_exclusivity 1000 \
        "$programs/mpi-check" collectives=100
    expect_ended_over messages btl/openib
}

# The ways of docs/install.md.
site_default() {
    local mpirun=mpirun plugins path_line=${1-= SYSTEM_DEFAULT}
    site_file 'pml = ob1' 'btl = self,vader,verbs,tcp' 'osc = ^ucx' "$@"
    plugins=$("$build/scripts/btl-verbs-mpirun" --print-env | sed -n "s/^export PMIX_[^']*'\(.*\)'/\1/p")
    # Debian gives PMIx a component path, which mpirun then forces on Open MPI.
    if grep -qs '^mca_base_component_path' "${plugins:-none}/../../share/pmix-mca-params.conf"; then
        failing_job 2 "$programs/mpi-check" collectives=100
        export PMIX_MCA_mca_base_component_path=$plugins
        export OMPI_MCA_mca_base_component_path=${path_line#*= }
    fi
    one_sided hardware 2 collectives=100 windows=1000
}

default_by_file() {
    site_default "mca_base_component_path = $(component_folder):SYSTEM_DEFAULT:USER_DEFAULT"
}

default_by_folder() {
    local theirs
    theirs=$(ompi_info --path pkglibdir --parsable | cut -d: -f3)
    cp -rs "$theirs" components
    # A bundled PMIx follows OPAL_PKGLIBDIR too.
    [ ! -d "$theirs/../pmix" ] || cp -s "$theirs"/../pmix/*.so components
    ln -s "$(component_folder)/mca_btl_verbs.so" components
    # Components may seek their libraries relative to their own folder.
    LD_LIBRARY_PATH=$theirs/.. OPAL_PKGLIBDIR=$PWD/components site_default
}

# Sets `staged` and, within it, `prefix`.
stage_installation() {
    staged=$PWD/staged
    meson install -C "$build" --no-rebuild --destdir "$staged" >install.log
    prefix=$(dirname "$(find "$staged" -name bin)")
}

# loaded_by FILE LIBRARY
loaded_by() {
    ldd "$1" | awk -v name="^$2[-.]" '$1 ~ name {print $3}' | xargs -r realpath
}

installed_loads_the_hosts_libraries() {
    local prefix staged library theirs component
    stage_installation
    component=$(find "$prefix" -name mca_btl_verbs.so)
    for library in libopen-pal libhwloc libevent_core libpmix; do
        theirs=$(loaded_by "$programs/mpi-check" $library)
        [ -z "$theirs" ] || expect "our $library" "$(loaded_by "$component" $library)" = "$theirs"
    done
    mpirun=$prefix/bin/btl-verbs-mpirun programs=$prefix/libexec/btl-verbs checks 2 collectives=100
    "$prefix/bin/btl-verbs-pingpong" --list >list
    grep -q softib0 list
}

default_by_module() {
    local prefix staged
    stage_installation
    sed -i "s|{${prefix#"$staged"}/|{$prefix/|g" "$prefix"/share/modulefiles/btl-verbs/*
    site_file 'btl = ^tcp'
    export MODULEPATH=$prefix/share/modulefiles
    eval "$(modulecmd bash load btl-verbs)"
    expect "the module's btl" "$OMPI_MCA_btl" = self,vader,verbs
    expect "the command on PATH" "$(command -v btl-verbs-pingpong)" = "$prefix/bin/btl-verbs-pingpong"
    mpirun=mpirun checks 2 collectives=100
    eval "$(modulecmd bash unload btl-verbs)"
    expect "the variables left" "$(env | grep -cE '^OMPI_MCA_(btl|pml|osc|mca_base_component_path)=')" = 0
}
