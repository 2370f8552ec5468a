/*
 * Open MPI 4.1.1 to 4.1.4: the first access to a dynamic window on another host never returns.
 *
 * ompi_osc_rdma_find_dynamic_region takes the lock on the target's list of regions exclusively, and
 * ompi_osc_rdma_refresh_dynamic_region then waits for a share of the same lock:
 *
 *   1. compare-and-swap of EXCLUSIVE    takes the lock
 *   2. get, two words after the lock    finds that the list has changed
 *   3. fetch-and-add of 1               asks for a share, and sees EXCLUSIVE
 *   4. add of -1, without a fetch       backs off, and goes back to step 3
 *   5. add of -EXCLUSIVE, likewise      would release the lock, once the list has been read
 *
 * Exchanging the operands of steps 4 and 5 turns the exclusive hold into a shared one, which still
 * keeps MPI_Win_attach and MPI_Win_detach out. Step 3 then succeeds.
 *
 * A program can make steps 1 to 3 on its own data, but not steps 4 and 5: in these versions
 * osc/rdma fetches in every atomic of a program's, even for MPI_Accumulate. So no operand of a
 * program's is changed, and no result at all.
 */
#include "btl/mca/workarounds/workarounds.h"

enum step { STEP_NONE, STEP_LOCKED, STEP_COUNT_READ, STEP_SHARE_ASKED, STEP_DOWNGRADED };

/* One thread makes all five steps. */
static _Thread_local struct {
    enum step step;
    const struct mca_btl_base_endpoint_t *peer;
    const mca_btl_base_registration_handle_t *handle;
    uint64_t address;
} lock;

static void follow_fetch(bool is_on_lock, uint64_t operand)
{
    if (is_on_lock && lock.step == STEP_DOWNGRADED)
        return;
    lock.step =
        is_on_lock && lock.step == STEP_COUNT_READ && operand == 1 ? STEP_SHARE_ASKED : STEP_NONE;
}

static uint64_t exchange_operand(uint64_t operand)
{
    if (lock.step == STEP_SHARE_ASKED && operand == UINT64_MAX) {
        lock.step = STEP_DOWNGRADED;
        return -OSC_EXCLUSIVE;
    }
    if (operand != -OSC_EXCLUSIVE)
        return operand;

    bool was_downgraded = lock.step == STEP_DOWNGRADED;
    lock.step = STEP_NONE;
    return was_downgraded ? UINT64_MAX : operand;
}

/* Callbacks may put, get and release other locks between two steps, but they never fetch. */
void dynamic_window_follow(const struct mca_btl_base_endpoint_t *peer,
                           const mca_btl_base_registration_handle_t *remote_handle,
                           struct transfer *transfer)
{
    bool is_same_memory = peer == lock.peer && remote_handle == lock.handle;
    bool is_on_lock = is_same_memory && transfer->remote == lock.address;

    switch (transfer->kind) {
    case TRANSFER_COMPARE_SWAP:
        lock.step = transfer->operand == OSC_EXCLUSIVE ? STEP_LOCKED : STEP_NONE;
        lock.peer = peer;
        lock.handle = remote_handle;
        lock.address = transfer->remote;
        break;
    case TRANSFER_GET:
        if (lock.step == STEP_LOCKED && is_same_memory && transfer->length == sizeof(uint64_t) &&
            transfer->remote == lock.address + 2 * sizeof(uint64_t))
            lock.step = STEP_COUNT_READ;
        break;
    case TRANSFER_FETCH_ADD:
        if (transfer->local)
            follow_fetch(is_on_lock, transfer->operand);
        else if (is_on_lock)
            transfer->operand = exchange_operand(transfer->operand);
        break;
    case TRANSFER_PUT:
        break;
    }
}
