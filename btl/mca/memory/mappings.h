/* Memory whose pages can go with no call that a release hook sees, and so must not be cached. */
#ifndef BTL_MCA_MEMORY_MAPPINGS_H
#define BTL_MCA_MEMORY_MAPPINGS_H

#include "btl/mca/memory/cache.h"

/*
 * Whether the address is in a shared library, which the loader unmaps with its own system calls.
 * Before glibc 2.35 this takes the loader's lock, under which constructors run: hold no lock that
 * one of those may want.
 */
bool mappings_in_library(const void *address);

/*
 * A cache_client's survey. It has the cache forget files and shared memory, in which another
 * process, or a call on the file, can replace pages.
 */
long mappings_survey(struct cache *cache);

#endif
