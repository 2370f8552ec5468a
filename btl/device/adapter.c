#include "btl/device/adapter.h"

#include <errno.h>
#include <stdio.h>

#include "btl/device/device_set.h"
#include "btl/device/recv_queue.h"

enum {
    IWARP_FLUSH_MR_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
    XRC_MOST_INLINE = 204, /* with XRC's header, that fills a WQE of 256 bytes on mlx5 */
};

void adapter_choose_sizes(struct adapter *adapter)
{
    adapter->sizes = queue_sizes_choose(adapter->transport, &adapter->abilities);
}

void adapter_init(struct adapter *adapter, struct transport *transport, unsigned index,
                  const struct surveyed_port *port, bool uses_xrc)
{
    *adapter = (struct adapter){
        .transport = transport, .index = index, .uses_xrc = uses_xrc, .abilities = port->abilities};
    snprintf(adapter->name, sizeof adapter->name, "%s", port->device);
    if (uses_xrc)
        adapter->abilities.max_inline =
            MIN(adapter->abilities.max_inline, (uint32_t)XRC_MOST_INLINE);
}

struct rail *adapter_next_rail(const struct adapter *adapter, struct rail *rail)
{
    struct device_set *devices = devices_of(adapter->transport);

    for (rail = rail ? rail + 1 : devices->rails; rail < devices->rails + devices->rail_count;
         rail++)
        if (rail->adapter == adapter)
            return rail;
    return NULL;
}

bool adapter_has_worked(const struct adapter *adapter)
{
    FOR_EACH_RAIL_OF (rail, adapter)
        if (rail->traits.megabits > 0)
            return true;
    return false;
}

static void set_state(struct adapter *adapter, enum adapter_state state)
{
    adapter->state = state;
    devices_choose_polled(adapter->transport);
}

static bool create_resources(struct adapter *adapter, async_event_handler *handler)
{
    struct transport *transport = adapter->transport;

    if (!(adapter->context = device_open(adapter->name)) ||
        !(adapter->pd = ibv_alloc_pd(adapter->context)))
        return false;
    posting_choose(adapter);
    if ((adapter->index == 0 && !posting_open_cq(adapter)) ||
        (adapter->uses_xrc && !xrc_domain_open(adapter)))
        return false;
    adapter->events = async_device_add(transport->base, adapter->context, handler, adapter);
    return adapter->events;
}

bool adapter_open(struct adapter *adapter, async_event_handler *handler)
{
    ASSERT(adapter->state == ADAPTER_CLOSED);
    adapter->generation++;
    if (!create_resources(adapter, handler)) {
        int error = errno;

        adapter_close(adapter);
        errno = error;
        return false;
    }
    set_state(adapter, ADAPTER_OPEN);
    return true;
}

bool adapter_start(struct adapter *adapter)
{
    if (adapter->state != ADAPTER_OPEN) {
        errno = ENODEV;
        return adapter->state == ADAPTER_STARTED;
    }
    if (!posting_open_cq(adapter) || !buffer_pools_start(adapter))
        return false;

    unsigned access = adapter->abilities.is_iwarp ? IWARP_FLUSH_MR_ACCESS : IBV_ACCESS_LOCAL_WRITE;
    if (!adapter->flush_mr &&
        !(adapter->flush_mr = region_allocate(adapter->transport, 2, access, adapter)))
        return false;
    if (adapter->abilities.has_srq &&
        !(adapter->shared_receives = recv_queue_open(adapter, NULL, 0)))
        return false;
    set_state(adapter, ADAPTER_STARTED);
    return true;
}

uint64_t adapter_start_bytes(const struct adapter *adapter)
{
    /* Without an SRQ, as much goes to the first connection's own receives. */
    return buffer_pools_bytes(adapter->transport) +
           (uint64_t)adapter->sizes.receive_depth * LARGE_BUFFER_SIZE +
           (adapter->cq.verbs ? 0 : (uint64_t)adapter->sizes.cq_size * adapter->sizes.cqe_size);
}

void adapter_close(struct adapter *adapter)
{
    ASSERT(adapter->conn_count == 0);
    set_state(adapter, ADAPTER_CLOSED);
    FOR_EACH_RAIL_OF (rail, adapter) {
        ASSERT(!rail->connector_state);
        qp_reaper_run(rail, true);
    }
    if (adapter->shared_receives)
        recv_queue_close(adapter->shared_receives);
    xrc_domain_close(adapter);
    if (adapter->flush_mr)
        region_close(adapter->transport, adapter->flush_mr);
    regions_unpin(adapter);
    if (adapter->events)
        async_device_remove(adapter->events);
    cq_close(&adapter->cq);
    if (adapter->pd)
        ibv_dealloc_pd(adapter->pd);
    if (adapter->context)
        ibv_close_device(adapter->context);
    adapter->shared_receives = NULL;
    adapter->flush_mr = NULL;
    adapter->events = NULL;
    adapter->pd = NULL;
    adapter->context = NULL;
}

void adapter_fail(struct adapter *adapter, const char *cause)
{
    if (!adapter_is_open(adapter))
        return;
    if (adapter->conn_count > 0)
        transport_report(adapter->transport, "%s failed (%s). It will be opened again.",
                         adapter->name, cause);
    set_state(adapter, ADAPTER_FAILED);
    transport_request_tick(adapter->transport);
}

bool adapter_take_reopen_turn(struct adapter *adapter)
{
    if (adapter->state != ADAPTER_CLOSED || transport_now(adapter->transport) < adapter->reopen_at)
        return false;
    adapter->reopen_at = transport_now(adapter->transport) + ADAPTER_REOPEN_INTERVAL;
    devices_note_ports_seen(adapter->transport);
    return true;
}

void adapter_count_conn(struct adapter *adapter, int change)
{
    adapter->conn_count += change;
    devices_choose_polled(adapter->transport);
}
