#include "btl/pingpong/diagnose/list.h"

#include <arpa/inet.h>

#include "btl/pingpong/base/text.h"
#include "btl/pingpong/diagnose/feature.h"
#include "btl/pingpong/measure/traffic.h"

struct listed_gid {
    unsigned index;
    const char *kind;
    char address[INET6_ADDRSTRLEN], netdev[IF_NAMESIZE];
    bool is_best;
    const char *problem; /* NULL if a job may use the GID */
};

struct listed_port {
    const struct surveyed_port *surveyed;
    const char *use;
    const char *ring_obstacle; /* NULL if a job may use eager rings */
    uint8_t traffic_class;
    enum presence features[FEATURE_COUNT];
    unsigned gid_count;
    struct listed_gid gids[UINT8_MAX + 1];
};

static const char *gid_problem(const struct surveyed_port *port, const struct ibv_gid_entry *entry,
                               const struct config *config)
{
    const char *problem = port_gid_problem(port->device, entry, config);

    if (problem)
        return problem;
    if (port->verdict != PORT_USED)
        return "the port is not in use";
    for (unsigned i = 0; i < port->port.gid_count; i++)
        if (port->port.gids[i].index == entry->gid_index)
            return NULL;
    return "others rank higher";
}

static void find_gids(struct listed_port *listed, struct ibv_context *context,
                      const struct config *config)
{
    const struct surveyed_port *port = listed->surveyed;
    int length = MIN(port->port.attributes.gid_tbl_len, (int)ARRAY_LENGTH(listed->gids));

    for (int index = 0; index < length; index++) {
        struct listed_gid *gid = &listed->gids[listed->gid_count];
        char address[INET6_ADDRSTRLEN];
        struct ibv_gid_entry entry;

        if (ibv_query_gid_ex(context, port->number, index, &entry, 0) != 0 ||
            !entry.gid.global.interface_id)
            continue;
        *gid = (struct listed_gid){.index = index,
                                   .kind = gid_kind_name(gid_kind_of(&entry)),
                                   .problem = gid_problem(port, &entry, config)};
        gid->is_best = !gid->problem && port->port.gids[0].index == index;
        snprintf(gid->address, sizeof gid->address, "%s", gid_format(&entry.gid, address));
        if (!if_indextoname(entry.ndev_ifindex, gid->netdev))
            gid->netdev[0] = '\0';
        listed->gid_count++;
    }
}

/* iWARP has no GID table, so only the addresses in use are known. */
static void find_ip_addresses(struct listed_port *listed)
{
    const struct port *port = &listed->surveyed->port;

    for (; listed->gid_count < port->gid_count; listed->gid_count++) {
        const struct port_gid *found = &port->gids[listed->gid_count];
        struct listed_gid *gid = &listed->gids[listed->gid_count];
        char address[INET6_ADDRSTRLEN];

        *gid = (struct listed_gid){.index = listed->gid_count,
                                   .kind = gid_kind_name(found->gid.kind),
                                   .is_best = listed->gid_count == 0};
        snprintf(gid->address, sizeof gid->address, "%s", gid_format(&found->gid.value, address));
        memcpy(gid->netdev, found->netdev, sizeof gid->netdev);
    }
}

static void examine(struct listed_port *listed, const struct surveyed_port *port,
                    const struct config *config)
{
    static const char *const uses[] = {[PORT_USED] = "used",
                                       [PORT_STANDBY] = "standby",
                                       [PORT_UNWANTED] = "unwanted",
                                       [PORT_BROKEN] = "broken"};
    struct ibv_context *context = port->number ? device_open(port->device) : NULL;

    listed->surveyed = port;
    listed->use = uses[port->verdict];
    listed->gid_count = 0;
    listed->ring_obstacle = device_ring_obstacle(
        &port->abilities, port->abilities.places_in_order == PROOF_YES, config);
    listed->traffic_class = port_traffic_class(&port->port, config, 0);
    features_find(port, listed->features);
    if (!context)
        return;
    if (port->port.is_iwarp)
        find_ip_addresses(listed);
    else
        find_gids(listed, context, config);
    ibv_close_device(context);
}

