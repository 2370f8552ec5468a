/*
 * Disconnecting. DISCONNECT follows our last message, and tells the peer that the silence to come
 * is no fault. If messages are still unacknowledged, it asks for an answer, and we linger.
 */
#ifndef BTL_MESSAGE_DISCONNECT_H
#define BTL_MESSAGE_DISCONNECT_H

#include "btl/message/stream.h"

/* An endpoint's part. */
struct disconnect {
    bool is_posted; /* on the present primary connection */
    bool peer_left;
    uint32_t position; /* whose completion shows that the peer's adapter has our DISCONNECT */
    uint64_t started_at, leave_at;
};

void disconnect_start(struct endpoint *endpoint);
void disconnect_run(struct endpoint *endpoint);
/* `sequence` is the number that the peer's next message would have had. */
void disconnect_receive(struct endpoint *endpoint, uint32_t sequence, bool wants_answer);
/* The primary connection has been lost, or replaced. */
void disconnect_note_new_conn(struct endpoint *endpoint);
/* Whether only the DISCONNECT itself is left to deliver, so that an outage is no news. */
bool disconnect_is_formality(const struct endpoint *endpoint);

#endif
