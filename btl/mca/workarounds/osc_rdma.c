/* Two faults of 4.1's osc/rdma that strike over any RDMA transport, and that we can make up for. */
#include "btl/mca/btl_verbs.h"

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

/*
 * In a window that spans one host, it has no handle for memory that it can reach itself. Shared
 * pages are that to every rank, and all fall back to the CPU under a lock. But on private ones the
 * other ranks swap through us with no lock, so their owner must too.
 */
bool osc_swap_is_ours(uint64_t address)
{
    verbs_lock();
    bool is_in_window = regions_hold(verbs.transport, address, IBV_ACCESS_REMOTE_ATOMIC);
    verbs_unlock();
    return is_in_window && is_private_page(address);
}

/*
 * To find memory in another host's dynamic window, it takes that window's lock exclusively, reads
 * the counter two words after it, and then waits for ever to share the lock with itself.
 */
bool osc_awaits_own_lock(const void *peer, const struct transfer *transfer)
{
    static _Thread_local uint64_t lock, counter_read;
    static _Thread_local const void *owner;

    if (transfer->kind == TRANSFER_COMPARE_SWAP && transfer->operand == OSC_EXCLUSIVE_LOCK) {
        lock = transfer->remote;
        counter_read = 0;
        owner = peer;
    } else if (peer != owner) {
        return false;
    } else if (transfer->kind == TRANSFER_GET && transfer->length == sizeof(uint64_t) &&
               transfer->remote == lock + 2 * sizeof(uint64_t)) {
        counter_read = lock;
    } else if (transfer->kind == TRANSFER_FETCH_ADD && transfer->remote == lock) {
        lock = 0;
        return transfer->remote == counter_read && transfer->operand == 1;
    }
    return false;
}
