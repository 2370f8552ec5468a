# shellcheck shell=bash
# The registration cache is never stale, freeing memory is harmless, and GPU buffers are copied.
declare build lock_limit

memory_programs=$build/test/mpi/memory

test_case cache-never-stale --both-series -- memory_job stale
# UCX 1.13 loses the address that mremap is to move pages onto.
test_case cache-under-ucx -- memory_job stale --load libucs.so.0 ^remapped-onto
test_case cache-settings --both-series -- cache_settings
test_case cache-lifetime --both-series -- \
    memory_job lifetime head-released freed-before-window reused first-sight unpinned
test_case cache-evicts-among-threads --both-series -- cache_evicts_among_threads
soak_case 180 cache-scale -- cache_scale
if is_openmpi5; then
    # Debian's Open MPI 5 links UCX, so these are the only hooks left.
    test_case cache-on-ucx-alone --both-series -- cache_on_ucx_alone
    test_case gpu-buffers --both-series -- gpu_buffers
    test_case gpu-buffers-by-put --ob1 --both-series -- gpu_buffers_by_put
    test_case gpu-copy-fails --ob1 --both-series -- gpu_copy_fails
    test_case gpu-dead-sender --ob1 --both-series -- gpu_dead_sender
fi

# memory_job PROGRAM ARGUMENT...: on two ranks, and all that is large goes by RDMA.
memory_job() {
    job 2 "$memory_programs/$1" "${@:2}"
    expect_used '(puts|gets)'
    expect_total copied -eq 0
}

cache_settings() {
    OMPI_MCA_mpi_leave_pinned=0 memory_job stale --uncached unmapped remapped-onto
    OMPI_MCA_mpi_leave_pinned=0 OMPI_MCA_mpi_leave_pinned_pipeline=1 memory_job lifetime reused
    OMPI_MCA_rcache=^grdma memory_job lifetime reused

    export OMPI_MCA_memory=^patcher UCX_MEM_EVENTS=no
    memory_job stale --uncached unmapped
    OMPI_MCA_mpi_leave_pinned=1 any_job 2 "$memory_programs/stale" --uncached unmapped
    expect_carried
    expect_one_message 'mpi_leave_pinned is set' 'not cached'
}

cache_on_ucx_alone() {
    OMPI_MCA_memory=^patcher memory_job stale --load libucs.so.0
}

cache_evicts_among_threads() {
    any_job 2 "$lock_limit" 8192 8192 "$memory_programs/lifetime" evicted
    expect_carried
    expect_total repairs -eq 0
    expect "pinned_peak" "$(counters pinned_peak | sort -n | tail -n 1)" -le $((8 << 20))
}

cache_scale() {
    local line
    OMPI_MCA_btl_verbs_eager_limit=2048 memory_job scale 5000 50000
    while read -r line; do figure "$line"; done <out
}

use_fake_accelerator() {
    export OMPI_MCA_mca_base_component_path=$memory_programs:SYSTEM_DEFAULT
}

gpu_buffers() {
    use_fake_accelerator
    memory_job device messages many-in-flight one-sided window-refused
    expect_used puts gets atomics
}

gpu_buffers_by_put() {
    use_fake_accelerator
    OMPI_MCA_btl_verbs_flags=send,put memory_job device messages
    expect_total gets -eq 0
}

gpu_copy_fails() {
    use_fake_accelerator
    failing_job 2 "$memory_programs/device" failed-copy
    expect_one_message 'accelerator failed to copy'
}

gpu_dead_sender() {
    use_fake_accelerator
    launch 2 --with-ft ulfm --mca async_mpi_finalize 1 "$memory_programs/device" dead-sender || true
    grep -qx 'device: survived' out || fail "the receiver did not survive"
    ! grep 'Process received signal' err || fail "the receiver crashed"
    expect_used gets
}
