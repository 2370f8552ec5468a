/*
 * The inlined send, for a small message to a connected peer:
 *
 *     if (send_is_fast(endpoint, length)) {
 *         struct send_buffer *buffer = send_reserve_fast(endpoint);
 *         fill(send_buffer_data(buffer));
 *         send_commit_fast(endpoint, buffer, length, tag);
 *     }
 *
 * This is the only public header that shows the transport's fields, and clients read none of them.
 *
 * The cost rules of this path: no allocation, no lock, no system call, no call but the post. The WR
 * is prebuilt, and the buffer that the adapter reads is also the copy kept for a replay. One
 * counter, `fast_sends_left`, stands for credits, send slots, the next signaled WR and the peer's
 * share of buffers. When it runs out, the general path in message/send.c works it out again.
 */
#ifndef BTL_TRANSPORT_INLINE_H
#define BTL_TRANSPORT_INLINE_H

#include "btl/message/send.h"

static ALWAYS_INLINE bool send_is_fast(const struct endpoint *endpoint, size_t length)
{
    const struct tx_state *tx = tx_of(endpoint);

    return tx->fast_sends_left > 0 && length < tx->conn->fast.length_limit &&
           tx->conn->fast.buffers->free_buffers;
}

static ALWAYS_INLINE struct send_buffer *send_reserve_fast(struct endpoint *endpoint)
{
    return buffer_take(tx_of(endpoint)->conn->fast.buffers);
}

static ALWAYS_INLINE char *send_buffer_data(const struct send_buffer *buffer)
{
    return buffer->data;
}

static ALWAYS_INLINE void send_commit_fast(struct endpoint *endpoint, struct send_buffer *buffer,
                                           size_t length, uint8_t tag)
{
    struct tx_state *tx = tx_of(endpoint);
    struct conn *conn = tx->conn;

    ASSERT(!tx->stalled && length < conn->fast.length_limit);
    conn_aim_fast(conn, buffer->data, wire_length(length), tx->next_sequence);
    send_address(endpoint, conn, send_seal_fast(tx, buffer, length, tag));
    conn_post_fast(conn);
}

/* A lazy endpoint that lies inside the endpoint, for a client that must name a message's sender. */
static ALWAYS_INLINE struct lazy_endpoint *endpoint_as_lazy(struct endpoint *endpoint)
{
    return &endpoint->lazy;
}

#endif
