#include "common/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/netdev.h"

enum {
    UNKNOWN_MEGABITS = 100000, /* what we do not know is likely newer than what we do */
    PKEY_VALUE_MASK = 0x7fff,
    USUAL_ROCE_CLASS = 106, /* DSCP 26 with ECN, which sites make lossless, and which UCX uses */
    GID_INDEX_LIMIT = 256,  /* an address handle's field has eight bits */
};

static uint32_t megabits_of(const struct ibv_port_attr *attributes)
{
    /* Both fields have one bit set, and these are indexed by its position. */
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const uint32_t lane_megabits[] = {2000,  4000,  8000,   10000, 14000,
                                             25000, 50000, 100000, 200000};
    unsigned width = ffs(attributes->active_width), speed = ffs(attributes->active_speed);

#ifdef HAVE_ACTIVE_SPEED_EX
    /* The older field ends at NDR. */
    if (attributes->active_speed_ex)
        speed = ffs((int)attributes->active_speed_ex);
#endif
    if (width == 0 || width > ARRAY_LENGTH(lanes) || speed == 0 ||
        speed > ARRAY_LENGTH(lane_megabits))
        return UNKNOWN_MEGABITS;
    return lanes[width - 1] * lane_megabits[speed - 1];
}

static void find_pkey(struct ibv_context *context, uint8_t number, uint32_t wanted,
                      struct port *port)
{
    bool any = wanted == CONFIG_AUTO || (wanted & PKEY_VALUE_MASK) == 0;

    /* Ethernet has no partitions, and some of its drivers have no table. */
    port->has_pkey = port->is_ethernet;
    for (uint16_t i = 0; !port->is_ethernet && i < port->attributes.pkey_tbl_len; i++) {
        __be16 entry;

        if (ibv_query_pkey(context, number, i, &entry) != 0)
            continue;

        uint16_t pkey = be16toh(entry);
        if ((pkey & PKEY_VALUE_MASK) == 0 || (!any && (pkey ^ wanted) & PKEY_VALUE_MASK))
            continue;
        /* Two limited members cannot talk, so any full membership beats the first limited one. */
        if (pkey > PKEY_VALUE_MASK || !port->has_pkey) {
            port->has_pkey = true;
            port->pkey = pkey;
            port->pkey_index = i;
        }
        if (pkey > PKEY_VALUE_MASK)
            return;
    }
}

bool gid_equal(const struct gid *gid, const struct gid *other)
{
    return gid->kind == other->kind &&
           memcmp(gid->value.raw, other->value.raw, sizeof gid->value) == 0;
}

enum gid_kind gid_kind_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr address;

    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return entry->gid_type == IBV_GID_TYPE_IB ? GID_INFINIBAND : GID_V1;
    memcpy(&address, &entry->gid, sizeof address);
    if (IN6_IS_ADDR_V4MAPPED(&address))
        return GID_V2_IPV4;
    return IN6_IS_ADDR_LINKLOCAL(&address) ? GID_V2_LINK_LOCAL : GID_V2_IPV6;
}

const char *gid_kind_name(enum gid_kind kind)
{
    static const char *const names[GID_KINDS] = {"InfiniBand", "RoCE v2 IPv4", "RoCE v2 IPv6",
                                                 "iWARP IPv4", "iWARP IPv6",   "RoCE v2 link-local",
                                                 "RoCE v1"};

    return names[kind];
}

const char *gid_format(const union ibv_gid *value, char text[INET6_ADDRSTRLEN])
{
    static const char mapped[] = "::ffff:";

    inet_ntop(AF_INET6, value, text, INET6_ADDRSTRLEN);
    return strchr(text, '.') && strncmp(text, mapped, strlen(mapped)) == 0 ? text + strlen(mapped)
                                                                           : text;
}

/* Which items of the user's list name this port, or this interface of it. */
static uint32_t names_matching(const struct config *config, const char *device, uint8_t number,
                               const char *netdev)
{
    const struct interface_list *list = config_interfaces(config);
    uint32_t matches = 0;

    for (unsigned i = 0; i < list->count; i++) {
        const struct interface_name *item = &list->items[i];

        if ((strcasecmp(item->name, device) == 0 && (item->port == 0 || item->port == number)) ||
            (strcasecmp(item->name, netdev) == 0 && item->port == 0))
            matches |= UINT32_C(1) << i;
    }
    return matches;
}

