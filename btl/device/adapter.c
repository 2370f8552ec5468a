#include "btl/device/adapter.h"

#include <errno.h>
#include <stdio.h>

#include "btl/device/device_set.h"
#include "btl/device/recv_queue.h"

enum {
    SEND_DEPTH = 128,
    SHARED_RECEIVE_DEPTH = 64,
    SHARED_RECEIVE_CEILING = 512,
    PRIVATE_RECEIVE_DEPTH = 24,
    IWARP_RECEIVE_DEPTH = 48,
    FEWEST_DATAGRAMS = 64,
    MOST_DATAGRAMS = 1024,
    MAX_FRAGS = 1024,
    FEWEST_PEERS = 16, /* room for some that are spawned later */
    MOST_PEERS = 4096, /* beyond these, the CQ grows no more */
    CQE_SIZE = 128,    /* the usual 64 bytes, and a driver may round the count up to double */
    IWARP_FLUSH_MR_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};

static unsigned within(unsigned wanted, int limit, unsigned share_of_cq)
{
    return MAX(MIN(MIN(wanted, (unsigned)limit), share_of_cq), 1);
}

void adapter_choose_sizes(struct adapter *adapter)
{
    const struct transport *transport = adapter->transport;
    const struct device_set *devices = devices_of(transport);
    const struct ibv_device_attr *limits = &adapter->abilities.attributes;
    unsigned quarter = limits->max_cqe / 4;
    uint64_t peers = MIN(MAX(transport->peer_count, (unsigned)FEWEST_PEERS), (unsigned)MOST_PEERS),
             receives;

    adapter->send_depth = within(SEND_DEPTH, limits->max_qp_wr, quarter / 2);
    /* When many ranks connect to one, each datagram that finds no receive is sent repeatedly. */
    adapter->ud_depth = within(MAX(peers * MOST_DATAGRAMS / MOST_PEERS, (uint64_t)FEWEST_DATAGRAMS),
                               limits->max_qp_wr, quarter / 2 / limits->phys_port_cnt);
    adapter->max_frags = within(MAX_FRAGS, MAX_FRAGS, quarter / 2);
    if (adapter->abilities.has_srq) {
        uint64_t affordable = devices_pin_share(transport) / LARGE_BUFFER_SIZE;

        adapter->receive_depth = within(SHARED_RECEIVE_DEPTH, limits->max_srq_wr, quarter);
        adapter->receive_ceiling =
            within(MIN(affordable, (uint64_t)SHARED_RECEIVE_CEILING), limits->max_srq_wr, quarter);
        receives = adapter->receive_ceiling = MAX(adapter->receive_ceiling, adapter->receive_depth);
    } else {
        unsigned wanted = adapter->abilities.is_iwarp ? IWARP_RECEIVE_DEPTH : PRIVATE_RECEIVE_DEPTH;

        adapter->receive_depth = within(wanted, limits->max_qp_wr, quarter / 4);
        adapter->receive_ceiling = adapter->receive_depth;
        receives = peers * limits->phys_port_cnt * adapter->receive_depth;
    }

    /*
     * On iWARP, a message that finds no receive ends the connection. A third of the receives is
     * for messages, a third for their ACKs, and the rest may wait to be posted again.
     */
    adapter->window = MAX(adapter->receive_depth / (adapter->abilities.is_iwarp ? 3 : 1), 1);

    /*
     * Room for a flush of everything outstanding. Among many peers, the pools bound that. With XRC,
     * the receives of peers that use RC are left out, as they are few.
     */
    uint64_t pooled = devices->small_buffers.ceiling + devices->large_buffers.ceiling;
    uint64_t sends = MIN(peers * limits->phys_port_cnt * adapter->send_depth,
                         pooled + adapter->max_frags + 8 * peers);
    uint64_t datagrams = 2 * adapter->ud_depth * limits->phys_port_cnt;
    /* A CQ overrun costs a reopening of the adapter, which beats not starting. */
    sends = MIN(sends, MAX(devices_pin_share(transport) / CQE_SIZE, pooled));
    adapter->cq_size = MIN(sends + receives + datagrams, (uint64_t)limits->max_cqe);
}

void adapter_init(struct adapter *adapter, struct transport *transport, unsigned index,
                  const struct surveyed_port *port, bool uses_xrc)
{
    *adapter = (struct adapter){
        .transport = transport, .index = index, .uses_xrc = uses_xrc, .abilities = port->abilities};
    snprintf(adapter->name, sizeof adapter->name, "%s", port->device);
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
    adapter->cq = CREATE_RECLAIMING(
        transport, ibv_create_cq(adapter->context, adapter->cq_size, NULL, NULL, 0));
    if (!adapter->cq || (adapter->uses_xrc && !xrc_domain_open(adapter)))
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
    if (!buffer_pools_start(adapter))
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
           (uint64_t)adapter->receive_depth * LARGE_BUFFER_SIZE;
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
    if (adapter->cq)
        ibv_destroy_cq(adapter->cq);
    if (adapter->pd)
        ibv_dealloc_pd(adapter->pd);
    if (adapter->context)
        ibv_close_device(adapter->context);
    adapter->shared_receives = NULL;
    adapter->flush_mr = NULL;
    adapter->events = NULL;
    adapter->cq = NULL;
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
