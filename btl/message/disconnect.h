/*
 * Parting. GOODBYE follows the last message, and tells the peer that the silence to come is no
 * fault. If messages are still unacknowledged it asks for an answer, and the sender lingers.
 */
#ifndef BTL_MESSAGE_DISCONNECT_H
#define BTL_MESSAGE_DISCONNECT_H

#include "btl/conn/conn.h"

void disconnect_start(struct endpoint *endpoint);
void disconnect_run(struct endpoint *endpoint);
/* `sequence` is the number that the peer's next message would have had. */
void disconnect_receive(struct endpoint *endpoint, uint32_t sequence, bool wants_answer);
void disconnect_note_new_conn(struct endpoint *endpoint);

#endif
