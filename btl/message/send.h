/*
 * Sending. A message is complete once it is posted on a ready channel and a copy is kept.
 *
 * The cost rules of the fast path: no allocation, no lock, no system call, no call but the post.
 * One counter, the budget, stands for credits, send slots, the next signalled request and the
 * peer's share of buffers; whatever disturbs one of them zeroes it, and the general path in send.c
 * works it out again. The work request is prebuilt, and the one copy is the kept copy.
 */
#ifndef BTL_MESSAGE_SEND_H
#define BTL_MESSAGE_SEND_H

#include "btl/conn/conn.h"

static ALWAYS_INLINE bool send_is_fast(const struct endpoint *endpoint, size_t length)
{
    return endpoint->fast_sends_left > 0 && length <= endpoint->primary_conn->fast_payload &&
           endpoint->transport->small_buffers.free_buffers;
}

static ALWAYS_INLINE struct send_buffer *send_reserve_fast(struct endpoint *endpoint)
{
    return buffer_take(&endpoint->transport->small_buffers);
}

/* Gives the message its sequence number, and keeps it. */
static ALWAYS_INLINE struct trailer *send_seal(struct endpoint *endpoint,
                                               struct send_buffer *buffer, size_t length,
                                               uint8_t tag, uint8_t kind)
{
    struct trailer *trailer = (void *)(buffer->data + align_up(length, WIRE_ALIGNMENT));

    buffer->wire_length = wire_length(length);
    *endpoint->unacked_end = buffer;
    endpoint->unacked_end = &buffer->next;
    trailer->sequence = htole32(endpoint->next_sequence++);
    trailer->length = htole16(length);
    trailer->tag = tag;
    trailer->kind = kind;
    return trailer;
}

static ALWAYS_INLINE void send_address(struct endpoint *endpoint, const struct conn *conn,
                                       struct trailer *trailer)
{
    uint32_t ack = endpoint->ack_sent = endpoint->expected;

    trailer->conn = conn->peer_key;
    trailer->ack = htole32(ack);
}

/* A message ends where its slot does, so the reader knows where to find the trailer. */
static ALWAYS_INLINE uint64_t send_ring_address(const struct remote_ring *ring, uint32_t sequence,
                                                uint32_t length)
{
    return ring->first_slot_end + (sequence & ring->mask) * ring->slot_size - length;
}

static ALWAYS_INLINE void send_commit_fast(struct endpoint *endpoint, struct send_buffer *buffer,
                                           size_t length, uint8_t tag)
{
    struct conn *conn = endpoint->primary_conn;
    uint32_t on_wire = wire_length(length);
    struct ibv_send_wr *bad;

    conn->fast_range.addr = (uintptr_t)buffer->data;
    conn->fast_range.length = on_wire;
    conn->fast_request.wr.rdma.remote_addr =
        send_ring_address(&conn->ring, endpoint->next_sequence, on_wire);
    conn->own_slots.posted++;
    conn->rail->bytes += on_wire;
    endpoint->fast_sends_left--;
    ++*conn->fast_counter;
    send_address(endpoint, conn, send_seal(endpoint, buffer, length, tag, MESSAGE_DATA));
    if (unlikely(ibv_post_send(conn->qp, &conn->fast_request, &bad) != 0))
        conn_post_failed(conn);
}

/* The rest is for the transport itself. */

/* In the stream, so exactly once and in order. Its data, if any, fits one message. */
void send_control(struct endpoint *endpoint, const struct control *control);
/* Posts what waits, as far as credits, slots and buffers go. */
void send_flush(struct endpoint *endpoint);
/* Whatever is not acknowledged is replayed there. */
void send_set_primary_conn(struct endpoint *endpoint, struct conn *conn);
/* Ends what waits, with the callbacks or without them, and drops the kept copies. */
void send_finish_all(struct endpoint *endpoint, int error);
void send_discard(struct endpoint *endpoint);

static inline void send_stall(struct endpoint *endpoint)
{
    endpoint->stalled = true;
    endpoint->fast_sends_left = 0;
}

#endif
