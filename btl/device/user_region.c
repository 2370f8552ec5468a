/* On which adapters the user's memory is pinned, and how atomics on that memory are served. */
#include <errno.h>
#include <unistd.h>

#include "btl/device/device_set.h"

/* For later connections: their QPs, receive queues, rings and send buffers. */
enum { RESERVE_SHARE = 8, LARGEST_RESERVE = 16 * MIB };

static bool wants_memory(const struct adapter *adapter)
{
    FOR_EACH_RAIL_OF (rail, adapter)
        if (rail_works(rail) && rail->is_near)
            return true;
    return adapter->state == ADAPTER_STARTED;
}

/* Locked memory that the user's regions must leave, for later connections and failovers. */
static uint64_t reserve(const struct transport *transport)
{
    uint64_t bytes = MIN(transport->memlock_limit / RESERVE_SHARE, (uint64_t)LARGEST_RESERVE);

    FOR_EACH_ADAPTER (adapter, transport)
        if (adapter->state != ADAPTER_STARTED)
            bytes += adapter_start_bytes(adapter);
    return bytes;
}

/* A privileged process may pass its limit, and only an attempt to pass it can tell. */
static bool limit_binds(struct adapter *adapter)
{
    struct transport *transport = adapter->transport;
    struct device_set *devices = devices_of(transport);
    uint64_t pinned = MIN(transport->counters[COUNTER_PINNED], transport->memlock_limit);

    if (devices->memlock == LIMIT_UNTRIED)
        devices->memlock =
            region_could_pin(adapter, transport->memlock_limit - pinned + getpagesize())
                ? LIMIT_IS_WAIVED
                : LIMIT_BINDS;
    return devices->memlock == LIMIT_BINDS;
}

static bool make_room(struct adapter *adapter, size_t length)
{
    struct transport *transport = adapter->transport;
    uint64_t limit = transport->memlock_limit, needed = length + reserve(transport);

    if (limit == UINT64_MAX)
        return true;
    while (transport->counters[COUNTER_PINNED] + needed > limit && limit_binds(adapter)) {
        errno = ENOMEM;
        if (needed > limit || !regions_reclaim(transport))
            return false;
    }
    return true;
}

void region_refresh(struct transport *transport, struct region *region)
{
    /* An adapter's own buffers are pinned first, or the user's could leave no room for them. */
    FOR_EACH_ADAPTER (adapter, transport)
        if (!region->mrs[adapter->index] && wants_memory(adapter) && adapter_start(adapter) &&
            make_room(adapter, region->length))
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
    if (!(access & IBV_ACCESS_REMOTE_ATOMIC))
        return region;
    if (devices->serves_atomics_in_hardware && region->mrs[0] &&
        atomic_support_of(&devices->adapters[0]) >= ATOMIC_SUPPORT_SWAPPED)
        region_serve_atomics_on(region, &devices->adapters[0]);
    /* The tick asks the connected peers for atomic QPs, while they too are creating the window. */
    if (!devices->has_windows)
        transport_request_tick(transport);
    devices->has_windows = true;
    return region;
}