static const char *link_layer(const struct port *port)
{
    return port->is_ethernet ? "Ethernet" : "InfiniBand";
}

static const struct {
    const char *key, *text;
} spare_words[] = {
    [ROLE_MAIN] = {NULL, ""},
    [ROLE_FAR_SPARE] = {"far", "; far from this process, so only a spare"},
    [ROLE_SLOW_SPARE] = {"slow", "; much slower than another port, so only a spare"},
};

static bool is_roce(const struct port *port)
{
    return port->is_ethernet && !port->is_iwarp;
}

static void print_features(const struct listed_port *listed)
{
    static const char *const labels[] = {"  Lacks:    ", "  Has:      ", "  Untried:  "};
    static const enum presence order[] = {PRESENCE_YES, PRESENCE_NO, PRESENCE_UNKNOWN};

    for (size_t i = 0; i < ARRAY_LENGTH(order); i++) {
        char text[128] = "";

        for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
            if (listed->features[feature] != order[i])
                continue;
            text_append(text, sizeof text, "%s%s", text[0] ? ", " : "",
                        feature_name(feature)->text);
            if (feature == FEATURE_INLINE && order[i] == PRESENCE_YES)
                text_append(text, sizeof text, " (%u bytes)",
                            listed->surveyed->abilities.max_inline);
        }
        if (text[0])
            print_folded(stdout, labels[order[i]], "%s", text);
    }
}

static void print_port(const struct listed_port *listed)
{
    const struct surveyed_port *surveyed = listed->surveyed;
    const struct port *port = &surveyed->port;
    char node[32] = "NUMA node unknown";

    putchar('\n');
    print_folded(stdout, "", "%s: %s%s%s", port_name(surveyed).text, listed->use,
                 surveyed->reason[0] ? ": " : "", surveyed->reason);
    if (!surveyed->number)
        return;
    printf("  Link:     %s, %s, %g Gb/s, MTU %u\n", ibv_port_state_str(port->attributes.state),
           link_layer(port), port->megabits / 1000.0, port_mtu(surveyed));
    if (!port->is_ethernet)
        printf("  Address:  LID %u, LMC %u, P_Key 0x%04x\n", port->attributes.lid,
               port->attributes.lmc, port->pkey);
    if (is_roce(port))
        printf("  Traffic:  class %u, which is DSCP %u\n", listed->traffic_class,
               listed->traffic_class >> 2);
    if (port->bond_members)
        printf("  Bond:     %u links\n", port->bond_members);
    if (surveyed->locality.numa_node >= 0)
        snprintf(node, sizeof node, "NUMA node %d", surveyed->locality.numa_node);
    printf("  Place:    %s%s\n", node, spare_words[surveyed->role].text);
    if (surveyed->verdict == PORT_USED && listed->ring_obstacle)
        print_folded(stdout, "  No rings: ", "%s", listed->ring_obstacle);
    print_features(listed);

    for (const struct listed_gid *gid = listed->gids; gid < listed->gids + listed->gid_count;
         gid++) {
        char label[16];

        snprintf(label, sizeof label, "  GID %-3u   ", gid->index % 1000);
        print_folded(stdout, label, "%s (%s%s%s): %s%s", gid->address, gid->kind,
                     gid->netdev[0] ? ", " : "", gid->netdev,
                     gid->problem   ? "not used: "
                     : gid->is_best ? "first choice"
                                    : "fallback",
                     gid->problem ? gid->problem : "");
    }
}

