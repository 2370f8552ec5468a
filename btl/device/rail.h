/* A local port in use, and the address that peers know it by. */
#ifndef BTL_DEVICE_RAIL_H
#define BTL_DEVICE_RAIL_H

#include "btl/device/adapter.h"
#include "btl/device/qp_reaper.h"
#include "btl/wire/wire.h"

struct rail {
    uint64_t bytes; /* posted */
    struct adapter *adapter;
    struct published_rail *published;
    uint8_t index, number;
    struct rail_traits traits; /* with the speed at which the port last worked */
    bool is_unpublished;       /* the runtime holds an address that no longer reaches this rail */
    bool reported_down;
    enum rail_drain drain;
    unsigned connections; /* that are ready */
    uint64_t query_at, query_pause;
    const struct connector *connector;
    void *connector_state;     /* NULL while the adapter is closed */
    uint32_t connector_number; /* where handshakes arrive: a UD QPN, or an rdma_cm port */
    bool connector_is_ready;   /* without it, the rail does not count as working */
    struct qp_reaper reaper;
    struct port port;
};

/* What a query found that the rail's connections must hear of. */
struct rail_change {
    struct port before;
    bool address_changed; /* or else only something that peers are not told, such as a GID index */
};

void rail_init(struct rail *rail, unsigned index, struct adapter *adapter,
               const struct surveyed_port *port, const struct connector *connector);
/* Gives the rail its first address, once its adapter's queues are sized. */
void rail_publish_as_down(struct rail *rail);
/* Asks the port for its state and addresses. Returns true, and fills `change`, if there is news. */
bool rail_query(struct rail *rail, struct rail_change *change);
bool rail_query_is_due(const struct rail *rail);
/* An event says that the port has changed: the next tick queries it. */
void rail_mark_changed(struct rail *rail);
void rail_query_within(struct rail *rail, uint64_t delay);
/* Something failed on this rail, and the port's event may be late or lost. */
void rail_suspect(struct rail *rail);
/* The next query puts it into the address. */
void rail_set_drain(struct rail *rail, enum rail_drain drain);
void rail_mark_published(struct rail *rail);
void rail_set_connector_number(struct rail *rail, uint32_t number);
void rail_set_connector_ready(struct rail *rail, bool is_ready);

/* For a QP or an AH that sends from this rail. The rail has the path's local GID. */
struct ibv_ah_attr rail_ah_attr(const struct rail *rail, const struct path *path,
                                const struct rail_address *remote);

static inline bool rail_works(const struct rail *rail)
{
    return rail->published->address.flags & RAIL_WORKS;
}

static inline bool rail_is_main(const struct rail *rail)
{
    return rail->published->address.flags & RAIL_MAIN;
}

static inline const char *rail_name(const struct rail *rail)
{
    return rail->published->name;
}

static inline void rail_set_connector_state(struct rail *rail, void *state)
{
    rail->connector_state = state;
}

static inline void rail_count_bytes(struct rail *rail, uint32_t bytes)
{
    rail->bytes += bytes;
}

static inline void rail_count_conn(struct rail *rail, int change)
{
    ASSERT(change > 0 || rail->connections > 0);
    rail->connections += change;
}

#endif
