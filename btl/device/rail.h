/* A local port in use, and the address that peers know it by. */
#ifndef BTL_DEVICE_RAIL_H
#define BTL_DEVICE_RAIL_H

#include "btl/conn/connector.h"
#include "btl/connect/ud/ud.h"

struct rail {
    uint64_t bytes;
    struct adapter *adapter;
    struct published_rail *published;
    uint8_t index, number;
    bool is_near;
    bool is_unpublished; /* the runtime holds an address that no longer reaches it */
    bool reported_down;
    unsigned connections;
    uint64_t query_at;
    const struct connector *connector;
    struct ud_queue datagrams;
    STAILQ_HEAD(, stopped_qp) stopped_qps;
    struct listeners *listeners;
    uint16_t listening_port; /* kept when the adapter is opened again */
    struct port port;
};

void rail_init(struct rail *rail, struct adapter *adapter, const struct surveyed_port *port);
/* Asks the port for its state and addresses, and acts on whatever has changed. */
void rail_query(struct rail *rail);
void rail_tick(struct rail *rail);
/* Something failed on this rail, and its event may be late or lost. */
void rail_suspect(struct rail *rail);

static inline bool rail_works(const struct rail *rail)
{
    return rail->published->address.flags & RAIL_WORKS;
}

static inline const char *rail_name(const struct rail *rail)
{
    return rail->published->name;
}

#endif
