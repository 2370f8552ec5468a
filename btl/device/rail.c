#include "btl/device/rail.h"

#include <stdio.h>
#include <string.h>

#include "async/apm.h"
#include "btl/connect/handshake.h"
#include "btl/connect/outage.h"
#include "btl/connect/path_search.h"
#include "btl/connect/ud/ah_cache.h"
#include "btl/device/qp_reaper.h"
#include "btl/message/send.h"

/* Events can be lost, so a port that does not work is asked again now and then. */
#define QUERY_INTERVAL (500 * MILLISECOND)
#define SUSPICION_DELAY (10 * MILLISECOND)

static struct rail_address address_of(const struct rail *rail, bool works)
{
    const struct port *port = &rail->port;
    const struct adapter *adapter = rail->adapter;
    bool uses_rdmacm = adapter->abilities.uses_rdmacm;
    bool migrates = adapter->transport->config.apm && !uses_rdmacm &&
                    apm_is_offered(&adapter->abilities.attributes, &port->attributes);
    struct rail_address address = {0};

    address.version = rail->published->address.version;
    address.qpn = rail->connector->number(rail);
    address.megabits = port->megabits;
    address.max_message = MAX(port->attributes.max_msg_sz, (uint32_t)LARGE_BUFFER_SIZE);
    address.lid = port->attributes.lid;
    address.lmc = uses_rdmacm ? 0 : port->attributes.lmc & 7;
    address.mtu = MAX(MIN(port->attributes.active_mtu, IBV_MTU_4096), IBV_MTU_256);
    address.adapter = adapter->index;
    address.flags = (works ? RAIL_WORKS : 0) | (rail->is_near ? RAIL_NEAR : 0) |
                    (port->attributes.flags & IBV_QPF_GRH_REQUIRED ? RAIL_NEEDS_GRH : 0) |
                    (migrates ? RAIL_MIGRATES : 0) | (uses_rdmacm ? RAIL_RDMACM : 0) |
                    (adapter->uses_xrc ? RAIL_XRC : 0);
    if (uses_rdmacm)
        address.ipoib_address = port->ipoib_address;
    address.gid_count = port->gid_count;
    for (unsigned i = 0; i < port->gid_count; i++)
        address.gids[i] = port->gids[i].gid;
    return address;
}

void rail_init(struct rail *rail, struct adapter *adapter, const struct surveyed_port *port)
{
    struct transport *transport = adapter->transport;
    uint8_t index = rail - transport->rails;

    *rail =
        (struct rail){.adapter = adapter,
                      .published = &transport->address->rails[index],
                      .index = index,
                      .number = port->number,
                      .is_near = port->locality.is_near,
                      .connector = port->abilities.uses_rdmacm ? &rdmacm_connector : &ud_connector,
                      .port = port->port};
    STAILQ_INIT(&rail->stopped_qps);
    snprintf(rail->published->name, sizeof rail->published->name, "%.27s:%u", port->device,
             port->number);
    rail->published->address = address_of(rail, false);
}

static void report_state(struct rail *rail, const char *problem)
{
    struct transport *transport = rail->adapter->transport;

    if (problem && !rail->reported_down && rail->connections > 0 &&
        adapter_is_open(rail->adapter)) {
        transport_report(transport, "%s stopped working: %s.", rail_name(rail), problem);
        rail->reported_down = true;
    } else if (!problem && rail->reported_down) {
        transport_report(transport, "%s works again.", rail_name(rail));
        rail->reported_down = false;
    }
}

static void track_working_ports(struct transport *transport)
{
    bool any = false;

    for (unsigned i = 0; i < transport->rail_count; i++)
        any |= rail_works(&transport->rails[i]);
    if (any)
        transport->no_port_since = 0;
    else if (!transport->no_port_since)
        transport->no_port_since = transport_now(transport);
}

static void tell_peers(struct rail *rail, const struct port *before, bool address_changed)
{
    struct control news = {.type = CONTROL_ADDRESS,
                           .address = {rail->index, rail->published->address}};
    struct peer *peer;

    LIST_FOREACH (peer, &rail->adapter->transport->peers, entry) {
        struct endpoint *endpoint = endpoint_of(peer);

        ah_cache_review(endpoint, rail, before);
        repair_review_port(endpoint, rail, before);
        if (endpoint_is_self(endpoint))
            endpoint_learn_rail(endpoint, rail->index, &rail->published->address);
        else if (address_changed && contact_of(endpoint)->was_connected)
            send_control(endpoint, &news);
        if (address_changed)
            outage_note_move(endpoint);
        path_search_restart(endpoint);
    }
}

/* Whether a peer that knows only `known` would send to the wrong place. */
static bool has_moved(const struct rail_address *known, const struct rail_address *now)
{
    bool moved =
        known->qpn != now->qpn || known->lid != now->lid ||
        memcmp(known->ipoib_address.raw, now->ipoib_address.raw, sizeof(union ibv_gid)) != 0;

    for (unsigned i = 0; i < PORT_MAX_GIDS; i++)
        moved |= !gid_equal(&known->gids[i], &now->gids[i]);
    return moved;
}

static bool has_other_indices(const struct port *port, const struct port *before)
{
    bool differs = port->pkey_index != before->pkey_index;

    for (unsigned i = 0; i < PORT_MAX_GIDS; i++)
        differs |= port->gids[i].index != before->gids[i].index;
    return differs;
}

void rail_query(struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    struct transport *transport = adapter->transport;
    struct rail_address *published = &rail->published->address;
    const struct port before = rail->port;
    const char *problem = "the adapter does not answer";

    if (adapter_is_open(adapter)) {
        if (port_query(adapter->context, rail->number, &transport->config, &rail->port) != 0) {
            /* The event that would have said so can be lost. */
            rail->port = before;
            adapter_fail(adapter, "its port cannot be queried");
            return;
        }
        problem = port_problem(&rail->port);
    }
    transport->ports_seen_at = transport_now(transport);
    rail->query_at = problem ? transport_now(transport) + QUERY_INTERVAL : UINT64_MAX;
    if (rail->port.pkey_index != before.pkey_index)
        rail->datagrams.is_broken = true;

    struct rail_address address = address_of(rail, !problem);
    bool changed = !wire_rails_equal(&address, published);
    if (!changed && adapter_is_open(adapter) && !has_other_indices(&rail->port, &before))
        return;
    address.version += changed;
    rail->is_unpublished |= has_moved(published, &address);
    *published = address;
    track_working_ports(transport);
    report_state(rail, problem);
    tell_peers(rail, &before, changed);
}

void rail_suspect(struct rail *rail)
{
    rail->query_at = MIN(rail->query_at, transport_now(rail->adapter->transport) + SUSPICION_DELAY);
}

void rail_tick(struct rail *rail)
{
    struct transport *transport = rail->adapter->transport;

    if (!adapter_is_open(rail->adapter))
        return;
    if (rail->query_at != UINT64_MAX && transport_now(transport) >= rail->query_at)
        rail_query(rail);
    if (adapter_is_open(rail->adapter))
        rail->connector->tick(rail);
    qp_reaper_run(rail, false);
    if (rail->is_unpublished && rail_works(rail)) {
        struct address *address = transport->address;
        char key[WIRE_MAX_KEY];

        rail->is_unpublished = false;
        if (transport->client.republish)
            transport->client.republish(transport->client.context,
                                        wire_address_key(address->nonce, ++address->version, key));
    }
}
