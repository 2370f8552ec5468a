/* This process's adapters and rails, and what they share. Nothing in device/ knows a peer. */
#ifndef BTL_DEVICE_DEVICE_SET_H
#define BTL_DEVICE_DEVICE_SET_H

#include "btl/device/adapter.h"
#include "btl/device/cm_events.h"
#include "btl/device/lock_budget.h"
#include "btl/device/rail.h"
#include "btl/device/region.h"
#include "btl/device/send_buffer.h"

struct device_set {
    /* The adapters that every progress call polls, and then NULL. */
    struct adapter *polled[MAX_RAILS + 1];
    struct ibv_cq *lone_plain_cq; /* if that is all that they have; it is polled with no choices */
    struct buffer_pool small_buffers, large_buffers;

    unsigned adapter_count, rail_count;
    struct adapter adapters[MAX_RAILS];
    struct rail rails[MAX_RAILS];
    struct address *address; /* ours, as peers are told it */
    uint64_t no_port_since;  /* 0 while a rail works */
    uint64_t ports_seen_at;  /* the last query: ports can return while the application computes */
    bool serves_atomics_in_hardware;
    /* The client has opened a region for atomics, so it will post some. user_region.c sets it. */
    bool has_windows;
    bool has_reported_refusal; /* of a registration; only user_region.c writes it */
    struct lock_budget lock_budget;
    char *xrc_dir; /* where this host's ranks share XRC domains, or NULL */
    struct cm_events cm_events;
    struct region_table regions;
};

static inline struct device_set *devices_of(const struct transport *transport)
{
    return transport->layers.devices;
}

static inline struct rail *rail_at(const struct transport *transport, unsigned index)
{
    ASSERT(index < devices_of(transport)->rail_count);
    return &devices_of(transport)->rails[index];
}

#define FOR_EACH_RAIL(each, transport)                                                             \
    for (struct rail * (each) = devices_of(transport)->rails;                                      \
         (each) < devices_of(transport)->rails + devices_of(transport)->rail_count; (each)++)

#define FOR_EACH_ADAPTER(each, transport)                                                          \
    for (struct adapter * (each) = devices_of(transport)->adapters;                                \
         (each) < devices_of(transport)->adapters + devices_of(transport)->adapter_count;          \
         (each)++)

#define FOR_EACH_RAIL_OF(each, adapter)                                                            \
    for (struct rail * (each) = NULL; ((each) = adapter_next_rail((adapter), (each)));)

/* The most that one pool, or the send queues, should pin on one adapter. */
static inline uint64_t lock_budget_share(const struct transport *transport)
{
    return transport->memlock_limit / MAX(devices_of(transport)->lock_budget.sharers, 1) / 4;
}

/* Gives each rail the connector for its adapter. Opens nothing. False means no memory. */
bool devices_init(struct transport *transport, const struct transport_options *options,
                  const struct connector *ud, const struct connector *rdmacm);
/* Every adapter is closed. Returns how many buffers, regions and keys leaked. */
size_t devices_fini(struct transport *transport);

/* After an adapter has opened or closed, or has gained or lost a connection. */
void devices_choose_polled(struct transport *transport);
enum rail_role devices_role_of(const struct rail *rail);
/* After a port was queried, or a lost adapter tried. */
void devices_note_ports_seen(struct transport *transport);
/* Hands the client our address, under the key of its next version. */
void devices_republish(struct transport *transport);

#endif
