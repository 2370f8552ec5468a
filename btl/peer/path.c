#include "btl/peer/path.h"

#include <stdio.h>
#include <string.h>

/* UCX reckons that reads on one QP of a ConnectX-7 or 8 reach 280 to 300 Gb/s. */
enum { MEGABITS_OF_ONE_QP = 300000 };

static unsigned lid_offsets(const struct rail_address *local, const struct rail_address *remote)
{
    return MIN(1 << MIN(local->lmc, remote->lmc), WIRE_MAX_LID_OFFSET + 1);
}

static unsigned paths_between(const struct rail_address *local, const struct rail_address *remote,
                              struct path path, struct path *paths)
{
    unsigned count = 0;

    if ((local->flags ^ remote->flags) & RAIL_RDMACM)
        return 0;
    for (unsigned i = 0; i < local->gid_count; i++) {
        for (unsigned j = 0; j < remote->gid_count; j++) {
            if (local->gids[i].kind != remote->gids[j].kind)
                continue;
            path.gid_kind = local->gids[i].kind;
            path.local_gid = local->gids[i].value;
            path.remote_gid = remote->gids[j].value;
            if (path.gid_kind != GID_INFINIBAND) {
                paths[count++] = path;
                continue;
            }
            for (; remote->lid && path.lid_offset < lid_offsets(local, remote); path.lid_offset++)
                paths[count++] = path;
            return count;
        }
    }
    return count;
}

unsigned paths_from(const struct endpoint *endpoint, unsigned local_rail,
                    struct path paths[MAX_PATHS_FROM_RAIL])
{
    const struct address *peer = endpoint->address;
    const struct rail_address *local =
        &rail_at(endpoint->transport, local_rail)->published->address;
    struct path path = {.local_rail = local_rail};
    unsigned count = 0;

    if (!(local->flags & RAIL_WORKS))
        return 0;
    /* A QP that talks to itself needs only its own port and best address. */
    if (endpoint_is_self(endpoint)) {
        path.remote_rail = local_rail;
        return MIN(paths_between(local, local, path, paths), 1);
    }
    for (; path.remote_rail < peer->rail_count; path.remote_rail++)
        count += paths_between(local, &peer->rails[path.remote_rail].address, path, &paths[count]);
    return count;
}

bool paths_avoid_drains(const struct endpoint *endpoint)
{
    struct path paths[MAX_PATHS_FROM_RAIL];

    FOR_EACH_RAIL (rail, endpoint->transport)
        for (unsigned count = paths_from(endpoint, rail->index, paths), i = 0; i < count; i++)
            if (!path_drain(endpoint, &paths[i]) &&
                (path_remote(endpoint, &paths[i])->flags & RAIL_WORKS))
                return true;
    return false;
}

static const struct gid *find_gid(const struct rail_address *rail, const union ibv_gid *value)
{
    for (unsigned i = 0; i < rail->gid_count; i++)
        if (memcmp(rail->gids[i].value.raw, value->raw, sizeof value->raw) == 0)
            return &rail->gids[i];
    return NULL;
}

static unsigned prefix_length(const struct rail_address *rail, const union ibv_gid *value)
{
    const struct gid *gid = find_gid(rail, value);

    return gid ? gid->prefix_length : 128;
}

bool path_in_one_subnet(const struct endpoint *endpoint, const struct path *path)
{
    /* Every Ethernet segment has the same link-local prefix, so that says nothing. */
    return path->gid_kind < GID_V2_LINK_LOCAL &&
           same_prefix(&path->local_gid, &path->remote_gid,
                       MAX(prefix_length(path_local(endpoint, path), &path->local_gid),
                           prefix_length(path_remote(endpoint, path), &path->remote_gid)));
}

enum rail_role path_role(const struct endpoint *endpoint, const struct path *path)
{
    uint8_t local = path_local(endpoint, path)->flags, remote = path_remote(endpoint, path)->flags;

    if ((local | remote) & RAIL_SLOW)
        return ROLE_SLOW_SPARE;
    return local & remote & RAIL_MAIN ? ROLE_MAIN : ROLE_FAR_SPARE;
}

unsigned path_stripe_qps(const struct endpoint *endpoint, const struct path *path)
{
    const struct rail_address *local = path_local(endpoint, path);
    const struct rail_address *remote = path_remote(endpoint, path);
    uint32_t setting = endpoint->transport->config.stripe_qps;

    /* XRC is chosen to save QPs, and a process's data to itself crosses no link. */
    if ((local->flags & remote->flags & RAIL_XRC) || endpoint_is_self(endpoint))
        return 0;
    if (setting != CONFIG_AUTO)
        return setting;

    unsigned count = MAX(MAX(local->bond_members, remote->bond_members),
                         1 + (path_speed(endpoint, path) - 1) / MEGABITS_OF_ONE_QP);
    return count > 1 ? MIN(count, (unsigned)MAX_STRIPE_QPS) : 0;
}

