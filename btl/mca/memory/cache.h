/*
 * The registration cache: which regions may be used again, and which to give up first. It knows
 * neither Open MPI nor the transport.
 *
 * The caller lets in one thread at a time, except into cache_forget. That function runs inside
 * free(), on any thread, and takes the cache's lock. So nothing allocates, frees or waits under
 * that lock, and no deadlock can pass through it.
 */
#ifndef BTL_MCA_MEMORY_CACHE_H
#define BTL_MCA_MEMORY_CACHE_H

#include <pthread.h>
#include <sys/queue.h>

#include "btl/mca/memory/intervals.h"

struct cache;

struct cache_client {
    /* The region will never be used again. Runs under the cache's lock, on any thread. */
    void (*retire)(void *region);
    /*
     * Calls cache_forget on every mapping whose pages can go with no call of cache_forget. Returns
     * how many mappings it looked at, or -1 if it could not see them all.
     */
    long (*survey)(struct cache *cache);
};

/* Whole pages, at least one, and a bit for each right. */
struct cache_request {
    uintptr_t start, end;
    unsigned rights;
};

struct cache_entry {
    struct interval range;
    void *region;
    unsigned rights, users;
    bool is_findable;
    uint64_t surveys_before;       /* how many there had been when the entry was added */
    TAILQ_ENTRY(cache_entry) link; /* in the list that its state puts it in */
};

TAILQ_HEAD(cache_list, cache_entry);

/* A table of the grains in which buffers start. Where two collide, a buffer passes for sighted. */
enum { SIGHTING_GRAIN = 16 * 1024, SIGHTINGS = 4096 };

struct cache {
    pthread_mutex_t lock;
    struct interval *findable;
    struct cache_list busy, idle /* the longest idle first */, spare;
    struct cache_client client;
    uint64_t surveys;
    long survey_debt;             /* in mappings */
    uintptr_t sighted[SIGHTINGS]; /* a grain's number plus one, or 0 */
};

/* The lock is never destroyed, so a cache_forget that comes after cache_clear is harmless. */
#define CACHE_INITIALIZER(cache, retire, survey)                                                   \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .busy = TAILQ_HEAD_INITIALIZER((cache).busy),           \
        .idle = TAILQ_HEAD_INITIALIZER((cache).idle),                                              \
        .spare = TAILQ_HEAD_INITIALIZER((cache).spare), .client = {retire, survey},                \
    }

/*
 * Returns an entry that covers the request, with one more user. Otherwise returns NULL, and adds to
 * the request the rights that the same pages have been used with, so that one region serves all.
 */
struct cache_entry *cache_find(struct cache *cache, struct cache_request *request);
/*
 * Returns an entry with one user, or NULL if the heap is exhausted. Unless it `is_findable`, it is
 * that user's alone.
 */
struct cache_entry *cache_add(struct cache *cache, const struct cache_request *request,
                              void *region, bool is_findable);
void cache_put(struct cache *cache, struct cache_entry *entry);
/* Notes a buffer that starts here. Returns whether one has before, since these pages came. */
bool cache_sight(struct cache *cache, uintptr_t start);

/* The pages are going. A region that touches them is retired once it has no user. */
void cache_forget(struct cache *cache, uintptr_t start, uintptr_t end);
/* Retires the region that has been idle longest. Returns false if none is idle. */
bool cache_evict(struct cache *cache);
/* Frees every entry. Idle regions are retired, and those in use are left to the caller. */
void cache_clear(struct cache *cache);

#endif
