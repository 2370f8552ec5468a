/*
 * Sharing out the limit on locked memory. The kernel charges it with each MR, and with the buffer
 * of each QP and CQ. A connection cannot be done without, so all else leaves room for later ones.
 */
#ifndef BTL_DEVICE_LOCK_BUDGET_H
#define BTL_DEVICE_LOCK_BUDGET_H

#include "btl/device/adapter.h"

/* No query tells what a queue takes. This is mlx5's size, with 220 inline bytes. */
enum { SEND_WQE_SIZE = 256 };

struct lock_budget {
    enum { LIMIT_UNTRIED, LIMIT_BINDS, LIMIT_IS_WAIVED } limit;
    unsigned sharers; /* the adapters that had a working port at the start */
    uint64_t qp_bytes[MAX_RAILS];
};

/*
 * Whether so many more bytes may be pinned: for buffers that make the transport faster, and for the
 * user's memory. Both reclaim the client's cached regions for it. False means ENOMEM.
 */
bool lock_budget_fit_buffers(struct adapter *adapter, uint64_t bytes);
bool lock_budget_fit_user(struct adapter *adapter, uint64_t bytes);

/* The depth for a new send queue, which falls as the adapter's QPs use up their share. */
unsigned lock_budget_send_depth(struct adapter *adapter);
/* A reliable QP with a send queue of that depth was created (+1) or destroyed (-1). */
void lock_budget_count_qp(const struct adapter *adapter, unsigned depth, int change);

#endif
