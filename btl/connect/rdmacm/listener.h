/* Where a rail that uses rdma_cm listens: on each of its addresses, at one port number. */
#ifndef BTL_CONNECT_RDMACM_LISTENER_H
#define BTL_CONNECT_RDMACM_LISTENER_H

#include "btl/device/cm_events.h"

/* The rail's connector state. */
struct listeners {
    struct cm_user user;
    struct rail *rail;
    struct listener {
        struct rdma_cm_id *id; /* NULL: a free place */
        union ibv_gid ip;
    } each[PORT_MAX_GIDS];
    uint32_t version_seen; /* of the rail's address */
    uint64_t retry_at;
    struct rdma_cm_id *incoming; /* rdmacm.c: a request's id, while the handshake decides */
};

static inline struct listeners *listeners_of(const struct rail *rail)
{
    return rail->connector_state;
}

/* Returns false with errno set. */
bool listeners_open(struct rail *rail);
void listeners_close(struct rail *rail);
/* Follows the rail's addresses. */
void listeners_tick(struct rail *rail);

#endif
