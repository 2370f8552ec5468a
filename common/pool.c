#include "common/pool.h"

#include <stdlib.h>

void pool_init(struct pool *pool, size_t stride, unsigned areas)
{
    *pool = (struct pool){.stride = stride, .areas = areas};
}

size_t pool_fini(struct pool *pool)
{
    while (pool->chunks) {
        struct pool_link *chunk = pool->chunks;

        pool->chunks = chunk->next;
        free(chunk);
    }
    pool->free_objects = NULL;
    return pool->in_use;
}

void pool_grow(struct pool *pool)
{
    /* The chunk's link has a cache line to itself, so that objects start on one. */
    struct pool_link *chunk =
        aligned_alloc(CACHE_LINE, CACHE_LINE + pool->areas * pool->stride * POOL_CHUNK_OBJECTS);

    if (!chunk)
        return;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    for (size_t i = POOL_CHUNK_OBJECTS; i-- > 0;) {
        struct pool_link *object = (void *)((char *)chunk + CACHE_LINE + i * pool->stride);

        object->next = pool->free_objects;
        pool->free_objects = object;
    }
}
