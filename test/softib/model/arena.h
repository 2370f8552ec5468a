/*
 * The memory that holds a fabric. Each process maps it at its own address, so blocks name each
 * other by reference. One lock covers all of it.
 *
 * A process can be killed while it holds the lock. Each list therefore changes by one deciding
 * store, and the next holder repairs the rest: a death leaks a block at worst.
 */
#ifndef SOFTIB_MODEL_ARENA_H
#define SOFTIB_MODEL_ARENA_H

#include <pthread.h>
#include <stdbool.h>

#include "common/util.h"

/* Address space only: pages are used as blocks are. */
#define ARENA_SIZE ((size_t)4 << 30)

enum { SIZE_CLASSES = 26 };

/* An offset in cache lines; 0 is none. */
typedef uint32_t ref_t;

/* The start of everything that is allocated. */
struct block {
    ref_t next;
    uint32_t serial; /* 0 once freed */
    uint32_t size_class;
};

/* A reference that may outlive its block. */
struct weak_ref {
    ref_t ref;
    uint32_t serial;
};

struct queue {
    ref_t head, tail;
    uint32_t length; /* may be read atomically without the lock */
};

struct arena {
    union {
        pthread_mutex_t lock;
        char own_line[CACHE_LINE]; /* waiters must not take from the holder what it writes */
    };
    size_t edited_queue; /* offset of the queue whose tail and length may be behind its links */
    ref_t top;
    uint32_t last_serial;
    ref_t free_blocks[SIZE_CLASSES];
};

extern struct arena *arena;

/* Formats the arena, whose first `reserved` bytes are the caller's and are zero. */
void arena_init(size_t reserved);

/* The lock is recursive. Nothing under it may call malloc() or free(): see preload/pages.c. */
void arena_lock(void);
void arena_unlock(void);

static inline void arena_unlock_scope(UNUSED const int *scope)
{
    arena_unlock();
}

#define LOCK_UNTIL_RETURN()                                                                        \
    UNUSED __attribute__((cleanup(arena_unlock_scope))) const int lock_scope = (arena_lock(), 0)

static inline void *at(ref_t ref)
{
    return (char *)arena + (size_t)ref * CACHE_LINE;
}

static inline ref_t ref_of(const void *block)
{
    return ((const char *)block - (const char *)arena) / CACHE_LINE;
}

/* Keeps the compiler from moving stores across the one that decides a change. */
static inline void commit_link(ref_t *link, ref_t value)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    *link = value;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* `size` zeroed bytes, then `extra` that are not. */
void *block_new(size_t size, size_t extra) __attribute__((returns_nonnull));
void block_free(void *block);

static inline struct weak_ref weak_ref_of(const void *block)
{
    return (struct weak_ref){ref_of(block), ((const struct block *)block)->serial};
}

static inline void *weak_ref_get(struct weak_ref weak)
{
    struct block *block = at(weak.ref);

    return weak.ref && block->serial == weak.serial ? block : NULL;
}

static inline void *queue_first(const struct queue *queue)
{
    return queue->head ? at(queue->head) : NULL;
}

static inline void *queue_next(const void *block)
{
    ref_t next = ((const struct block *)block)->next;

    return next ? at(next) : NULL;
}

void queue_push(struct queue *queue, void *block);
/* Unlinks the block after `previous`, or the first for NULL. */
void queue_unlink(struct queue *queue, void *previous);
void *queue_pop(struct queue *queue);
void queue_free_all(struct queue *queue);

#endif
