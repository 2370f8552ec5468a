/* Registering the user's memory for Open MPI, through the cache. */
#include "btl/mca/memory/memory.h"

#include <unistd.h>

#include "btl/mca/memory/device.h"
#include "btl/mca/memory/hooks.h"
#include "btl/mca/memory/mappings.h"

enum { LONGEST_COPIED = 128 * KIB };

static void retire(void *region)
{
    region_retire(verbs.transport, region);
}

static struct cache cache = CACHE_INITIALIZER(cache, retire, mappings_survey);
static unsigned long long hits, misses;
static uintptr_t page_size;

static unsigned access_of(uint32_t flags)
{
    const uint32_t writes = MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE |
                            MCA_BTL_REG_FLAG_REMOTE_ATOMIC;

    return (flags & writes ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
           (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static struct region *reuse_region(struct cache_request *request)
{
    verbs_lock();

    const struct cache_entry *entry = hooks_work() ? cache_find(&cache, request) : NULL;
    if (entry) {
        hits++;
        region_refresh(verbs.transport, entry->region);
    }
    verbs_unlock();
    return entry ? entry->region : NULL;
}

static struct region *open_region(const struct cache_request *request, bool may_be_cached)
{
    verbs_lock();
    may_be_cached = may_be_cached && hooks_work();
    misses++;
    regions_close_retired(verbs.transport);

    struct region *region = region_open(verbs.transport, (void *)request->start,
                                        request->end - request->start, request->rights);
    struct cache_entry *entry = region ? cache_add(&cache, request, region, may_be_cached) : NULL;
    if (entry)
        region_set_client_data(region, entry);
    else if (region)
        region_close(verbs.transport, region);
    verbs_unlock();
    return entry ? region : NULL;
}

/*
 * Registering a middle-sized buffer at both ends takes longer than copying it, so it waits until
 * the buffer returns. Only a PML's send asks for remote reads alone, and a PML that is refused
 * copies. osc/rdma would try again for ever.
 */
static bool is_better_copied(const void *address, size_t length, uint32_t flags)
{
    return flags == MCA_BTL_REG_FLAG_REMOTE_READ && length > SIGHTING_GRAIN &&
           length <= LONGEST_COPIED && !cache_sight(&cache, (uintptr_t)address);
}

/*
 * A region is never widened beyond the pages of its buffer. Hooks report a release before it
 * happens, so a neighbour's pages could be pinned after their report and before their end.
 */
static mca_btl_base_registration_handle_t *
register_memory(mca_btl_base_module_t *module UNUSED,
                struct mca_btl_base_endpoint_t *endpoint UNUSED, void *address, size_t length,
                uint32_t flags)
{
    char *last = (char *)address + MAX(length, 1) - 1;
    struct cache_request request = {.start = (uintptr_t)address & ~(page_size - 1),
                                    .end = align_up((uintptr_t)last + 1, page_size),
                                    .rights = access_of(flags)};
    struct region *region = reuse_region(&request);

    if (!region && !is_better_copied(address, length, flags))
        region = open_region(&request, !mappings_in_library(address) && !mappings_in_library(last));
    return handle_of(region);
}

static int deregister_memory(mca_btl_base_module_t *module UNUSED,
                             mca_btl_base_registration_handle_t *handle)
{
    verbs_lock();
    cache_put(&cache, region_client_data(region_of(handle)));
    regions_close_retired(verbs.transport);
    verbs_unlock();
    return OPAL_SUCCESS;
}

void verbs_reclaim(void *context UNUSED)
{
    cache_evict(&cache);
}

void verbs_rcache_open(void)
{
    page_size = getpagesize();
    hits = misses = 0;
    hooks_start(&cache);
    device_start();
}

void verbs_rcache_close(void)
{
    device_stop();
    hooks_stop();
    cache_clear(&cache);
    if (verbs.transport)
        regions_close_retired(verbs.transport);
}

static void register_counter(const char *name, const char *help, unsigned long long *counter)
{
    mca_base_component_pvar_register(
        &verbs_module.btl_component->btl_version, name, help, OPAL_INFO_LVL_4,
        MCA_BASE_PVAR_CLASS_GENERIC, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
        MCA_BASE_VAR_BIND_NO_OBJECT, MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS,
        NULL, NULL, NULL, counter);
}

void verbs_memory_init(void)
{
    verbs_module.btl_registration_handle_size = sizeof(struct region_handle);
    verbs_module.btl_register_mem = register_memory;
    verbs_module.btl_deregister_mem = deregister_memory;
    register_counter("cache_hits", "Buffers that were found registered", &hits);
    register_counter("cache_misses", "Buffers that had to be registered", &misses);
}
