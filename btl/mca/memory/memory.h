/* The user's memory: registering it for Open MPI, and caching the registrations. */
#ifndef BTL_MCA_MEMORY_MEMORY_H
#define BTL_MCA_MEMORY_MEMORY_H

#include "btl/mca/base/state.h"

#pragma GCC visibility push(hidden)

static inline struct region *region_of(mca_btl_base_registration_handle_t *handle)
{
    return handle ? region_of_handle((struct region_handle *)handle) : NULL;
}

static inline mca_btl_base_registration_handle_t *handle_of(struct region *region)
{
    return region ? (mca_btl_base_registration_handle_t *)region_handle(region) : NULL;
}

/* Adds its functions to the module, after verbs_rdma_init has. */
void verbs_memory_init(void);
void verbs_rcache_open(void);
void verbs_rcache_close(void);
void verbs_reclaim(void *context);

#pragma GCC visibility pop

#endif
