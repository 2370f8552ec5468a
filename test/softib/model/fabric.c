#include "fabric.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "report.h"

#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)
#define GUID_BASE UINT64_C(0x02f1b00000000000)
#define IPV4_MAPPED_TEN_NET UINT64_C(0x0000ffff0a000000)

struct fabric *fabric;
pid_t own_pid;

void fabric_adopt(void *memory)
{
    fabric = memory;
    arena = memory;
    own_pid = getpid();
}

static bool in_range(const char *what, int value, int least, int most)
{
    if (value < least || value > most)
        complain("%s must be from %d to %d, not %d", what, least, most, value);
    return value >= least && value <= most;
}

static bool shape_is_valid(void)
{
    if (!in_range("hosts", fabric->hosts, 1, MAX_HOSTS) ||
        !in_range("adapters", fabric->adapters_per_host, 1, MAX_ADAPTERS) ||
        !in_range("ports", fabric->ports_per_adapter, 1, MAX_PORTS) ||
        !in_range("lmc", fabric->lmc, 0, MAX_LMC))
        return false;
    if (fabric->profile.roce && fabric->lmc) {
        complain("RoCE has no LIDs, so lmc must be 0");
        return false;
    }
    /* Half of the LIDs are kept for ports whose LID changes. */
    if ((port_count() + 1) << fabric->lmc > LAST_UNICAST_LID / 2) {
        complain("there are too few LIDs for %d ports with lmc %d", port_count(), fabric->lmc);
        return false;
    }
    return true;
}

static void init_ports(void)
{
    for (int i = 0; i < port_count(); i++) {
        struct port *port = port_at(i);

        port->adapter = i / fabric->ports_per_adapter;
        port->number = i % fabric->ports_per_adapter + 1;
        port->lid = fabric->last_lid = port_first_lid(port);
        port->up = true;
        port->mtu = fabric->profile.mtu;
        port->pkeys[0] = 0xffff;
        port_fill_gids(port);
    }
}

int fabric_init(void *memory, const struct softib_config *config, bool in_process)
{
    size_t size;

    fabric_adopt(memset(memory, 0, sizeof(*fabric)));
    if (!profile_find(config->profile, &fabric->profile)) {
        complain("there is no profile '%s'; 'softib profiles' and 'softib drivers' list them",
                 config->profile);
        return EINVAL;
    }
    fabric->hosts = config->hosts ? config->hosts : 1;
    fabric->adapters_per_host = config->adapters ? config->adapters : fabric->profile.adapters;
    fabric->ports_per_adapter = config->ports ? config->ports : fabric->profile.ports;
    fabric->lmc = config->lmc;
    if (!shape_is_valid())
        return EINVAL;

    fabric->in_process = in_process;
    fabric->quiet = config->quiet;
    fabric->random_state = config->seed;
    fabric->chaos.random_state = ~config->seed;
    fabric->wake_time = NEVER;
    fabric->ports_offset = sizeof(*fabric);
    fabric->adapters_offset =
        align_up(fabric->ports_offset + port_count() * sizeof(struct port), CACHE_LINE);
    size = fabric->adapters_offset +
           fabric->hosts * fabric->adapters_per_host * sizeof(struct adapter);
    memset(fabric + 1, 0, size - sizeof(*fabric));
    arena_init(size);
    init_ports();
    return 0;
}

uint64_t fabric_now(void)
{
    struct timespec now;

    if (fabric->in_process)
        return fabric->virtual_time;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NANOSECONDS(SECOND) + now.tv_nsec;
}

/* SplitMix64, which takes any seed. */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

bool fabric_chance(unsigned percent)
{
    return percent && random_next(&fabric->random_state) % 100 < percent;
}

int adapter_find(int host, int adapter)
{
    if (host < 0 || host >= fabric->hosts || adapter < 0 || adapter >= fabric->adapters_per_host)
        return -1;
    return host * fabric->adapters_per_host + adapter;
}

struct profile adapter_profile(int adapter)
{
    struct profile profile = fabric->profile;

    if (profile.first_is_weak && adapter % fabric->adapters_per_host == 0)
        profile_weaken(&profile);
    return profile;
}

__be64 adapter_guid(int adapter)
{
    return htobe64(GUID_BASE | (uint64_t)(adapter + 1) << 8);
}

struct port *port_find(struct softib_port where)
{
    int adapter = adapter_find(where.host, where.adapter);

    return adapter >= 0 && port_exists(where.port) ? adapter_port(adapter, where.port) : NULL;
}

uint16_t port_first_lid(const struct port *port)
{
    return fabric->profile.roce ? 0 : (port_index(port) + 1) << fabric->lmc;
}

struct port *port_with_lid(uint16_t lid)
{
    int block = lid >> fabric->lmc;

    /* First LIDs are in the order of the ports, and are never given to another port. */
    if (block >= 1 && block <= port_count())
        return port_at(block - 1)->lid >> fabric->lmc == block ? port_at(block - 1) : NULL;
    for (int i = 0; i < port_count(); i++)
        if (port_at(i)->lid >> fabric->lmc == block)
            return port_at(i);
    return NULL;
}

static struct gid_entry make_gid(uint64_t prefix, uint64_t interface, enum ibv_gid_type type)
{
    return (struct gid_entry){
        .gid.global = {.subnet_prefix = htobe64(prefix), .interface_id = htobe64(interface)},
        .type = type,
        .present = true,
    };
}

void port_fill_gids(struct port *port)
{
    uint64_t change = port->gid_changes % 256;
    uint64_t guid = be64toh(adapter_guid(port->adapter)) | change << 32 | port->number;
    uint64_t ipv4 = IPV4_MAPPED_TEN_NET | change << 16 | (port_index(port) + 1);
    int host = port->adapter / fabric->adapters_per_host;
    /* As in a container: index 0 is a hole, and the entries lie elsewhere on the next host. */
    struct gid_entry *entries = &port->gids[4 + 4 * ((host + port->gid_moves) % 3)];

    memset(port->gids, 0, sizeof(port->gids));
    if (!fabric->profile.roce) {
        port->gids[0] = make_gid(LINK_LOCAL_PREFIX + port->prefix, guid, IBV_GID_TYPE_IB);
        return;
    }
    entries[0] = make_gid(LINK_LOCAL_PREFIX, guid, IBV_GID_TYPE_ROCE_V1);
    entries[1] = make_gid(LINK_LOCAL_PREFIX, guid, IBV_GID_TYPE_ROCE_V2);
    entries[2] = make_gid(0, ipv4, IBV_GID_TYPE_ROCE_V1);
    entries[3] = make_gid(0, ipv4, IBV_GID_TYPE_ROCE_V2);
}
