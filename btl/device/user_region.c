/* On which adapters the user's memory is pinned, and how atomics on that memory are served. */
#include "btl/device/device_set.h"

static bool wants_memory(const struct adapter *adapter)
{
    FOR_EACH_RAIL_OF (rail, adapter)
        if (rail_works(rail) && rail->is_near)
            return true;
    return adapter->state == ADAPTER_STARTED;
}

void region_refresh(struct transport *transport, struct region *region)
{
    /* An adapter's own buffers are pinned first, or the user's could leave no room for them. */
    FOR_EACH_ADAPTER (adapter, transport)
        if (!region->mrs[adapter->index] && wants_memory(adapter) && adapter_start(adapter))
            region_pin(region, adapter);
}

struct region *region_open(struct transport *transport, void *address, size_t length,
                           unsigned access)
{
    struct device_set *devices = devices_of(transport);
    struct region *region = region_wrap(transport, address, length, access);

    if (!region)
        return NULL;
    region_refresh(transport, region);
    if ((access & IBV_ACCESS_REMOTE_ATOMIC) && devices->serves_atomics_in_hardware &&
        region->mrs[0] && atomic_support_of(&devices->adapters[0]) >= ATOMIC_SUPPORT_SWAPPED)
        region_serve_atomics_on(region, &devices->adapters[0]);
    return region;
}
