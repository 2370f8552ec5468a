/*
 * Our ACKs, which are also the peer's credits: a sender may be one window ahead of them. An ACK
 * rides on any message. It goes alone when over half a window is owed, or after two ticks.
 */
#ifndef BTL_MESSAGE_ACK_H
#define BTL_MESSAGE_ACK_H

#include "btl/message/stream.h"

void ack_init(struct endpoint *endpoint);
void ack_check(struct endpoint *endpoint);

/* Only after the message has been handled, since its ACK lets the peer reuse its ring slot. */
static ALWAYS_INLINE void ack_count_message(struct endpoint *endpoint)
{
    struct rx_state *rx = rx_of(endpoint);

    if (unlikely(++rx->expected == rx->ack_check))
        ack_check(endpoint);
}

/* The ACK for a message that is about to be posted. */
static ALWAYS_INLINE uint32_t ack_piggyback(struct endpoint *endpoint)
{
    struct rx_state *rx = rx_of(endpoint);

    return rx->ack_sent = rx->expected;
}

/* Sends an ACK now if one is owed, or as soon as there is room. */
void ack_send_owed(struct endpoint *endpoint);
/* Has an ACK sent at the next tick, even if it says nothing new. */
void ack_force(struct endpoint *endpoint);
void ack_tick(struct endpoint *endpoint);

/*
 * A control message that takes no credit and no sequence number, and so may be lost or come out of
 * order. It carries our ACK. Returns false if there is no room for it just now.
 */
bool send_unsequenced(struct conn *conn, const struct control *control, unsigned flags);

static inline bool send_bare_ack(struct conn *conn)
{
    return send_unsequenced(conn, &(struct control){.type = CONTROL_ACK}, 0);
}

#endif
