/* The target's end of the QPs for atomics. See atomic_qp.h. */
#ifndef BTL_RMA_ATOMIC_RESPONDER_H
#define BTL_RMA_ATOMIC_RESPONDER_H

#include "btl/rma/atomic_qp.h"

/* An ATOMIC_QP_REQUEST or ATOMIC_QP_CHECK. */
void atomic_responder_receive(struct endpoint *endpoint, const struct control *control);
/* For an async event that says that the responder is in error. */
void atomic_responder_note_error(struct qp_owner *owner);
/* Destroys the responder if it is on that adapter, or on any if `adapter` is NULL. */
void atomic_responder_close(struct endpoint *endpoint, const struct adapter *adapter);

#endif
