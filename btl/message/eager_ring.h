/*
 * Eager rings: a busy peer writes its small messages straight into our memory, where polling finds
 * them without a completion. A message's slot follows from its sequence number, so the stream's
 * credits cover the ring too. A ring dies with its channel.
 */
#ifndef BTL_MESSAGE_EAGER_RING_H
#define BTL_MESSAGE_EAGER_RING_H

#include "btl/conn/conn.h"

enum {
    RING_SLOTS = 64,
    /* Measured: beyond 8 KiB of data, a receive's completion adds little to the copies. */
    RING_SLOT_SIZE = 8 * KIB + 2 * CACHE_LINE,
    RING_PAYLOAD = RING_SLOT_SIZE - sizeof(struct trailer),
    RING_SIZE = BUFFER_LEAD + RING_SLOTS * RING_SLOT_SIZE,
    RING_THRESHOLD = 32,
};

struct ring {
    struct conn *conn;
    struct region *region;
    uint32_t sequence_seen; /* and when, to find the ring that is idle */
    uint64_t seen_at;
    bool is_recalled, is_returned;
};

/* The endpoint has a ring. */
static inline struct trailer *ring_next_trailer(const struct endpoint *endpoint)
{
    return (void *)(endpoint->ring_trailers + endpoint->expected % RING_SLOTS * RING_SLOT_SIZE);
}

/* Whether polling a write's last byte tells that the rest has arrived. The channel is connected. */
bool ring_is_safe_on(const struct conn *conn);
/* Another RING_THRESHOLD messages that fit a slot have come on this channel as sends. */
void ring_consider(struct conn *conn);
void ring_close(struct endpoint *endpoint);
/* We will write no more to the peer's ring on this channel. */
void ring_give_back(struct conn *conn);
void ring_receive_control(struct endpoint *endpoint, const struct control *control);

#endif
