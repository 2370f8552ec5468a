/* The kernel's rdma_cm: its events, read on the async base, and socket addresses for paths. */
#ifndef BTL_DEVICE_CM_EVENTS_H
#define BTL_DEVICE_CM_EVENTS_H

#include <rdma/rdma_cma.h>

#include "btl/peer/endpoint.h"

/* A copy of an event, which is acknowledged already: the handler may destroy the id. */
struct cm_event {
    enum rdma_cm_event_type type;
    struct rdma_cm_id *id; /* of a CONNECT_REQUEST, a new one that the handler must take */
    uint8_t data[UINT8_MAX];
    size_t length;
};

/* Lies inside the owner of an id, and is its context. */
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
void cm_stop(struct transport *transport);

/* `ip` is in the form of a GID. `netdev` matters only if it is link-local. */
union socket_address cm_socket_address(const union ibv_gid *ip, uint16_t port, const char *netdev);
union ibv_gid cm_ip_of(const struct sockaddr *address);
/* Starts to look up the neighbour on a usable path, without blocking. Returns 0 or -1. */
int cm_resolve(struct rdma_cm_id *id, const struct endpoint *endpoint, const struct path *path,
               uint16_t port);

#endif
