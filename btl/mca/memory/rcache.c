/* The registration cache. */
#include "btl/mca/memory/memory.h"

mca_rcache_base_module_t *verbs_rcache;

struct registration {
    mca_rcache_base_registration_t base;
    struct region *region;
};

static int open_region(void *context UNUSED, void *address, size_t length,
                       mca_rcache_base_registration_t *base)
{
    int32_t rights = base->access_flags;
    unsigned access = (rights & MCA_RCACHE_ACCESS_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
                      (rights & MCA_RCACHE_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                      (rights & MCA_RCACHE_ACCESS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
                      (rights & MCA_RCACHE_ACCESS_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);

    /* Only verbs_reclaim asks for this, and it holds the lock. */
    if (base->flags & MCA_RCACHE_FLAGS_CACHE_BYPASS)
        return OPAL_ERR_NOT_SUPPORTED;
    verbs_lock();
    regions_close_retired(verbs.transport);
    struct region *region = region_open(verbs.transport, address, length, access);
    verbs_unlock();
    if (!region)
        return OPAL_ERR_OUT_OF_RESOURCE;
    region_set_client_data(region, base);
    ((struct registration *)base)->region = region;
    return OPAL_SUCCESS;
}

/* The cache may hold its lock here, and we evict while holding ours: so this must not take ours. */
static int retire_region(void *context UNUSED, mca_rcache_base_registration_t *base)
{
    region_retire(verbs.transport, ((struct registration *)base)->region);
    return OPAL_SUCCESS;
}

void verbs_reclaim(void *context UNUSED)
{
    mca_rcache_base_registration_t *never;

    if (!verbs_rcache)
        return;
    /* The cache lets go of freed buffers only when it is asked to register something. */
    verbs_rcache->rcache_register(verbs_rcache, &never, 1, MCA_RCACHE_FLAGS_CACHE_BYPASS, 0,
                                  &never);
    verbs_rcache->rcache_evict(verbs_rcache);
}

bool verbs_rcache_open(void)
{
    mca_rcache_base_resources_t resources = {.cache_name = "btl.verbs",
                                             .sizeof_reg = sizeof(struct registration),
                                             .register_mem = open_region,
                                             .deregister_mem = retire_region};

    verbs_rcache = mca_rcache_base_module_create("grdma", NULL, &resources);
    if (verbs_rcache)
        verbs_hooks_start();
    else
        log_notice(&verbs_log, "Open MPI's registration cache is missing. Do not exclude grdma "
                               "from the rcache parameter.");
    return verbs_rcache;
}

void verbs_rcache_close(void)
{
    verbs_hooks_stop();
    if (verbs_rcache)
        mca_rcache_base_module_destroy(verbs_rcache);
    verbs_rcache = NULL;
}

static mca_btl_base_registration_handle_t *
register_memory(mca_btl_base_module_t *module UNUSED,
                struct mca_btl_base_endpoint_t *endpoint UNUSED, void *address, size_t length,
                uint32_t flags)
{
    mca_rcache_base_registration_t *base;

    verbs_hooks_check();
    if (verbs_rcache->rcache_register(verbs_rcache, address, length, 0,
                                      flags & MCA_BTL_REG_FLAG_ACCESS_ANY, &base) != OPAL_SUCCESS)
        return NULL;

    struct region *region = ((struct registration *)base)->region;
    verbs_lock();
    region_refresh(verbs.transport, region);
    verbs_unlock();
    return handle_of(region);
}

static int deregister_memory(mca_btl_base_module_t *module UNUSED,
                             mca_btl_base_registration_handle_t *handle)
{
    int status =
        verbs_rcache->rcache_deregister(verbs_rcache, region_client_data(region_of(handle)));

    verbs_lock();
    regions_close_retired(verbs.transport);
    verbs_unlock();
    return status;
}

void verbs_memory_init(void)
{
    verbs_module.btl_registration_handle_size = sizeof(struct region_handle);
    verbs_module.btl_register_mem = register_memory;
    verbs_module.btl_deregister_mem = deregister_memory;
}
