/*
 * The stream: a peer's messages in both directions, numbered so that each arrives once and in order
 * over whatever connections there are. What each message changes lies in one cache line.
 */
#ifndef BTL_MESSAGE_STREAM_H
#define BTL_MESSAGE_STREAM_H

#include "btl/conn/conn_post.h"

/* Written by send.[ch]. */
struct tx_state {
    struct conn *conn; /* the primary connection, which carries all our messages; or NULL */
    /* A copy of each message from `acknowledged` up to `next_sequence`. */
    struct send_buffer *unacked, **unacked_end;
    uint32_t next_sequence, acknowledged;
    uint8_t fast_sends_left; /* before the general path must check anything again */
    bool stalled;            /* a new message may not simply be posted: see send_flush */
};

/* Written by ack.[ch]. */
struct rx_state {
    uint32_t expected;    /* the next sequence number from the peer */
    uint32_t ack_sent;    /* the last value of `expected` that the peer was sent */
    uint32_t ack_check;   /* when `expected` reaches this, see whether to send an ACK */
    uint32_t ack_overdue; /* `expected` at the last tick */
    bool ack_forced;      /* send an ACK even if nothing new has arrived */
};

struct stream {
    struct tx_state tx;
    char *ring_trailers; /* the first trailer in `ring`. eager_ring.c writes both. */
    struct rx_state rx;
    struct ring *ring; /* that the peer writes to, or NULL */
};

_Static_assert(offsetof(struct stream, rx.ack_overdue) <= CACHE_LINE, "a message touches one line");

static ALWAYS_INLINE struct stream *stream_of(const struct endpoint *endpoint)
{
    return pool_area(endpoint, ENDPOINT_STRIDE, STREAM_AREA);
}

static ALWAYS_INLINE struct tx_state *tx_of(const struct endpoint *endpoint)
{
    return &stream_of(endpoint)->tx;
}

static ALWAYS_INLINE struct rx_state *rx_of(const struct endpoint *endpoint)
{
    return &stream_of(endpoint)->rx;
}

static inline struct conn *primary_conn_of(const struct endpoint *endpoint)
{
    return tx_of(endpoint)->conn;
}

#endif
