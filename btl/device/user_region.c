/* On which adapters the user's memory is pinned, and how atomics on that memory are served. */
#include <errno.h>
#include <string.h>

#include "btl/device/device_set.h"

/* A short buffer never makes a peer connect further rails, so only those in use need to pin it. */
static bool wants_memory(const struct adapter *adapter, const struct region *region)
{
    bool is_short = region->length < STRIPE_FROM && !(region->access & IBV_ACCESS_REMOTE_ATOMIC);

    FOR_EACH_ADAPTER (each, adapter->transport)
        if (is_short && each->conn_count > 0)
            return adapter->conn_count > 0;
    FOR_EACH_RAIL_OF (rail, adapter)
        if (rail_works(rail) && rail_is_main(rail))
            return true;
    return adapter->state == ADAPTER_STARTED;
}

/* The lock limit has its own advice, and a lost adapter its own notice. */
static void report_refusal(struct adapter *adapter, const struct region *region, int error)
{
    struct device_set *devices = devices_of(adapter->transport);

    if (error == ENOMEM || error == EIO || error == ENODEV || devices->has_reported_refusal)
        return;
    devices->has_reported_refusal = true;
    log_notice(&adapter->transport->log,
               "%s cannot register a buffer of %zu bytes: %s. Such buffers are copied, which is "
               "slower.%s",
               adapter->name, region->length, strerror(error),
               ibv_is_fork_initialized() == IBV_FORK_ENABLED
                   ? " If it lies in huge pages, set RDMAV_HUGEPAGES_SAFE=1."
                   : "");
}

void region_refresh(struct transport *transport, struct region *region)
{
    /* An adapter's own buffers are pinned first, or the user's could leave no room for them. */
    FOR_EACH_ADAPTER (adapter, transport)
        if (!region->mrs[adapter->index] && wants_memory(adapter, region) &&
            adapter_start(adapter) && lock_budget_fit_user(adapter, region->length) &&
            !region_pin(region, adapter))
            report_refusal(adapter, region, errno);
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
