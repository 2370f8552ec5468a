#include "btl/device/rail.h"

#include <stdio.h>
#include <string.h>

#include "async/apm.h"
#include "btl/device/device_set.h"

enum { HOP_LIMIT = 255 };
#define NEVER UINT64_MAX

static struct rail_address address_of(const struct rail *rail, bool works)
{
    const struct port *port = &rail->port;
    const struct adapter *adapter = rail->adapter;
    bool uses_rdmacm = adapter->abilities.uses_rdmacm;
    bool migrates = adapter->transport->config.apm && !uses_rdmacm &&
                    apm_is_offered(&adapter->abilities.attributes, &port->attributes);
    bool serves_atomics = devices_of(adapter->transport)->serves_atomics_in_hardware &&
                          adapter->index == 0 && adapter_has_atomics(adapter) &&
                          !adapter->abilities.is_iwarp;
    enum rail_role role = devices_role_of(rail);
    struct rail_address address = {0};

    address.version = rail->published->address.version;
    address.qpn = rail->connector_number;
    address.megabits = port->megabits;
    address.max_message = MAX(port->attributes.max_msg_sz, (uint32_t)LARGE_BUFFER_SIZE);
    address.lid = port->attributes.lid;
    address.lmc = uses_rdmacm ? 0 : port->attributes.lmc & 7;
    address.mtu = MAX(MIN(port->attributes.active_mtu, IBV_MTU_4096), IBV_MTU_256);
    address.adapter = adapter->index;
    address.flags = (works ? RAIL_WORKS : 0) | (role == ROLE_MAIN ? RAIL_MAIN : 0) |
                    (role == ROLE_SLOW_SPARE ? RAIL_SLOW : 0) |
                    (port->attributes.flags & IBV_QPF_GRH_REQUIRED ? RAIL_NEEDS_GRH : 0) |
                    (migrates ? RAIL_MIGRATES : 0) | (uses_rdmacm ? RAIL_RDMACM : 0) |
                    (adapter->uses_xrc ? RAIL_XRC : 0) | (serves_atomics ? RAIL_SERVES_ATOMICS : 0);
    address.window = adapter->sizes.window;
    address.drain = rail->drain;
    address.bond_members = port->bond_members;
    if (uses_rdmacm)
        address.ipoib_address = port->ipoib_address;
    address.gid_count = port->gid_count;
    for (unsigned i = 0; i < port->gid_count; i++)
        address.gids[i] = port->gids[i].gid;
    return address;
}

static struct subnet_id subnet_of(const struct surveyed_port *surveyed)
{
    const struct port *port = &surveyed->port;
    uint64_t prefix = be64toh(port->gids[0].gid.value.global.subnet_prefix);

    if (surveyed->verdict != PORT_USED || port->is_ethernet)
        return (struct subnet_id){0};
    /* Never 0. Prefixes that differ only in their last bits, as a site's do, never collide. */
    return (struct subnet_id){1 + prefix % 65521, port->attributes.sm_lid};
}

void rail_init(struct rail *rail, unsigned index, struct adapter *adapter,
               const struct surveyed_port *port, const struct connector *connector)
{
    *rail = (struct rail){
        .adapter = adapter,
        .published = &devices_of(adapter->transport)->address->rails[index],
        .index = index,
        .number = port->number,
        .traits = {port->verdict == PORT_USED ? port->port.megabits : 0, port->locality.is_near},
        .connector = connector,
        .port = port->port};
    qp_reaper_init(&rail->reaper);
    snprintf(rail->published->name, sizeof rail->published->name, "%.27s:%u", port->device,
             port->number);
    rail->published->subnet = subnet_of(port);
}

void rail_publish_as_down(struct rail *rail)
{
    rail->published->address = address_of(rail, false);
}

static void report_state(struct rail *rail, const char *problem)
{
    struct transport *transport = rail->adapter->transport;

    if (problem && !rail->reported_down && rail->connections > 0 &&
        adapter_is_open(rail->adapter)) {
        transport_report_for_host(transport, rail_name(rail), true, "%s stopped working: %s.",
                                  rail_name(rail), problem);
        rail->reported_down = true;
    } else if (!problem && rail->reported_down) {
        transport_report_for_host(transport, rail_name(rail), false, "%s works again.",
                                  rail_name(rail));
        rail->reported_down = false;
    }
}

