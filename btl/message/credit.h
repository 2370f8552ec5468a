/*
 * Acknowledgements, which are also the credits: a sender may be one window ahead of them. They
 * ride on any message, and go alone when over half a window is owed, or after a few milliseconds.
 */
#ifndef BTL_MESSAGE_CREDIT_H
#define BTL_MESSAGE_CREDIT_H

#include "btl/conn/conn.h"

/* Frees the oldest kept copies. */
static ALWAYS_INLINE void credit_release(struct endpoint *endpoint, uint32_t count)
{
    struct send_buffer *buffer = endpoint->unacked;

    endpoint->acknowledged += count;
    if (endpoint->acknowledged == endpoint->next_sequence)
        endpoint->unacked_end = &endpoint->unacked;
    for (; count > 0; count--) {
        struct send_buffer *next = buffer->next;

        buffer_put(buffer);
        buffer = next;
    }
    endpoint->unacked = buffer;
}

void credit_take_while_stalled(struct endpoint *endpoint, uint32_t ack);

static ALWAYS_INLINE void credit_take(struct endpoint *endpoint, uint32_t ack)
{
    uint32_t count = ack - endpoint->acknowledged;

    /* One test for no news and for old news, which a second channel can bring. */
    if (count - 1 >= endpoint->next_sequence - endpoint->acknowledged)
        return;
    if (unlikely(endpoint->stalled))
        credit_take_while_stalled(endpoint, ack);
    else
        credit_release(endpoint, count);
}

void credit_check(struct endpoint *endpoint);

/* Only after the message has been handled: its acknowledgement lets the peer reuse its slot. */
static ALWAYS_INLINE void credit_count_message(struct endpoint *endpoint)
{
    if (unlikely(++endpoint->expected == endpoint->ack_check))
        credit_check(endpoint);
}

void credit_send_ack(struct endpoint *endpoint);
/* Has one sent soon, even if it says nothing new. */
void credit_force_ack(struct endpoint *endpoint);
void credit_tick(struct endpoint *endpoint);

#endif
