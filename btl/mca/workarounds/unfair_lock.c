/*
 * Open MPI 4.1 and 5.0: one rank can keep a contended lock of a window to itself.
 *
 * ompi_osc_rdma_lock_try_acquire_exclusive is a compare-and-swap, repeated with no queue and no
 * backoff. The holder does not wait for its release to complete, so its next attempt follows at
 * once. When atomics travel as messages, the target takes both from its queue together, and no
 * other rank's attempt falls between them. The ranks also move in step, a round trip at a time, so
 * a rank that has lost once goes on losing.
 *
 * Therefore some attempts, chosen by lot, first wait for a round trip. The lock lies free
 * meanwhile, and the ranks fall out of step. A program's own swap that looks the same is only
 * delayed.
 */
#include "btl/mca/workarounds/workarounds.h"

/* The mean length of a winning streak. A lock takes this fraction of a round trip longer. */
enum { ONE_IN = 8 };

bool unfair_lock_should_yield(const struct transfer *transfer)
{
    return transfer->kind == TRANSFER_COMPARE_SWAP && transfer->operand == OSC_EXCLUSIVE &&
           transfer->handle.atomic_adapter == 0 && async_random(&verbs.base) % ONE_IN == 0;
}
