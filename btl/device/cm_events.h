/* The kernel's rdma_cm: its event channel, read on the async base, and socket addresses. */
#ifndef BTL_DEVICE_CM_EVENTS_H
#define BTL_DEVICE_CM_EVENTS_H

#include <rdma/rdma_cma.h>

#include "btl/device/rail.h"

struct cm_events {
    struct rdma_event_channel *channel; /* opened on first use */
    async_id watch;
};

/* A copy of an event, which is acknowledged already, so the handler may destroy the id. */
struct cm_event {
    enum rdma_cm_event_type type;
    struct rdma_cm_id *id; /* of a CONNECT_REQUEST, a new one that the handler must take */
    uint8_t data[UINT8_MAX];
    size_t length;
};

/* Lies inside the owner of an id, and is the id's context. */
struct cm_user {
    void (*handle)(struct cm_user *user, const struct cm_event *event);
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Returns NULL with errno set. */
struct rdma_cm_id *cm_create_id(struct transport *transport, struct cm_user *user);
/* Every id is destroyed already. */
void cm_events_stop(struct transport *transport);

/* `ip` is in the form of a GID. `netdev` matters only if `ip` is link-local. */
union socket_address cm_socket_address(const union ibv_gid *ip, uint16_t port, const char *netdev);
union ibv_gid cm_ip_of(const struct sockaddr *address);
/* Starts to look up the neighbour, without blocking. The rail has the path's GID. Gives 0 or -1. */
int cm_resolve(struct rdma_cm_id *id, const struct rail *rail, const struct path *path,
               const struct rail_address *remote, uint16_t port);

#endif
