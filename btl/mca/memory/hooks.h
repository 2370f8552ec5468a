/* Hearing of the memory that the process gives back, so that the cache can forget it. */
#ifndef BTL_MCA_MEMORY_HOOKS_H
#define BTL_MCA_MEMORY_HOOKS_H

#include "btl/mca/memory/cache.h"

/* Installs Open MPI's hooks, unless mpi_leave_pinned is 0. The cache must never be freed. */
void hooks_start(struct cache *cache);
/*
 * Before each use of the cache, with the lock held. If the hooks have changed, drops the lock for a
 * moment, and empties the cache.
 */
bool hooks_work(void);
void hooks_stop(void);

/*
 * patches.c: each replaces Open MPI's patch of the C library's function with one that reports more
 * to the same listeners. Open MPI removes them along with its own.
 */
void patch_mremap(void *function);
void patch_madvise(void *function);
/* Linux 5.18 and 6.13 added these, and neither Open MPI nor UCX knows that they discard pages. */
enum { ADVICE_DONTNEED_LOCKED = 24, ADVICE_GUARD_INSTALL = 102 };
bool advice_discards(int advice);

#endif