uint64_t path_score(const struct endpoint *endpoint, const struct path *path)
{
    const struct rail_address *local = path_local(endpoint, path);
    const struct rail_address *remote = path_remote(endpoint, path);
    uint64_t score = !!(local->flags & remote->flags & RAIL_WORKS);

    /* A slow service port is often the one with the best kind of address, in one subnet. */
    score = score << 2 | (!(local->flags & RAIL_SLOW) + !(remote->flags & RAIL_SLOW));
    score = score << 3 | (GID_KINDS - path->gid_kind);
    score = score << 1 | path_in_one_subnet(endpoint, path);
    score = score << 2 | (!!(local->flags & RAIL_MAIN) + !!(remote->flags & RAIL_MAIN));
    score = score << 32 | path_speed(endpoint, path);
    /* Sites cable the same port of every host to the same switch. */
    score = score << 1 | (path->local_rail == path->remote_rail);
    score = score << 5 | (2 * MAX_RAILS - path->local_rail - path->remote_rail);
    return score << 2 | (WIRE_MAX_LID_OFFSET - path->lid_offset);
}

const char *path_drawback(const struct endpoint *endpoint, const struct path *path,
                          const struct path *chosen)
{
    if (!(path_remote(endpoint, path)->flags & RAIL_WORKS))
        return "the peer's port does not work";
    if (path_drain(endpoint, path))
        return "a port is drained";
    if (path_score(endpoint, path) > path_score(endpoint, chosen))
        return "it has not answered, or carries another connection";
    if (path_role(endpoint, path) == ROLE_SLOW_SPARE &&
        path_role(endpoint, chosen) != ROLE_SLOW_SPARE)
        return "it is much slower, and kept for faults";
    if (path->gid_kind != chosen->gid_kind)
        return "its kind of address ranks lower";
    if (path_in_one_subnet(endpoint, path) != path_in_one_subnet(endpoint, chosen))
        return "its ends are in different subnets";
    if (path_role(endpoint, path) != path_role(endpoint, chosen))
        return "an adapter is far from its rank";
    if (path_speed(endpoint, path) < path_speed(endpoint, chosen))
        return "it is slower";
    return "it is no better, and comes later";
}

const char *path_describe(const struct endpoint *endpoint, const struct path *path,
                          char text[PATH_TEXT_SIZE])
{
    char ends[ENDPOINT_TEXT_SIZE], local[INET6_ADDRSTRLEN], remote[INET6_ADDRSTRLEN];

    snprintf(text, PATH_TEXT_SIZE, "%s: %s from %s to %s", endpoint_describe(endpoint, path, ends),
             gid_kind_name(path->gid_kind), gid_format(&path->local_gid, local),
             gid_format(&path->remote_gid, remote));
    return text;
}

bool path_equal(const struct path *path, const struct path *other)
{
    return path->local_rail == other->local_rail && path->remote_rail == other->remote_rail &&
           path->lid_offset == other->lid_offset && path->gid_kind == other->gid_kind &&
           memcmp(path->local_gid.raw, other->local_gid.raw, sizeof(union ibv_gid)) == 0 &&
           memcmp(path->remote_gid.raw, other->remote_gid.raw, sizeof(union ibv_gid)) == 0;
}

bool path_is_at(const struct endpoint *endpoint, const struct path *path,
                const struct ibv_ah_attr *actual)
{
    return actual->port_num == rail_at(endpoint->transport, path->local_rail)->number &&
           actual->dlid == path_remote(endpoint, path)->lid + path->lid_offset;
}

bool path_is_usable(const struct endpoint *endpoint, const struct path *path)
{
    const struct device_set *devices = devices_of(endpoint->transport);
    const struct rail *rail = &devices->rails[path->local_rail];

    return path->local_rail < devices->rail_count &&
           path->remote_rail < endpoint->address->rail_count && rail_works(rail) &&
           path->lid_offset < 1 << path_local(endpoint, path)->lmc &&
           port_find_gid(&rail->port, &path->local_gid, path->gid_kind);
}

bool path_is_disowned(const struct endpoint *endpoint, const struct path *path)
{
    const struct rail_address *remote = path_remote(endpoint, path);

    return (remote->flags & RAIL_WORKS) && !find_gid(remote, &path->remote_gid);
}

bool path_has_moved(const struct path *path, const struct rail *rail, const struct port *before)
{
    const struct port *port = &rail->port;
    const struct port_gid *was = port_find_gid(before, &path->local_gid, path->gid_kind);
    const struct port_gid *is = port_find_gid(port, &path->local_gid, path->gid_kind);

    if (path->local_rail != rail->index)
        return false;
    return !adapter_is_open(rail->adapter) || !was || !is || was->index != is->index ||
           before->attributes.lid != port->attributes.lid || before->pkey_index != port->pkey_index;
}
