/* Hardware atomics at the origin: posting, completing and resuming. See atomic_qp.h. */
#ifndef BTL_RMA_ATOMIC_H
#define BTL_RMA_ATOMIC_H

#include "btl/rma/atomic_qp.h"

/*
 * Posts the atomic at the front of what waits, if the requester is ready and has room. `conn` leads
 * to the adapter that serves the atomic, and is the model for a requester if there is none.
 */
bool atomic_post_next(struct conn *conn);
/* From the run queue: resumes a failed requester, replaces a stale one, or makes one early. */
void atomics_run(struct endpoint *endpoint);
/* The index plus one of the peer's adapter that the requester cannot reach now, or 0. */
unsigned atomics_blocked_on(const struct endpoint *endpoint);

/* For a CQE of type WR_ATOMIC. */
void atomic_complete(struct transport *transport, const struct ibv_wc *wc);
#endif
