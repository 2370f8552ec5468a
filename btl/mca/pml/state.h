/* What all of the PML shares: its lock, its counters, and the way to end the job. */
#ifndef BTL_MCA_PML_STATE_H
#define BTL_MCA_PML_STATE_H

#include "btl/mca/pml/series.h"

#include "common/assert.h"

/* For what one thread publishes to others that hold no lock. */
#define LOAD_ACQUIRE(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE_RELEASE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* The usual message, which is sent at once and meets a posted receive, is not counted. */
enum lean_counter {
    COUNT_UNEXPECTED,
    COUNT_OUT_OF_ORDER,
    COUNT_BEFORE_COMM,
    COUNT_BACKLOGGED,
    COUNT_BUFFERED,
    COUNT_FETCHED,
    COUNT_STREAMED,
    COUNTERS,
};

struct lean_state {
    bool is_ending; /* the communicators are gone, and what a BTL still reports is of no use */
    size_t counts[COUNTERS];
    pthread_mutex_t lock;
};

extern struct lean_state lean __attribute__((visibility("hidden")));

/*
 * One lock guards the queues, tables and pools. It is never held in a call to a BTL, nor while a
 * request completes, since both may call the PML again.
 */
static ALWAYS_INLINE void lean_lock(void)
{
    if (opal_using_threads())
        pthread_mutex_lock(&lean.lock);
}

static ALWAYS_INLINE void lean_unlock(void)
{
    if (opal_using_threads())
        pthread_mutex_unlock(&lean.lock);
}

static inline void lean_count(enum lean_counter counter)
{
    if (opal_using_threads())
        __atomic_fetch_add(&lean.counts[counter], 1, __ATOMIC_RELAXED);
    else
        lean.counts[counter]++;
}

void lean_print_stats(void);
_Noreturn void lean_abort(const char *format, ...) PRINTF_LIKE(1);

/* A message that has come cannot be refused, so the job ends when memory does. */
static ALWAYS_INLINE void *lean_need(void *memory)
{
    if (unlikely(!memory))
        lean_abort("memory has run out.");
    return memory;
}

/* With the lock held: a table that names operations on the wire. */
uint64_t lean_key_add(opal_hash_table_t *table, void *operation);
/* Ends the job if the key names nothing. */
void *lean_key_find(opal_hash_table_t *table, uint64_t key);
void lean_table_init(opal_hash_table_t *table);

#endif
