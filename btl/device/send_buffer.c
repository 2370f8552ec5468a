#include "btl/device/send_buffer.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/device/device_set.h"

struct buffer_chunk {
    struct buffer_chunk *next;
    struct region *region;
    struct send_buffer buffers[];
};

static void pool_setup(struct transport *transport, struct buffer_pool *pool)
{
    uint64_t affordable = lock_budget_share(transport) / pool->buffer_size;

    pool->ceiling = MAX(MIN(pool->ceiling, affordable), pool->chunk_buffers);
}

void buffer_pools_init(struct transport *transport)
{
    devices_of(transport)->small_buffers = (struct buffer_pool){.buffer_size = SMALL_BUFFER_SIZE,
                                                                .chunk_buffers = 128,
                                                                .per_peer = WIRE_MAX_WINDOW,
                                                                .ceiling = 4096};
    devices_of(transport)->large_buffers = (struct buffer_pool){
        .buffer_size = LARGE_BUFFER_SIZE, .chunk_buffers = 16, .per_peer = 32, .ceiling = 256};
    pool_setup(transport, &devices_of(transport)->small_buffers);
    pool_setup(transport, &devices_of(transport)->large_buffers);
}

static size_t pool_free(struct transport *transport, struct buffer_pool *pool)
{
    for (struct buffer_chunk *chunk = pool->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        region_close(transport, chunk->region);
        free(chunk);
    }
    return pool->in_use;
}

size_t buffer_pools_fini(struct transport *transport)
{
    return pool_free(transport, &devices_of(transport)->small_buffers) +
           pool_free(transport, &devices_of(transport)->large_buffers);
}

static bool pin_on_started_adapters(struct transport *transport, struct region *region)
{
    FOR_EACH_ADAPTER (adapter, transport) {
        /* A failed adapter pins nothing more, yet its connections may post until closed. */
        if (adapter->state == ADAPTER_FAILED ||
            (adapter->state == ADAPTER_STARTED && !region_pin(region, adapter)))
            return false;
    }
    return true;
}

static bool grow(struct transport *transport, struct buffer_pool *pool)
{
    struct buffer_chunk *chunk =
        malloc(sizeof *chunk + pool->chunk_buffers * sizeof(struct send_buffer));
    size_t lead = pool == &devices_of(transport)->large_buffers ? BUFFER_LEAD : 0;
    size_t size = lead + pool->chunk_buffers * pool->buffer_size;
    struct region *region =
        chunk ? region_allocate(transport, size, IBV_ACCESS_LOCAL_WRITE, NULL) : NULL;

    if (!region || !pin_on_started_adapters(transport, region)) {
        if (region)
            region_close(transport, region);
        free(chunk);
        errno = ENOMEM;
        return false;
    }
    chunk->region = region;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    for (uint32_t i = pool->chunk_buffers; i-- > 0;) {
        char *data = (char *)region->address + lead + i * pool->buffer_size;

        chunk->buffers[i] = (struct send_buffer){
            .next = pool->free_buffers, .data = data, .pool = pool, .region = region};
        pool->free_buffers = &chunk->buffers[i];
    }
    return true;
}

static bool pool_start(struct buffer_pool *pool, struct adapter *adapter)
{
    if (!pool->chunks && !grow(adapter->transport, pool))
        return false;
    for (struct buffer_chunk *chunk = pool->chunks; chunk; chunk = chunk->next)
        if (!region_pin(chunk->region, adapter))
            return false;
    return true;
}

static uint64_t pool_bytes(const struct buffer_pool *pool)
{
    uint64_t chunks = 0;

    for (const struct buffer_chunk *chunk = pool->chunks; chunk; chunk = chunk->next)
        chunks++;
    return MAX(chunks, 1) * pool->chunk_buffers * pool->buffer_size;
}

uint64_t buffer_pools_bytes(const struct transport *transport)
{
    return pool_bytes(&devices_of(transport)->small_buffers) +
           pool_bytes(&devices_of(transport)->large_buffers);
}

bool buffer_pools_start(struct adapter *adapter)
{
    return pool_start(&devices_of(adapter->transport)->small_buffers, adapter) &&
           pool_start(&devices_of(adapter->transport)->large_buffers, adapter);
}

/*
 * Where the lock budget stops the pool, its ceiling comes down, so that one peer cannot hold all of
 * it. Beyond the ceiling the pool grows for peers that hold none, and the budget keeps room for
 * that.
 */
struct send_buffer *buffer_get_grown(struct transport *transport, struct buffer_pool *pool)
{
    uint64_t bytes = 0;

    FOR_EACH_ADAPTER (adapter, transport) {
        if (adapter->state != ADAPTER_STARTED)
            continue;
        if (pool->in_use < pool->ceiling)
            bytes += (uint64_t)pool->chunk_buffers * pool->buffer_size;
        if (!lock_budget_fit_buffers(adapter, bytes)) {
            pool->ceiling = MIN(pool->ceiling, MAX(pool->in_use, pool->chunk_buffers));
            return NULL;
        }
    }
    return grow(transport, pool) ? buffer_take(pool) : NULL;
}
