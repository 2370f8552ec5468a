/*
 * Sending. A send is complete once it is posted on a ready connection, with a credit, and with a
 * copy kept until the peer's software acknowledges it. After a fault, those copies are replayed.
 */
#ifndef BTL_MESSAGE_SEND_H
#define BTL_MESSAGE_SEND_H

#include "btl/message/ack.h"

/* An endpoint's part: what has not been posted yet, or must be posted again. */
struct backlog {
    STAILQ_HEAD(send_list, send_request) queued;
    struct send_list undelivered; /* posted, and waiting to complete on delivery */
    struct send_buffer *replay;
    uint32_t replay_left;
    uint32_t replay_end; /* the send queue position of the last replayed message */
    uint32_t held_ack;   /* that came during the replay */
    uint32_t delivered;  /* the end of the last send that completed on delivery */
    bool is_replaying, is_paused, completes_on_delivery;
};

static inline struct backlog *backlog_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_BACKLOG);
}

static inline uint32_t send_unacked_count(const struct endpoint *endpoint)
{
    return tx_of(endpoint)->next_sequence - tx_of(endpoint)->acknowledged;
}

static inline bool send_has_queued(const struct endpoint *endpoint)
{
    return !STAILQ_EMPTY(&backlog_of(endpoint)->queued);
}

static inline bool send_is_acknowledged(const struct endpoint *endpoint)
{
    return send_unacked_count(endpoint) == 0 && !backlog_of(endpoint)->is_replaying;
}

/* Whether all our messages are acknowledged, and a new one could be posted at once. */
bool send_is_idle(const struct endpoint *endpoint);

void send_init(struct endpoint *endpoint, bool completes_on_delivery);

/* Returns true if the send is complete already. Otherwise the endpoint is scheduled. */
bool send_enqueue(struct endpoint *endpoint, struct send_request *send);
/* In the stream, so exactly once and in order. The control's data, if any, fits one message. */
void send_control(struct endpoint *endpoint, const struct control *control);
/* Replays, and posts what is queued, as far as credits, slots and buffers go. May call `done`. */
void send_flush(struct endpoint *endpoint);
/* Whatever is not acknowledged is replayed on that connection, which may be NULL. */
void send_set_primary_conn(struct endpoint *endpoint, struct conn *conn);
/* While paused, new messages wait in the queue. */
void send_set_paused(struct endpoint *endpoint, bool is_paused);
/* What the adapter may still read if this connection is closed. */
enum conn_buffers send_buffers_on(const struct conn *conn);
/* Whether the peer may still lack something that its client waits for. */
bool send_owes_payload(const struct endpoint *endpoint);
/* Both end what is pending, with the callbacks or without them, and drop the unacked copies. */
void send_finish_all(struct endpoint *endpoint, int error);
void send_discard(struct endpoint *endpoint);

/* Sends new messages to the queue until send_flush finds the way clear. */
static inline void send_stall(struct endpoint *endpoint)
{
    tx_of(endpoint)->stalled = true;
    tx_of(endpoint)->fast_sends_left = 0;
}

/* Gives the message its sequence number, and keeps it. */
static ALWAYS_INLINE struct trailer *send_seal(struct tx_state *tx, struct send_buffer *buffer,
                                               size_t length, uint8_t tag, uint8_t kind)
{
    char *data = buffer->data;

    buffer->wire_length = wire_length(length);
    *tx->unacked_end = buffer;
    tx->unacked_end = &buffer->next;
    return wire_seal(data, length, tx->next_sequence++, tag, kind);
}

static ALWAYS_INLINE struct trailer *send_seal_fast(struct tx_state *tx, struct send_buffer *buffer,
                                                    size_t length, uint8_t tag)
{
    ASSERT(tx->fast_sends_left > 0);
    tx->fast_sends_left--;
    return send_seal(tx, buffer, length, tag, MESSAGE_DATA);
}

static ALWAYS_INLINE void send_address(struct endpoint *endpoint, const struct conn *conn,
                                       struct trailer *trailer)
{
    wire_address(trailer, conn->peer_key, ack_piggyback(endpoint));
}

/* Frees the oldest unacked copies. */
static ALWAYS_INLINE void send_release_acked(struct tx_state *tx, uint32_t count)
{
    struct send_buffer *buffer = tx->unacked;

    ASSERT(count <= tx->next_sequence - tx->acknowledged);
    tx->acknowledged += count;
    if (tx->acknowledged == tx->next_sequence)
        tx->unacked_end = &tx->unacked;
    for (; count > 0; count--) {
        struct send_buffer *next = buffer->next;

        buffer_put(buffer);
        buffer = next;
    }
    tx->unacked = buffer;
}

void send_take_ack_while_stalled(struct endpoint *endpoint, uint32_t ack);

/* The peer's ACK, from any trailer. */
static ALWAYS_INLINE void send_take_ack(struct endpoint *endpoint, uint32_t ack)
{
    struct tx_state *tx = tx_of(endpoint);

    /* A second connection can bring an ACK that is older than the last. */
    if (!sequence_is_within(ack, tx->acknowledged, tx->next_sequence))
        return;
    if (unlikely(tx->stalled))
        send_take_ack_while_stalled(endpoint, ack);
    else
        send_release_acked(tx, ack - tx->acknowledged);
}

#endif
