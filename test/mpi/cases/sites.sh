# shellcheck shell=bash
# Sites as they are: lock limits, ranks that differ, and settings written for openib.
declare programs

test_case lock-limit --both-series -- default_lock_limit sizes=$((32 << 20)) many-buffers remap
test_case lock-limit-freed --both-series -- default_lock_limit freed-buffers
test_case lock-limit-windows --both-series -- default_lock_limit windows=$((6 << 20))
test_case hooks-as-installed --both-series -- checks 2 trim half-released cached
test_case hooks-of-ucx --both-series -- checks 2 late-ucx trim remap cached
test_case hooks-lost --both-series -- lost_hooks
test_case differing-rails --adapters 2 -- \
    differing_ranks if_include=softib1 if_include=softib1,softib0 sizes windows atomics=20
test_case differing-adapters --adapters 2 -- \
    differing_ranks if_include=softib0 if_exclude=softib0 sizes flood=2000
test_case differing-tuning --both-series -- differing_ranks 'rings=on eager_limit=4096 max_send_size=8192' \
    'rings=off timeout=18 atomics=messages' sizes flood=2000 datatypes atomics=20
test_case openib-if-include --both-series --adapters 2 -- openib_if_include
test_case openib-job-script --both-series -- openib_job_script
test_case openib-receive-queues -- openib_receive_queues
test_case openib-allow-ib -- openib_allow_ib
test_case values-as-typed --both-series --adapters 2 -- values_as_typed

# Where Open MPI links UCX, its hook would lie under Open MPI's, and still be heard.
lost_hooks() {
    UCX_MEM_EVENTS=no checks 2 lost-hook remap
    expect_used gets
}

expect_only_rail() {
    expect "the rails in use" "$(grep -o 'bytes_[^=]*' err | sort -u | xargs)" = "bytes_$1"
}

# brief_job [MPIRUN OPTION]...
brief_job() {
    job 2 "$@" "$programs/mpi-check" collectives
}

openib_if_include() {
    brief_job --mca btl_openib_if_include softib1
    expect_only_rail softib1:1
    OMPI_MCA_btl_openib_if_exclude=softib1:1 brief_job
    expect_only_rail softib0:1

    mkdir .openmpi
    echo 'btl_openib_if_include = softib1:1' >.openmpi/mca-params.conf
    HOME=$PWD brief_job
    expect_only_rail softib1:1
    HOME=$PWD brief_job --mca btl_verbs_if_include softib0
    expect_only_rail softib0:1
}

openib_job_script() {
    local setting
    for setting in allow_ib=true warn_no_device_params_found=0 warn_default_gid_prefix=0 \
        cpc_include=udcm ib_timeout=20 ib_min_rnr_timer=25 want_fork_support=1 pkey=0xffff \
        ib_service_level=1 use_eager_rdma=0 max_inline_data=0 warn_nonexistent_if=0; do
        export "OMPI_MCA_btl_openib_$setting"
    done
    checks 2 flood=2000
    expect_total ring_sends -eq 0
    expect_total inline -eq 0

    OMPI_MCA_btl_openib_want_cuda_gdr=true any_job 2 "$programs/mpi-check" collectives
    expect_carried
    expect_one_message want_cuda_gdr
}

openib_receive_queues() {
    local queues
    for queues in P,65536,256,192,128 X,4096,1024:X,12288,512:X,65536,512 \
        P,65536,256,192,128:S,128,256,192,128:S,2048,1024,1008,64:S,65536,1024,1008,64; do
        any_job 2 --mca btl_openib_receive_queues "$queues" "$programs/mpi-check" collectives
        expect_carried
        expect "the number of notices" "$(count_messages)" -le 1
    done
    fallback_job --mca btl_openib_receive_queues Q,12,many
    expect_one_message receive_queues Q,12,many
}

openib_allow_ib() {
    fallback_job --mca btl_openib_allow_ib 0
    expect "the number of ranks that connected" "$(counters connections | grep -cvx 0)" -eq 0
}

values_as_typed() {
    OMPI_MCA_btl_verbs_if_include=' softib1:1 ,' OMPI_MCA_btl_verbs_rings=OFF \
        OMPI_MCA_btl_verbs_pkey=0XFFFF OMPI_MCA_btl_verbs_stats=true checks 2 flood=2000
    expect_only_rail softib1:1
    expect_total ring_sends -eq 0
}
