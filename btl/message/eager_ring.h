/*
 * Eager rings: a busy peer writes its small messages straight into our memory, where polling finds
 * them without a CQE. A message's slot follows from its sequence number, so the stream's credits
 * cover the ring too. A ring dies with its connection.
 */
#ifndef BTL_MESSAGE_EAGER_RING_H
#define BTL_MESSAGE_EAGER_RING_H

#include "btl/message/stream.h"

enum {
    MAX_RINGS = 16,
    RING_SLOTS = MAX_WINDOW,
    /* Measured: beyond 8 KiB of data, a receive's CQE adds little to the copies. */
    RING_SLOT_SIZE = 8 * KIB + 2 * CACHE_LINE,
    RING_PAYLOAD = RING_SLOT_SIZE - sizeof(struct trailer),
    RING_SIZE = BUFFER_LEAD + RING_SLOTS * RING_SLOT_SIZE,
    RING_THRESHOLD = 32, /* so many small sends make a peer busy */
};

struct ring {
    struct conn *conn;
    struct region *region;
    uint32_t sequence_seen; /* and when, to find the ring that is idle */
    uint64_t seen_at;
    bool is_recalled, is_returned;
};

struct ring_set {
    struct endpoint *writers[MAX_RINGS + 1]; /* the peers that have a ring, and then NULL */
    unsigned count;
};

static ALWAYS_INLINE struct trailer *ring_next_trailer(const struct endpoint *endpoint)
{
    const struct stream *stream = stream_of(endpoint);

    ASSERT(stream->ring);
    return (void *)(stream->ring_trailers + stream->rx.expected % RING_SLOTS * RING_SLOT_SIZE);
}

/* Offers the peer a ring on this connection, if one is safe and can be had. */
void ring_consider(struct conn *conn);

/* For each message that came as a send. */
static ALWAYS_INLINE void ring_count_send(struct conn *conn, size_t length)
{
    if (length <= RING_PAYLOAD && ++conn->small_receives % RING_THRESHOLD == 0)
        ring_consider(conn);
}

/* These two free a ring, so they are only for the tick, when no message in it is being handled. */
void ring_close_if_on(const struct conn *conn);
void ring_close_if_returned(struct endpoint *endpoint);

/* We will write no more to the peer's ring on this connection. */
void ring_give_back(struct conn *conn);
void ring_receive_control(struct endpoint *endpoint, const struct control *control);

#endif