static bool is_selected(const struct config *config, uint32_t matches)
{
    return config->if_include.count ? matches != 0 : matches == 0;
}

static void find_netdev(const struct ibv_gid_entry *entry, char name[IF_NAMESIZE])
{
    if (entry->ndev_ifindex == 0 || !if_indextoname(entry->ndev_ifindex, name))
        name[0] = '\0';
}

const char *port_gid_problem(const char *device, const struct ibv_gid_entry *entry,
                             const struct config *config)
{
    char netdev[IF_NAMESIZE];

    if (config->gid_index != CONFIG_AUTO && entry->gid_index != config->gid_index)
        return "gid_index names another entry";
    if (gid_kind_of(entry) == GID_INFINIBAND)
        return NULL;
    if (config->ipaddr_include.count && !subnets_contain(&config->ipaddr_include, &entry->gid))
        return "it is outside ipaddr_include";
    find_netdev(entry, netdev);
    if (!is_selected(config, names_matching(config, device, entry->port_num, netdev)))
        return "if_include or if_exclude rules out its interface";
    return NULL;
}

/* Keeps the list in order of kind, then of index, and drops the worst when it is full. */
static void add_gid(struct port *port, const struct port_gid *added)
{
    unsigned at = port->gid_count;

    while (at > 0 && port->gids[at - 1].gid.kind > added->gid.kind)
        at--;
    if (at == PORT_MAX_GIDS)
        return;
    port->gid_count = MIN(port->gid_count + 1, (unsigned)PORT_MAX_GIDS);
    memmove(&port->gids[at + 1], &port->gids[at], (port->gid_count - 1 - at) * sizeof *added);
    port->gids[at] = *added;
}

static void find_ethernet_gids(struct ibv_context *context, uint8_t number,
                               const struct config *config, const struct ifaddrs *interfaces,
                               struct port *port)
{
    const char *device = ibv_get_device_name(context->device);
    bool any_selected = false, any_found = false;

    for (int index = 0; index < MIN(port->attributes.gid_tbl_len, GID_INDEX_LIMIT); index++) {
        struct ibv_gid_entry entry;
        struct port_gid found = {.index = index};

        /* Other network namespaces' entries, and removed addresses, leave holes. */
        if (ibv_query_gid_ex(context, number, index, &entry, 0) != 0)
            continue;
        find_netdev(&entry, found.netdev);

        uint32_t matches = names_matching(config, device, number, found.netdev);
        port->names_seen |= matches;
        any_found = true;
        any_selected |= is_selected(config, matches);
        if (port_gid_problem(device, &entry, config))
            continue;
        found.gid = (struct gid){entry.gid, gid_kind_of(&entry),
                                 netdev_prefix_length(interfaces, &entry.gid)};
        add_gid(port, &found);
    }
    port->selected = any_found ? any_selected : is_selected(config, port->names_seen);
}

/* An iWARP port's only GID is its hardware address, and connections go by IP address. */
static void find_iwarp_addresses(struct ibv_context *context, uint8_t number,
                                 const struct config *config, const struct ifaddrs *interfaces,
                                 struct port *port)
{
    const char *device = ibv_get_device_name(context->device);
    union ibv_gid hardware = {0};

    ibv_query_gid(context, number, 0, &hardware);
    port->selected = config->if_include.count && port->names_seen;
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct port_gid found = {0};

        if (!netdev_has_mac(interfaces, each->ifa_name, hardware.raw))
            continue;

        uint32_t matches = names_matching(config, device, number, each->ifa_name);
        port->names_seen |= matches;
        port->selected |= is_selected(config, matches);
        if (!is_selected(config, matches) || !netdev_routable_address(each, &found.gid.value) ||
            (config->ipaddr_include.count &&
             !subnets_contain(&config->ipaddr_include, &found.gid.value)))
            continue;
        found.gid.kind = each->ifa_addr->sa_family == AF_INET ? GID_IWARP_IPV4 : GID_IWARP_IPV6;
        found.gid.prefix_length = netdev_prefix_length(interfaces, &found.gid.value);
        snprintf(found.netdev, sizeof found.netdev, "%s", each->ifa_name);
        add_gid(port, &found);
    }
}

static bool needs_ip_address(const struct config *config)
{
    return config->ipaddr_include.count || config->connect == CONNECT_RDMACM;
}

