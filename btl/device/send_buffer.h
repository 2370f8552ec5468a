/*
 * Send buffers, pinned on every adapter in use. One buffer is both what the adapter reads and the
 * copy kept until the peer acknowledges it.
 */
#ifndef BTL_DEVICE_SEND_BUFFER_H
#define BTL_DEVICE_SEND_BUFFER_H

#include "btl/device/region.h"
#include "btl/wire/wire.h"

enum {
    SMALL_BUFFER_SIZE = 512,
    SMALL_PAYLOAD = SMALL_BUFFER_SIZE - sizeof(struct trailer),
    LARGE_BUFFER_SIZE = LARGE_PAYLOAD + CACHE_LINE,
    /* An offset, so that no large buffer starts a page. AMD's string copy is forty times slower
     * where its target lies just after its source within a page, as a payload then would after a
     * user's. */
    BUFFER_LEAD = CACHE_LINE,
    BUFFER_OVERDRAFT = 4, /* how many times its ceiling a pool can reach */
};

struct send_buffer {
    struct send_buffer *next;
    char *data;
    struct buffer_pool *pool;
    struct region *region;
    uint32_t wire_length;
    uint32_t position; /* of its WR in the send queue, where the completion matters */
};

struct buffer_pool {
    struct send_buffer *free_buffers;
    uint32_t in_use;
    uint32_t ceiling;  /* passed only to give a peer that holds none a buffer */
    uint32_t per_peer; /* unacknowledged messages after which a peer gets no more */
    uint32_t buffer_size, chunk_buffers;
    struct buffer_chunk *chunks;
};

void buffer_pools_init(struct transport *transport);
/* Returns how many buffers were never put back. */
size_t buffer_pools_fini(struct transport *transport);
/* How much buffer_pools_start pins. */
uint64_t buffer_pools_bytes(const struct transport *transport);
/* Pins both pools on one more adapter, each with its first chunk. Returns false with errno set. */
bool buffer_pools_start(struct adapter *adapter);

struct send_buffer *buffer_get_grown(struct transport *transport, struct buffer_pool *pool);

static inline struct send_buffer *buffer_take(struct buffer_pool *pool)
{
    struct send_buffer *buffer = pool->free_buffers;

    ASSERT(buffer);
    pool->free_buffers = buffer->next;
    pool->in_use++;
    return buffer;
}

/* Returns NULL when no more memory can be pinned. */
static inline struct send_buffer *buffer_get(struct transport *transport, struct buffer_pool *pool)
{
    return likely(pool->free_buffers) ? buffer_take(pool) : buffer_get_grown(transport, pool);
}

static inline void buffer_put(struct send_buffer *buffer)
{
    struct buffer_pool *pool = buffer->pool;

    ASSERT(pool->in_use > 0);
    buffer->next = pool->free_buffers;
    pool->free_buffers = buffer;
    pool->in_use--;
}

/* Puts back a list of buffers, from this link to its end. */
static inline void buffers_put(struct send_buffer **from)
{
    for (struct send_buffer *buffer; (buffer = *from);) {
        *from = buffer->next;
        buffer_put(buffer);
    }
}

/*
 * How many more buffers a peer may take. A peer may hold at most half of the buffers that others do
 * not hold, since a peer outside MPI gives none back. Every peer gets one, until the overdraft
 * ends.
 */
static inline uint32_t buffer_allowance(const struct buffer_pool *pool, uint32_t held)
{
    uint32_t left = pool->ceiling - MIN(pool->in_use, pool->ceiling);
    uint32_t least = pool->in_use < BUFFER_OVERDRAFT * pool->ceiling;
    uint32_t share = MAX(MIN((left + held) / 2, pool->per_peer), least);

    return share - MIN(held, share);
}

#endif
