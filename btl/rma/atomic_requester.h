/* The origin's end of the QPs for atomics: making them, posting, and resuming. See atomic_qp.h. */
#ifndef BTL_RMA_ATOMIC_REQUESTER_H
#define BTL_RMA_ATOMIC_REQUESTER_H

#include "btl/rma/atomic_qp.h"

/*
 * Posts the atomic at the front of what waits, if the requester is ready and has room. `conn` leads
 * to the adapter that serves the atomic, and is the model for a requester if there is none.
 */
bool atomic_requester_post(struct conn *conn);
/* From the run queue: resumes a failed requester, replaces a stale one, or makes one early. */
void atomic_requester_run(struct endpoint *endpoint);
/* The index plus one of the peer's adapter that the requester cannot reach now, or 0. */
unsigned atomic_requester_blocked_on(const struct endpoint *endpoint);

/* For a CQE of type WR_ATOMIC. */
void atomic_requester_complete(struct transport *transport, const struct ibv_wc *wc);
/* For an async event that says that the requester is in error. */
void atomic_requester_note_error(struct qp_owner *owner, const char *cause);
/* An ATOMIC_QP_ACCEPT or ATOMIC_QP_LOST. */
void atomic_requester_receive(struct endpoint *endpoint, const struct control *control);
/*
 * Destroys the requester if it is on that adapter, or on any if `adapter` is NULL. If an atomic is
 * unanswered, the peer is given up.
 */
void atomic_requester_close(struct endpoint *endpoint, const struct adapter *adapter);

#endif