static void find_infiniband_gid(struct ibv_context *context, uint8_t number,
                                const struct config *config, const struct ifaddrs *interfaces,
                                struct port *port)
{
    const struct interface_list *list = config_interfaces(config);
    struct port_gid found = {.gid = {.kind = GID_INFINIBAND, .prefix_length = 64}};
    union ibv_gid *value = &found.gid.value, first = {0};

    ibv_query_gid(context, number, 0, &first);
    for (unsigned i = 0; i < list->count; i++)
        if (list->items[i].port == 0 && netdev_is_on_port(interfaces, list->items[i].name, &first))
            port->names_seen |= UINT32_C(1) << i;
    port->selected = is_selected(config, port->names_seen);

    found.index = config->gid_index == CONFIG_AUTO ? 0 : config->gid_index;
    if (ibv_query_gid(context, number, found.index, value) == 0 && value->global.interface_id &&
        (!needs_ip_address(config) ||
         netdev_ipoib_address(interfaces, &first, &config->ipaddr_include, &port->ipoib_address)))
        add_gid(port, &found);
}

int port_query(struct ibv_context *context, uint8_t number, const struct config *config,
               struct port *port)
{
    struct ifaddrs *interfaces = NULL;

    *port = (struct port){
        .number = number,
        .site_traffic_class = -1,
        .names_seen = names_matching(config, ibv_get_device_name(context->device), number, "")};
    int error = ibv_query_port(context, number, &port->attributes);
    if (error)
        return error > 0 ? error : EIO;
    port->is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    port->is_ethernet = port->is_iwarp || port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    port->megabits = megabits_of(&port->attributes);
    find_pkey(context, number, config->pkey, port);

    if ((port->is_ethernet || config_interfaces(config)->count || needs_ip_address(config)) &&
        getifaddrs(&interfaces) != 0)
        interfaces = NULL;
    if (port->is_iwarp)
        find_iwarp_addresses(context, number, config, interfaces, port);
    else if (port->is_ethernet)
        find_ethernet_gids(context, number, config, interfaces, port);
    else
        find_infiniband_gid(context, number, config, interfaces, port);
    if (interfaces)
        freeifaddrs(interfaces);
    if (port->is_ethernet && !port->is_iwarp) {
        port->bond_members = MIN(netdev_bond_members(context->device), (unsigned)MAX_STRIPE_QPS);
        port->site_traffic_class = netdev_traffic_class(context->device, number);
    }
    return 0;
}

bool port_is_still_down(struct ibv_context *context, const struct port *port)
{
    struct ibv_port_attr now;

    return port->attributes.state < IBV_PORT_ACTIVE &&
           ibv_query_port(context, port->number, &now) == 0 && now.state == port->attributes.state;
}

const char *port_problem(const struct port *port)
{
    enum ibv_port_state state = port->attributes.state;

    if (state == IBV_PORT_INIT || state == IBV_PORT_ARMED ||
        (state == IBV_PORT_ACTIVE && !port->is_ethernet && port->attributes.lid == 0))
        return "no subnet manager has configured the port; start one, such as opensm";
    if (state != IBV_PORT_ACTIVE && state != IBV_PORT_ACTIVE_DEFER)
        return "the port is down; check its cable, its switch port and its interface";
    if (!port->has_pkey)
        return "the port is not in the partition; check btl_verbs_pkey and the subnet manager";
    if (port->gid_count == 0)
        return "the port has no usable address; check its IP addresses, btl_verbs_ipaddr_include "
               "and btl_verbs_gid_index";
    return NULL;
}

bool port_is_limited_member(const struct port *port)
{
    return !port->is_ethernet && port->pkey <= PKEY_VALUE_MASK;
}

uint8_t port_traffic_class(const struct port *port, const struct config *config, uint8_t of_route)
{
    if (config->traffic_class != CONFIG_AUTO)
        return config->traffic_class ? config->traffic_class : of_route;
    if (port->site_traffic_class >= 0)
        return port->site_traffic_class;
    return of_route || !port->is_ethernet ? of_route : USUAL_ROCE_CLASS;
}

const struct port_gid *port_find_gid(const struct port *port, const union ibv_gid *value,
                                     uint8_t kind)
{
    for (unsigned i = 0; i < port->gid_count; i++)
        if (port->gids[i].gid.kind == kind &&
            memcmp(&port->gids[i].gid.value, value, sizeof *value) == 0)
            return &port->gids[i];
    return NULL;
}
