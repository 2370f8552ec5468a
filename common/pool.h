/*
 * A strided pool of objects of one size. It grows in chunks, and the last object freed is the first
 * reused, while it is still in the cache. An object has one or more areas of `stride` bytes, and a
 * chunk keeps all first areas together: put the hot fields there. The caller serialises access.
 */
#ifndef COMMON_POOL_H
#define COMMON_POOL_H

#include <stddef.h>

#include "common/util.h"

enum { POOL_CHUNK_OBJECTS = 64 };

struct pool_link {
    struct pool_link *next;
};

struct pool {
    struct pool_link *free_objects;
    size_t in_use;
    struct pool_link *chunks;
    size_t stride;
    unsigned areas;
};

/* `stride` is a multiple of a pointer's size. */
void pool_init(struct pool *pool, size_t stride, unsigned areas);
/* Returns how many objects were never put back. */
size_t pool_fini(struct pool *pool);
void pool_grow(struct pool *pool);

/* Returns uninitialised memory, or NULL when there is none. */
static inline void *pool_get(struct pool *pool)
{
    if (unlikely(!pool->free_objects))
        pool_grow(pool);

    struct pool_link *object = pool->free_objects;
    if (likely(object)) {
        pool->free_objects = object->next;
        pool->in_use++;
    }
    return object;
}

static inline void pool_put(struct pool *pool, void *object)
{
    struct pool_link *link = object;

    link->next = pool->free_objects;
    pool->free_objects = link;
    pool->in_use--;
}

static inline void *pool_area(const void *object, size_t stride, unsigned area)
{
    return (char *)object + area * stride * POOL_CHUNK_OBJECTS;
}

#endif
