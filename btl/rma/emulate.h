/*
 * Puts, gets and atomics as messages, which the target carries out inside its progress. They need
 * no rkey, and the stream makes them happen exactly once.
 */
#ifndef BTL_RMA_EMULATE_H
#define BTL_RMA_EMULATE_H

#include "btl/rma/transfer.h"

/* Sends the front of what waits. Returns false if replies must come first. */
bool emulate_request(struct endpoint *endpoint);
void emulate_serve(struct endpoint *endpoint, const struct control *request);
/* Returns false if the reply answers nothing. */
bool emulate_receive_reply(struct endpoint *endpoint, const struct control *reply);

#endif
