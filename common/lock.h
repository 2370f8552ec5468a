/*
 * A mutex whose free case is inlined. A message under threads takes it three times, and the calls
 * to pthread's would cost more than posting the message does. A waiter sleeps on a futex.
 */
#ifndef COMMON_LOCK_H
#define COMMON_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "common/util.h"

enum { LOCK_FREE, LOCK_HELD, LOCK_HAS_WAITERS };

/* All zeros is a free lock. */
struct lock {
    atomic_int state;
};

void lock_wait(struct lock *lock);
void lock_wake_one(struct lock *lock);

static ALWAYS_INLINE bool lock_try(struct lock *lock)
{
    int expected = LOCK_FREE;

    return atomic_compare_exchange_strong_explicit(&lock->state, &expected, LOCK_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

static ALWAYS_INLINE void lock_take(struct lock *lock)
{
    if (unlikely(!lock_try(lock)))
        lock_wait(lock);
}

static ALWAYS_INLINE void lock_release(struct lock *lock)
{
    if (unlikely(atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) ==
                 LOCK_HAS_WAITERS))
        lock_wake_one(lock);
}

#endif
