#include "path.h"

#include <errno.h>
#include <string.h>

#include "report.h"

enum { FULL_MEMBER = 0x8000, PARTITION_MASK = 0x7fff, LAST_SL = 15 };

static bool same_gid(const union ibv_gid *a, const union ibv_gid *b)
{
    return memcmp(a->raw, b->raw, sizeof(a->raw)) == 0;
}

static bool entry_is(const struct gid_entry *entry, const union ibv_gid *gid,
                     enum ibv_gid_type type)
{
    return entry->present && entry->type == type && same_gid(&entry->gid, gid);
}

static bool port_has_gid(const struct port *port, const union ibv_gid *gid, enum ibv_gid_type type)
{
    for (int i = 0; i < GID_TABLE_LENGTH; i++)
        if (entry_is(&port->gids[i], gid, type))
            return true;
    return false;
}

static struct port *find_destination(const struct path *path)
{
    const union ibv_gid *dgid = &path->address.grh.dgid;

    if (!fabric->profile.roce) {
        struct port *port = port_with_lid(path->address.dlid);

        if (port && path->address.is_global && !port_has_gid(port, dgid, IBV_GID_TYPE_IB))
            return NULL;
        return port;
    }
    for (int i = 0; i < port_count(); i++)
        if (port_has_gid(port_at(i), dgid, path->source.type))
            return port_at(i);
    return NULL;
}

static bool port_passes(const struct port *port, enum softib_cut direction, uint32_t payload)
{
    return port->up && !adapter_at(port->adapter)->lost && !(port->cable & direction) &&
           payload <= mtu_bytes(port->mtu);
}

static bool link_passes(const struct port *from, const struct port *to, uint32_t payload)
{
    /* A packet for the port itself turns round inside the adapter. */
    if (from == to)
        return port_passes(from, SOFTIB_MENDED, payload);
    return from->subnet == to->subnet && port_passes(from, SOFTIB_CUT_OUT, payload) &&
           port_passes(to, SOFTIB_CUT_IN, payload);
}

static uint16_t source_lid(const struct port *port, const struct path *path)
{
    return port->lid | (path->address.src_path_bits & ((1 << fabric->lmc) - 1));
}

bool path_carry(const struct path *path, int adapter, uint32_t payload, struct header *header)
{
    const struct ibv_ah_attr *address = &path->address;
    const struct port *from = adapter_port(adapter, address->port_num);
    const struct port *to = find_destination(path);

    *header = (struct header){
        .port = to ? port_index(to) : -1,
        .slid = source_lid(from, path),
        .dlid = fabric->profile.roce ? 0 : address->dlid,
        .pkey = from->pkeys[path->pkey_index],
        .sl = address->sl,
        .global = address->is_global,
        .source = path->source,
        .dgid = address->grh.dgid,
    };
    if (address->is_global &&
        !entry_is(&from->gids[address->grh.sgid_index], &path->source.gid, path->source.type))
        return false;
    return to && link_passes(from, to, payload) &&
           (from == to || !to->route_cut[header->dlid - to->lid]);
}

bool pkey_admits(const struct header *header, uint16_t pkey_index)
{
    uint16_t own = port_at(header->port)->pkeys[pkey_index];

    return (own & PARTITION_MASK) && !((own ^ header->pkey) & PARTITION_MASK) &&
           ((own | header->pkey) & FULL_MEMBER);
}

bool path_matches(const struct path *path, const struct header *header)
{
    const struct port *port = port_at(header->port);

    if (port->number != path->address.port_num || !pkey_admits(header, path->pkey_index))
        return false;
    if (fabric->profile.roce)
        return same_gid(&header->source.gid, &path->address.grh.dgid);
    return header->slid == path->address.dlid && header->dlid == source_lid(port, path);
}

/* On Ethernet the kernel asks for the neighbour's MAC address, and needs an answer. */
static int resolve_neighbour(const struct port *port, const struct path *path)
{
    const struct port *peer = find_destination(path);

    return peer && link_passes(port, peer, 0) && link_passes(peer, port, 0) ? 0 : ETIMEDOUT;
}

int path_set_address(struct path *path, const char *call, int adapter,
                     const struct ibv_ah_attr *address)
{
    const struct port *port;

    if (!port_exists(address->port_num))
        return misuse(call, "the address names port %d, which the adapter does not have",
                      address->port_num);
    if (address->sl > LAST_SL)
        return misuse(call, "service level %d is above %d", address->sl, LAST_SL);
    if (fabric->profile.roce && !address->is_global)
        return misuse(call, "an address on RoCE needs is_global and a GID");
    if (address->is_global && address->grh.sgid_index >= GID_TABLE_LENGTH)
        return misuse(call, "sgid_index %d is beyond the GID table", address->grh.sgid_index);

    port = adapter_port(adapter, address->port_num);
    path->address = *address;
    if (!address->is_global)
        return 0;
    path->source = port->gids[address->grh.sgid_index];
    /* No misuse: an entry can vanish after the caller looked. */
    if (!path->source.present)
        return ENODATA;
    return fabric->profile.roce ? resolve_neighbour(port, path) : 0;
}
