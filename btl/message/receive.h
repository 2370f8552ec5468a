/* Receiving, where the fast path of progress.c does not apply. */
#ifndef BTL_MESSAGE_RECEIVE_H
#define BTL_MESSAGE_RECEIVE_H

#include "btl/conn/conn.h"

/* The next message of the stream, of any kind. A ring's reader has cleared the trailer's `kind`. */
void receive_in_general(struct endpoint *endpoint, const struct trailer *trailer, uint8_t kind,
                        void *payload, size_t length);
void receive_unsequenced(struct conn *conn, const struct trailer *trailer, const void *payload,
                         size_t length);
/* The kept copy may be sound, so a repair fetches the message again. */
void receive_damaged(struct conn *conn);

#endif
