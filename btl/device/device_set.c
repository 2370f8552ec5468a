#include "btl/device/device_set.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "btl/device/xrc_domain.h"

static struct adapter *find_or_add_adapter(struct transport *transport,
                                           const struct surveyed_port *port, bool wants_xrc)
{
    struct device_set *devices = devices_of(transport);

    FOR_EACH_ADAPTER (adapter, transport)
        if (strcmp(adapter->name, port->device) == 0)
            return adapter;

    struct adapter *adapter = &devices->adapters[devices->adapter_count];
    adapter_init(adapter, transport, devices->adapter_count++, port,
                 wants_xrc && xrc_is_offered(&port->abilities));
    return adapter;
}

static uint16_t gid_kinds_of(const struct surveyed_port *port)
{
    uint16_t kinds = 0;

    for (unsigned i = 0; port->verdict == PORT_USED && i < port->port.gid_count; i++)
        kinds |= 1u << (port->port.gids[i].gid.kind + (port->abilities.uses_rdmacm ? 8 : 0));
    return kinds;
}

/*
 * Hardware atomics tie a window to one adapter, which would forfeit failing over to another. And
 * they take two RC QPs for each peer, which is the cost that XRC is chosen to avoid.
 */
static bool wants_hardware_atomics(const struct transport *transport, const struct survey *survey)
{
    if (transport->config.atomics != ATOMICS_AUTO)
        return transport->config.atomics == ATOMICS_HARDWARE;
    FOR_EACH_RAIL (rail, transport)
        if (survey->ports[rail->index].verdict == PORT_USED && rail->adapter->index != 0)
            return false;
    return !devices_of(transport)->adapters[0].uses_xrc;
}

/* Ranks with the same number share XRC domains. Paths name rails by index, so rails count too. */
static uint64_t xrc_domain_id(const struct transport *transport)
{
    const struct device_set *devices = devices_of(transport);
    uint64_t id = devices->xrc_dir ? hash_text(0, devices->xrc_dir) : devices->address->nonce;

    FOR_EACH_RAIL (rail, transport)
        id = hash_text(id, rail_name(rail));
    return id | 1;
}

static void settle_xrc(struct transport *transport, const struct transport_options *options)
{
    struct device_set *devices = devices_of(transport);
    bool is_used = false;

    FOR_EACH_ADAPTER (adapter, transport)
        is_used |= adapter->uses_xrc;
    if (is_used) {
        devices->xrc_dir = options->session_dir ? strdup(options->session_dir) : NULL;
        devices->address->domain = xrc_domain_id(transport);
    } else if (transport->config.transport == TRANSPORT_XRC) {
        log_notice(&transport->log, "btl_verbs_transport is xrc, but %s has no XRC%s. RC is used.",
                   devices->adapters[0].name,
                   devices->adapters[0].abilities.uses_rdmacm ? " with rdma_cm" : "");
    }
}

bool devices_init(struct transport *transport, const struct transport_options *options,
                  const struct connector *ud, const struct connector *rdmacm)
{
    struct device_set *devices = devices_of(transport);
    const struct survey *survey = options->survey;
    struct address *address =
        calloc(1, sizeof *address + survey->rail_count * sizeof *address->rails);

    ASSERT(survey->rail_count > 0 && survey->rail_count <= MAX_RAILS);
    if (!(devices->address = address))
        return false;
    address->nonce = async_random(transport->base);
    address->receive_size = LARGE_PAYLOAD;
    address->rail_count = survey->rail_count;
    snprintf(address->host, sizeof address->host, "%s", options->host_name);
    for (unsigned i = 0; i < survey->rail_count; i++) {
        const struct surveyed_port *port = &survey->ports[i];

        rail_init(&devices->rails[i], i,
                  find_or_add_adapter(transport, port, xrc_is_wanted(options)), port,
                  port->abilities.uses_rdmacm ? rdmacm : ud);
        devices->rail_count++;
        address->gid_kinds |= gid_kinds_of(port);
    }
    settle_xrc(transport, options);
    devices->serves_atomics_in_hardware = wants_hardware_atomics(transport, survey);
    region_table_init(&devices->regions);
    FOR_EACH_ADAPTER (adapter, transport)
        devices->lock_budget.sharers += adapter_has_worked(adapter);
    buffer_pools_init(transport);
    FOR_EACH_ADAPTER (adapter, transport)
        adapter_choose_sizes(adapter);
    FOR_EACH_RAIL (rail, transport)
        rail_publish_as_down(rail);
    return true;
}

size_t devices_fini(struct transport *transport)
{
    struct device_set *devices = devices_of(transport);
    size_t leaks = buffer_pools_fini(transport);

    cm_events_stop(transport);
    leaks += region_table_fini(transport);
    free(devices->xrc_dir);
    free(devices->address);
    return leaks;
}

/* An adapter without connections gets only handshakes, which have their own poll: see ud.h. */
void devices_choose_polled(struct transport *transport)
{
    struct device_set *devices = devices_of(transport);
    struct adapter **polled = devices->polled;
    bool any_in_use = false;

    FOR_EACH_ADAPTER (adapter, transport)
        any_in_use |= adapter->conn_count > 0;
    FOR_EACH_ADAPTER (adapter, transport)
        if (adapter_is_open(adapter) &&
            (adapter->conn_count > 0 || (!any_in_use && adapter->index == 0)))
            *polled++ = adapter;
    while (polled < devices->polled + MAX_RAILS)
        *polled++ = NULL;

    const struct adapter *lone = devices->polled[1] ? NULL : devices->polled[0];
    devices->lone_plain_cq = lone && lone->posting.kind == CQ_PLAIN ? lone->cq.verbs : NULL;
}

enum rail_role devices_role_of(const struct rail *rail)
{
    const struct device_set *devices = devices_of(rail->adapter->transport);
    struct rail_traits all[MAX_RAILS];

    for (unsigned i = 0; i < devices->rail_count; i++)
        all[i] = devices->rails[i].traits;
    return rail_role_among(rail->traits, all, devices->rail_count);
}

void devices_note_ports_seen(struct transport *transport)
{
    struct device_set *devices = devices_of(transport);
    bool any_works = false;

    FOR_EACH_RAIL (rail, transport)
        any_works |= rail_works(rail);
    devices->ports_seen_at = transport_now(transport);
    if (any_works) {
        devices->no_port_since = 0;
    } else if (!devices->no_port_since) {
        devices->no_port_since = devices->ports_seen_at;
        /* Ports that have long been down are queried seldom, and one may have returned unnoticed.
         */
        FOR_EACH_RAIL (rail, transport)
            rail_query_within(rail, PORT_QUERY_INTERVAL);
    }
}

void devices_republish(struct transport *transport)
{
    struct address *address = devices_of(transport)->address;
    char key[WIRE_MAX_KEY];

    if (transport->client.republish)
        transport->client.republish(transport->client.context,
                                    wire_address_key(address->nonce, ++address->version, key));
}

size_t transport_address(const struct transport *transport, uint8_t address[WIRE_MAX_ADDRESS])
{
    return wire_encode_address(devices_of(transport)->address, address);
}

size_t transfer_inline_limit(const struct transport *transport)
{
    size_t limit = SIZE_MAX;

    FOR_EACH_ADAPTER (adapter, transport)
        limit = MIN(limit, adapter->abilities.max_inline);
    return limit;
}