static void write_gids(struct json *json, const struct listed_port *listed)
{
    json_open(json, "gids", '[');
    for (const struct listed_gid *gid = listed->gids; gid < listed->gids + listed->gid_count;
         gid++) {
        json_open(json, NULL, '{');
        json_integer(json, "index", gid->index);
        json_string(json, "address", gid->address);
        json_string(json, "type", gid->kind);
        json_string(json, "netdev", gid->netdev[0] ? gid->netdev : NULL);
        json_boolean(json, "used", !gid->problem);
        json_boolean(json, "first_choice", gid->is_best);
        json_string(json, "reason", gid->problem);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void write_details(struct json *json, const struct listed_port *listed)
{
    const struct surveyed_port *surveyed = listed->surveyed;
    const struct port *port = &surveyed->port;
    char guid[17];

    snprintf(guid, sizeof guid, "%016llx",
             (unsigned long long)be64toh(surveyed->abilities.attributes.node_guid));
    json_string(json, "state", ibv_port_state_str(port->attributes.state));
    json_string(json, "guid", guid);
    json_string(json, "link_layer", link_layer(port));
    json_integer(json, "megabits_per_second", port->megabits);
    json_integer(json, "mtu", port_mtu(surveyed));
    json_integer_if(json, "lid", !port->is_ethernet, port->attributes.lid);
    json_integer_if(json, "lmc", !port->is_ethernet, port->attributes.lmc);
    json_integer_if(json, "pkey", !port->is_ethernet && port->has_pkey, port->pkey);
    json_integer_if(json, "numa_node", surveyed->locality.numa_node >= 0,
                    surveyed->locality.numa_node);
    json_boolean(json, "near", surveyed->locality.is_near);
    json_string(json, "spare", spare_words[surveyed->role].key);
    json_integer_if(json, "traffic_class", is_roce(port), listed->traffic_class);
    json_integer(json, "bond_members", port->bond_members);
    json_string(json, "no_rings", surveyed->verdict == PORT_USED ? listed->ring_obstacle : NULL);
    json_open(json, "features", '{');
    for (enum feature feature = 0; feature < FEATURE_COUNT; feature++) {
        if (listed->features[feature] == PRESENCE_UNKNOWN)
            json_null(json, feature_name(feature)->key);
        else
            json_boolean(json, feature_name(feature)->key, listed->features[feature]);
    }
    json_close(json, '}');
    write_gids(json, listed);
}

static void write_port(struct json *json, const struct listed_port *listed)
{
    const struct surveyed_port *port = listed->surveyed;

    json_open(json, NULL, '{');
    json_string(json, "name", port_name(port).text);
    json_string(json, "use", listed->use);
    json_string(json, "reason", port->reason[0] ? port->reason : NULL);
    if (port->number)
        write_details(json, listed);
    json_close(json, '}');
}

static void list_surveyed(struct tool *tool)
{
    const struct survey *survey = &tool->survey;
    struct listed_port listed;

    report_enter(&tool->report, SECTION_PORTS);
    for (unsigned i = 0; i < survey->count; i++) {
        examine(&listed, &survey->ports[i], &tool->options.config);
        if (tool->report.is_json)
            write_port(&tool->report.json, &listed);
        else
            print_port(&listed);
    }
}

/* Only opening the transport shows whether the lock limit is too low, as root is exempt from it. */
static void try_to_start(struct tool *tool)
{
    struct traffic traffic;

    tool->shows_notices = false;
    if (!traffic_open(&traffic, tool, &(struct open_request){.rails = UINT32_MAX}))
        verdict_fail(&tool->verdict, traffic.fault.cause, "starting the transport", tool->side,
                     "%s", traffic.fault.text);
    traffic_close(&traffic);
}

void list_ports(struct tool *tool)
{
    const struct host *host = &tool->hosts[tool->side];

    if (!tool_survey(tool))
        return;
    if (!tool->report.is_json)
        printf("Host %s; limit on locked memory: %s\n", host->name,
               bytes_word(host->lock_limit).text);
    if (tool->survey.count)
        list_surveyed(tool);
    report_weak_ports(&tool->report, host);
    host_judge(host, tool->side, &tool->verdict);
    if (tool->survey.rail_count)
        try_to_start(tool);
}
