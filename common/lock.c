#include "common/lock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A thread that has waited cannot know that it was the last, so it keeps the mark. */
void lock_wait(struct lock *lock)
{
    while (atomic_exchange_explicit(&lock->state, LOCK_HAS_WAITERS, memory_order_acquire) !=
           LOCK_FREE)
        syscall(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE, LOCK_HAS_WAITERS, NULL);
}

void lock_wake_one(struct lock *lock)
{
    syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
}
