/*
 * Open MPI 4.1: a window that spans one host can lose a compare-and-swap.
 *
 * ompi_osc_rdma_cas_atomic calls the BTL even for memory that the rank can reach itself, for which
 * osc/rdma has no handle. If the BTL refuses, osc/rdma swaps with the CPU, under a lock. On shared
 * pages every rank does so. But on private pages the other ranks swap through the BTL with no lock,
 * so the owner of the pages must go through the BTL too.
 */
#include "btl/mca/workarounds/workarounds.h"

#include <fcntl.h>
#include <unistd.h>

static bool is_private_page(uint64_t address)
{
    const uint64_t shared = UINT64_C(1) << 61;
    uint64_t entry = shared;
    int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    bool known = pread(map, &entry, sizeof entry, address / getpagesize() * sizeof entry) > 0;

    if (map >= 0)
        close(map);
    return known && !(entry & shared);
}

bool single_host_swap_is_ours(uint64_t address)
{
    verbs_lock();
    bool is_in_window = regions_hold(verbs.transport, address, IBV_ACCESS_REMOTE_ATOMIC);
    verbs_unlock();
    return is_in_window && is_private_page(address);
}
