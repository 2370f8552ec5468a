/* The state of a fabric, and its hosts, adapters and ports. All of model/ runs under the lock. */
#ifndef SOFTIB_MODEL_FABRIC_H
#define SOFTIB_MODEL_FABRIC_H

#include <sys/types.h>

#include "arena.h"
#include "call.h"
#include "object.h"
#include "profile.h"
#include "test/softib/softib.h"

/* The model's own times are in nanoseconds, as the retry timeout is no whole microsecond. */
#define NANOSECONDS(microseconds) ((uint64_t)(microseconds)*1000)
#define NEVER UINT64_MAX

enum {
    MAX_HOSTS = 256,
    MAX_ADAPTERS = 8,
    MAX_PORTS = 4,
    MAX_LMC = 7,
    LAST_UNICAST_LID = 0xbfff,
    GID_TABLE_LENGTH = 16,
    PKEY_TABLE_LENGTH = 8,
    KEPT_MISUSES = 16,
    MISUSE_LENGTH = 256,
};

struct gid_entry {
    union ibv_gid gid;
    enum ibv_gid_type type;
    bool present;
};

enum request_trap { TRAP_NONE, TRAP_AFTER_DELIVERY, TRAP_BEFORE_DELIVERY };

struct port {
    int adapter, number, subnet, prefix;
    uint16_t lid;
    bool up;
    enum softib_cut cable;
    enum softib_loss loss;
    enum request_trap trap;
    enum ibv_mtu mtu;
    unsigned gid_changes, gid_moves;
    uint16_t pkeys[PKEY_TABLE_LENGTH];
    bool route_cut[1 << MAX_LMC];
    struct gid_entry gids[GID_TABLE_LENGTH];
};

struct adapter {
    bool lost;
    uint8_t next_member; /* of a bond */
    uint32_t live[OBJECT_KINDS];
    uint32_t last_number[OBJECT_KINDS];
};

/* An owner of memory: a process of a run, or a host of an in-process fabric. */
struct process {
    struct block block;
    pid_t pid;
    int host;
    uint64_t pinned_bytes;
};

struct fabric {
    struct arena arena;

    struct softib_stats stats;
    uint64_t random_state;
    uint64_t virtual_time;
    uint64_t wake_time;     /* when the supervisor will look at the tasks unasked */
    struct queue new_tasks; /* not yet sorted by the keeper of the clock */
    uint16_t last_lid;
    struct {
        bool polled, held;
        uint64_t last_rung, last_audit;
    } doorbells;

    /* Being cold, this keeps what every request writes apart from what it only reads. */
    char misuses[KEPT_MISUSES][MISUSE_LENGTH];

    /* Fixed at creation */
    struct profile profile;
    int hosts, adapters_per_host, ports_per_adapter, lmc;
    bool in_process, quiet;
    size_t adapters_offset, ports_offset;

    /* Faults that belong to no port */
    struct {
        unsigned lost, repeated, reordered;
    } datagrams;
    struct {
        unsigned dropped;
        uint64_t delay;
    } events;
    struct {
        unsigned rate, kinds;
        bool started;
        uint64_t random_state; /* its own, so that the schedule does not depend on the traffic */
    } chaos;
    bool holds_late_packets;
    struct queue late_packets;
    struct failing_call failing_calls[VERB_COUNT];

    ref_t objects[OBJECT_KINDS][OBJECT_BUCKETS];
};

extern struct fabric *fabric;
extern pid_t own_pid;

/* Builds a fabric in ARENA_SIZE bytes of `memory`. Says what is wrong with a bad `config`. */
int fabric_init(void *memory, const struct softib_config *config, bool in_process);
/* Uses a fabric that another process built. */
void fabric_adopt(void *memory);

uint64_t fabric_now(void);
uint64_t random_next(uint64_t *state);
bool fabric_chance(unsigned percent);

static inline struct adapter *adapter_at(int index)
{
    return (struct adapter *)((char *)fabric + fabric->adapters_offset) + index;
}

static inline struct port *port_at(int index)
{
    return (struct port *)((char *)fabric + fabric->ports_offset) + index;
}

static inline int port_index(const struct port *port)
{
    return port - port_at(0);
}

static inline int port_count(void)
{
    return fabric->hosts * fabric->adapters_per_host * fabric->ports_per_adapter;
}

static inline bool port_exists(int number)
{
    return number >= 1 && number <= fabric->ports_per_adapter;
}

static inline struct port *adapter_port(int adapter, int number)
{
    return port_at(adapter * fabric->ports_per_adapter + number - 1);
}

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

/* The adapter's index in the fabric, or -1. */
int adapter_find(int host, int adapter);
/* For what can differ between adapters: the width, SRQs, inline data and the promise of order. */
struct profile adapter_profile(int adapter);
__be64 adapter_guid(int adapter);
struct port *port_find(struct softib_port where);
struct port *port_with_lid(uint16_t lid);
uint16_t port_first_lid(const struct port *port);
void port_fill_gids(struct port *port);

#endif
