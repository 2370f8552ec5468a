#include "arena.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

/* Long enough to outlast a small transfer, which is much cheaper than sleeping. */
enum { LOCK_SPINS = 200 };

struct arena *arena;

void arena_init(size_t reserved)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&arena->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    arena->top = align_up(reserved, CACHE_LINE) / CACHE_LINE;
}

static void repair_edited_queue(void)
{
    struct queue *queue = (struct queue *)((char *)arena + arena->edited_queue);
    uint32_t length = 0;

    if (!arena->edited_queue)
        return;
    queue->tail = 0;
    for (void *block = queue_first(queue); block; block = queue_next(block)) {
        queue->tail = ref_of(block);
        length++;
    }
    __atomic_store_n(&queue->length, length, __ATOMIC_RELEASE);
    arena->edited_queue = 0;
}

static void relax_cpu(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void arena_lock(void)
{
    int error;

    if (unlikely(!arena)) {
        complain("there is no fabric; call softib_create() first");
        abort();
    }
    error = pthread_mutex_trylock(&arena->lock);
    for (int spin = 0; error == EBUSY && spin < LOCK_SPINS; spin++) {
        relax_cpu();
        error = pthread_mutex_trylock(&arena->lock);
    }
    if (error == EBUSY)
        error = pthread_mutex_lock(&arena->lock);
    if (error == EOWNERDEAD) {
        repair_edited_queue();
        error = pthread_mutex_consistent(&arena->lock);
    }
    if (error) {
        complain("cannot lock the fabric: %s", strerror(error));
        abort();
    }
}

void arena_unlock(void)
{
    pthread_mutex_unlock(&arena->lock);
}

void *block_new(size_t size, size_t extra)
{
    unsigned size_class = 0;
    struct block *block;

    while (((size_t)CACHE_LINE << size_class) < size + extra)
        size_class++;
    if (arena->free_blocks[size_class]) {
        block = at(arena->free_blocks[size_class]);
        commit_link(&arena->free_blocks[size_class], block->next);
    } else if (arena->top + (1U << size_class) <= ARENA_SIZE / CACHE_LINE) {
        block = at(arena->top);
        commit_link(&arena->top, arena->top + (1U << size_class));
    } else {
        complain("the fabric's %zu MiB of queue memory are used up", ARENA_SIZE / MIB);
        abort();
    }
    memset(block, 0, size);
    if (++arena->last_serial == 0)
        arena->last_serial = 1;
    block->serial = arena->last_serial;
    block->size_class = size_class;
    return block;
}

void block_free(void *block)
{
    struct block *freed = block;

    freed->serial = 0;
    freed->next = arena->free_blocks[freed->size_class];
    commit_link(&arena->free_blocks[freed->size_class], ref_of(freed));
}

static void edit_queue(struct queue *queue, ref_t *link, ref_t value, ref_t tail, int growth)
{
    arena->edited_queue = (char *)queue - (char *)arena;
    commit_link(link, value);
    queue->tail = tail;
    __atomic_store_n(&queue->length, queue->length + growth, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    arena->edited_queue = 0;
}

void queue_push(struct queue *queue, void *block)
{
    struct block *last = at(queue->tail);

    ((struct block *)block)->next = 0;
    edit_queue(queue, queue->tail ? &last->next : &queue->head, ref_of(block), ref_of(block), 1);
}

void queue_unlink(struct queue *queue, void *previous)
{
    ref_t *link = previous ? &((struct block *)previous)->next : &queue->head;
    const struct block *removed = at(*link);
    ref_t before = previous ? ref_of(previous) : 0;

    edit_queue(queue, link, removed->next, removed->next ? queue->tail : before, -1);
}

void *queue_pop(struct queue *queue)
{
    void *block = queue_first(queue);

    if (block)
        queue_unlink(queue, NULL);
    return block;
}

void queue_free_all(struct queue *queue)
{
    for (void *block; (block = queue_pop(queue));)
        block_free(block);
}
