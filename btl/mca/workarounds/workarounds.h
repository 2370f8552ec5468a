/* What the component does only because of a fault in Open MPI. Each file names the versions. */
#ifndef BTL_MCA_WORKAROUNDS_WORKAROUNDS_H
#define BTL_MCA_WORKAROUNDS_WORKAROUNDS_H

#include "btl/mca/base/state.h"

#pragma GCC visibility push(hidden)

/* The value of a lock of osc/rdma's while one rank holds it exclusively. */
#define OSC_EXCLUSIVE (UINT64_C(1) << 63)

/*
 * dynamic_window.c: must see each get and atomic before it starts. Changes the operand of two
 * additions that osc/rdma makes to its own lock.
 */
void dynamic_window_follow(const struct mca_btl_base_endpoint_t *peer,
                           const mca_btl_base_registration_handle_t *remote_handle,
                           struct transfer *transfer);

/* nested_wait.c: tells the user if Open MPI waits for progress inside one of our callbacks. */
void nested_wait_start_watching(void);
void nested_wait_stop_watching(void);

/* single_host.c: whether to serve a compare-and-swap that comes without a remote handle. */
bool single_host_swap_is_ours(uint64_t address);

/* ulfm.c: only for a job under ULFM. */
struct ulfm_transfer {
    LIST_ENTRY(ulfm_transfer) entry;
    uint64_t peer;
    mca_btl_base_registration_handle_t *local_handle;
    bool is_forgotten;       /* ob1 has ended the request */
    bool keeps_registration; /* which ob1 has already released */
};

/* Call once the module has its btl_deregister_mem. */
void ulfm_guard_registrations(void);
/* With the lock held. */
void ulfm_transfer_started(struct ulfm_transfer *watched, uint64_t peer,
                           mca_btl_base_registration_handle_t *local_handle);
/* With the lock held, which is dropped meanwhile. Returns whether to call the owner back. */
bool ulfm_transfer_ended(struct ulfm_transfer *watched, bool fetches, const void *context,
                         int error);
/* Whether a message names a request of ob1's that its sender's death has already ended. */
bool ulfm_must_drop(const struct endpoint *from, uint8_t tag);
void ulfm_abandon_the_dead(void);

/* unfair_lock.c: with the lock held. Whether this transfer should first wait for a round trip. */
bool unfair_lock_should_yield(const struct transfer *transfer);

#pragma GCC visibility pop

#endif
