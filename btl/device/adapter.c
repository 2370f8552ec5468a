#include "btl/device/adapter.h"

#include <errno.h>
#include <stdio.h>

#include "async/device.h"
#include "btl/conn/xrc_recv.h"
#include "btl/conn/xrc_send.h"
#include "btl/device/qp_reaper.h"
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
    FEWEST_PEERS = 16,     /* room for some that are spawned later */
    MOST_PEERS = 4096,     /* beyond these, the completion queue grows no more */
    COMPLETION_SIZE = 128, /* the usual 64 bytes, and a driver may round the count up to double */
    IWARP_FLUSH_MR_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
};
#define REOPEN_INTERVAL (200 * MILLISECOND)

static unsigned within(unsigned wanted, int limit, unsigned share_of_cq)
{
    return MAX(MIN(MIN(wanted, (unsigned)limit), share_of_cq), 1);
}

static void choose_sizes(struct adapter *adapter)
{
    const struct transport *transport = adapter->transport;
    const struct ibv_device_attr *limits = &adapter->abilities.attributes;
    unsigned quarter = limits->max_cqe / 4;
    uint64_t peers = MIN(MAX(transport->peer_count, (unsigned)FEWEST_PEERS), (unsigned)MOST_PEERS),
             receives;

    adapter->send_depth = within(SEND_DEPTH, limits->max_qp_wr, quarter / 2);
    /* When many call on one rank, each datagram that finds no receive is sent again and again. */
    adapter->ud_depth = within(MAX(peers * MOST_DATAGRAMS / MOST_PEERS, (uint64_t)FEWEST_DATAGRAMS),
                               limits->max_qp_wr, quarter / 2 / limits->phys_port_cnt);
    adapter->max_frags = within(MAX_FRAGS, MAX_FRAGS, quarter / 2);
    if (adapter->abilities.has_srq) {
        uint64_t affordable = transport_pin_share(transport) / LARGE_BUFFER_SIZE;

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
     * On iWARP, a message that finds no receive ends the connection. A third is for messages, as
     * much for their acknowledgements, and the rest for receives that wait to be posted again.
     */
    adapter->window = MAX(adapter->receive_depth / (adapter->abilities.is_iwarp ? 3 : 1), 1);

    /*
     * Room for a flush of everything outstanding. Among many peers, the pools bound that. With XRC,
     * the receives of peers that use RC are left out, as they are few.
     */
    uint64_t pooled = transport->small_buffers.ceiling + transport->large_buffers.ceiling;
    uint64_t sends = MIN(peers * limits->phys_port_cnt * adapter->send_depth,
                         pooled + adapter->max_frags + 8 * peers);
    uint64_t datagrams = 2 * adapter->ud_depth * limits->phys_port_cnt;
    /* An overrun costs a reopening of the adapter, which beats not starting. */
    sends = MIN(sends, MAX(transport_pin_share(transport) / COMPLETION_SIZE, pooled));
    adapter->cq_size = MIN(sends + receives + datagrams, (uint64_t)limits->max_cqe);
}

void adapter_init(struct adapter *adapter, struct transport *transport,
                  const struct surveyed_port *port)
{
    *adapter = (struct adapter){.transport = transport,
                                .index = adapter - transport->adapters,
                                .abilities = port->abilities};
    snprintf(adapter->name, sizeof adapter->name, "%s", port->device);
}

struct rail *adapter_next_rail(const struct adapter *adapter, struct rail *rail)
{
    struct transport *transport = adapter->transport;

    for (rail = rail ? rail + 1 : transport->rails; rail < transport->rails + transport->rail_count;
         rail++)
        if (rail->adapter == adapter)
            return rail;
    return NULL;
}

/* One without channels can only get handshakes, and the chores poll it often enough for those. */
static void choose_polled(struct transport *transport)
{
    bool any_in_use = false;

    for (unsigned i = 0; i < transport->adapter_count; i++)
        any_in_use |= transport->adapters[i].conn_count > 0;

    struct adapter **polled = transport->polled;
    for (unsigned i = 0; i < transport->adapter_count; i++) {
        struct adapter *adapter = &transport->adapters[i];

        if (adapter_is_open(adapter) && (adapter->conn_count > 0 || (!any_in_use && i == 0)))
            *polled++ = adapter;
    }
    while (polled < transport->polled + MAX_RAILS)
        *polled++ = NULL;
}

static bool create_resources(struct adapter *adapter)
{
    struct transport *transport = adapter->transport;

    if (!(adapter->context = device_open(adapter->name)) ||
        !(adapter->pd = ibv_alloc_pd(adapter->context)))
        return false;
    while (!(adapter->cq = ibv_create_cq(adapter->context, adapter->cq_size, NULL, NULL, 0)))
        if (!transport_reclaim(transport))
            return false;
    if (adapter->uses_xrc && !xrc_open_domain(adapter))
        return false;
    adapter->events =
        async_device_add(transport->base, adapter->context, adapter_handle_event, adapter);
    if (!adapter->events)
        return false;
    for (struct rail *rail = NULL; (rail = adapter_next_rail(adapter, rail));)
        if (!rail->connector->open(rail))
            return false;
    return true;
}

bool adapter_open(struct adapter *adapter)
{
    choose_sizes(adapter);
    adapter->generation++;
    if (!create_resources(adapter)) {
        int error = errno;

        adapter_close(adapter);
        errno = error;
        return false;
    }
    adapter->state = ADAPTER_OPEN;
    choose_polled(adapter->transport);
    for (struct rail *rail = NULL; (rail = adapter_next_rail(adapter, rail));)
        rail_query(rail);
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
    if (adapter->abilities.has_srq && !(adapter->shared_receives = recv_queue_open(adapter, NULL)))
        return false;
    adapter->state = ADAPTER_STARTED;
    return true;
}

void adapter_close(struct adapter *adapter)
{
    adapter->state = ADAPTER_CLOSED;
    choose_polled(adapter->transport);
    for (struct rail *rail = NULL; (rail = adapter_next_rail(adapter, rail));) {
        rail->connector->close(rail);
        qp_reaper_run(rail, true);
    }
    if (adapter->shared_receives)
        recv_queue_close(adapter->shared_receives);
    xrc_close_domain(adapter);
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
    adapter->state = ADAPTER_FAILED;
    choose_polled(adapter->transport);
    for (struct rail *rail = NULL; (rail = adapter_next_rail(adapter, rail));)
        rail_query(rail);
}

void adapter_tick(struct adapter *adapter)
{
    if (adapter_is_open(adapter)) {
        xrc_stalls_tick(adapter);
        return;
    }

    uint64_t now = transport_now(adapter->transport);
    if (adapter->state == ADAPTER_FAILED && adapter->conn_count == 0)
        adapter_close(adapter);
    if (adapter->state == ADAPTER_CLOSED && now >= adapter->reopen_at) {
        adapter->reopen_at = now + REOPEN_INTERVAL;
        adapter->transport->ports_seen_at = now;
        adapter_open(adapter);
    }
}

void adapter_count_conn(struct adapter *adapter, int change)
{
    adapter->conn_count += change;
    choose_polled(adapter->transport);
}

bool adapter_wants_memory(const struct adapter *adapter)
{
    for (struct rail *rail = NULL; (rail = adapter_next_rail(adapter, rail));)
        if (rail_works(rail) && rail->is_near)
            return true;
    return adapter->state == ADAPTER_STARTED;
}