/* Whether a peer that knows only `known` would send to the wrong place, or not at all. */
static bool has_moved(const struct rail_address *known, const struct rail_address *now)
{
    bool moved =
        known->qpn != now->qpn || known->lid != now->lid ||
        (known->drain == DRAIN_FORCED && now->drain != DRAIN_FORCED) ||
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

/* Returns why the rail can carry nothing, or NULL. */
static const char *query_port(struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    struct port port = rail->port;

    /* The event that would have told of a lost adapter can itself be lost. */
    if (adapter_is_open(adapter) && !port_is_still_down(adapter->context, &port) &&
        port_query(adapter->context, rail->number, &adapter->transport->config, &port) != 0)
        adapter_fail(adapter, "its port cannot be queried");
    if (!adapter_is_open(adapter))
        return "the adapter does not answer";
    rail->port = port;
    if (port_problem(&port) || rail->connector_is_ready)
        return port_problem(&port);
    return "its queue for handshakes cannot be set up";
}

/* Which rails are spares depends on the speeds of all. */
static void note_speed(struct rail *rail)
{
    if (rail->traits.megabits == rail->port.megabits)
        return;
    rail->traits.megabits = rail->port.megabits;
    FOR_EACH_RAIL (each, rail->adapter->transport)
        rail_mark_changed(each);
}

static void plan_next_query(struct rail *rail)
{
    const struct transport *transport = rail->adapter->transport;

    rail->query_pause = rail->query_pause && !devices_of(transport)->no_port_since
                            ? MIN(2 * rail->query_pause, LONGEST_PORT_QUERY_INTERVAL)
                            : PORT_QUERY_INTERVAL;
    rail->query_at = transport_now(transport) + rail->query_pause;
    if (rail_works(rail)) {
        rail->query_pause = 0;
        rail->query_at = NEVER;
    }
}

bool rail_query(struct rail *rail, struct rail_change *change)
{
    struct transport *transport = rail->adapter->transport;
    struct rail_address *published = &rail->published->address;

    change->before = rail->port;

    const char *problem = query_port(rail);
    if (!problem)
        note_speed(rail);

    struct rail_address address = address_of(rail, !problem);
    change->address_changed = !wire_rails_equal(&address, published);
    address.version += change->address_changed;
    rail->is_unpublished |= has_moved(published, &address);
    *published = address;
    devices_note_ports_seen(transport);
    plan_next_query(rail);
    if (!change->address_changed && adapter_is_open(rail->adapter) &&
        !has_other_indices(&rail->port, &change->before))
        return false;
    report_state(rail, problem);
    return true;
}

bool rail_query_is_due(const struct rail *rail)
{
    return rail->query_at != NEVER && transport_now(rail->adapter->transport) >= rail->query_at;
}

void rail_mark_changed(struct rail *rail)
{
    rail->query_at = rail->query_pause = 0;
}

void rail_query_within(struct rail *rail, uint64_t delay)
{
    rail->query_at = MIN(rail->query_at, transport_now(rail->adapter->transport) + delay);
}

void rail_suspect(struct rail *rail)
{
    rail_query_within(rail, PORT_SUSPICION_DELAY);
}

void rail_set_drain(struct rail *rail, enum rail_drain drain)
{
    char subject[sizeof rail->published->name + 8];

    snprintf(subject, sizeof subject, "drain %s", rail_name(rail));
    if (!drain != !rail->drain)
        transport_report_for_host(rail->adapter->transport, subject, drain,
                                  "%s %s btl-verbs-drain.", rail_name(rail),
                                  drain ? "is taken out of use by" : "is given back by");
    rail->drain = drain;
    rail_mark_changed(rail);
}

void rail_mark_published(struct rail *rail)
{
    rail->is_unpublished = false;
}

void rail_set_connector_number(struct rail *rail, uint32_t number)
{
    if (number != rail->connector_number)
        rail_mark_changed(rail);
    rail->connector_number = number;
}

void rail_set_connector_ready(struct rail *rail, bool is_ready)
{
    if (is_ready != rail->connector_is_ready)
        rail_mark_changed(rail);
    rail->connector_is_ready = is_ready;
}

struct ibv_ah_attr rail_ah_attr(const struct rail *rail, const struct path *path,
                                const struct rail_address *remote)
{
    const struct config *config = &rail->adapter->transport->config;
    const struct port_gid *gid = port_find_gid(&rail->port, &path->local_gid, path->gid_kind);
    bool is_infiniband = path->gid_kind == GID_INFINIBAND;
    struct ibv_ah_attr attributes = {
        .dlid = is_infiniband ? remote->lid + path->lid_offset : 0,
        .sl = config->service_level,
        .src_path_bits = path->lid_offset,
        .port_num = rail->number,
        .is_global =
            !is_infiniband ||
            path->local_gid.global.subnet_prefix != path->remote_gid.global.subnet_prefix ||
            ((rail->published->address.flags | remote->flags) & RAIL_NEEDS_GRH),
    };

    ASSERT(gid);
    if (attributes.is_global)
        attributes.grh =
            (struct ibv_global_route){.dgid = path->remote_gid,
                                      .sgid_index = gid->index,
                                      .hop_limit = HOP_LIMIT,
                                      .traffic_class = port_traffic_class(&rail->port, config, 0)};
    return attributes;
}
