/* A way to carry the handshake of link.c: datagram.c or rdmacm.c. A rail has one for good. */
#ifndef BTL_CONN_CONNECTOR_H
#define BTL_CONN_CONNECTOR_H

#include "btl/device/qp.h"
#include "btl/wire/wire.h"

struct conn;
struct endpoint;
struct rail;

/* How sure we are of a path: looking up a dead Ethernet neighbour blocks for a second. */
enum path_trust { PATH_SPECULATIVE, PATH_PREFERRED, PATH_CONFIRMED };

struct connector {
    const char *name;
    /* A packet costs next to nothing and binds no queue pair, so paths can be probed. */
    bool is_connectionless;

    /* Returns false with errno set. */
    bool (*open)(struct rail *rail);
    void (*close)(struct rail *rail);
    void (*tick)(struct rail *rail);
    /* What peers must know beside the port's addresses. */
    uint32_t (*number)(const struct rail *rail);
    /* The packet may be lost, so the caller repeats it. */
    void (*send)(struct endpoint *endpoint, const struct packet *packet, enum path_trust trust);
    /* Makes the channel's queue pair ready to send. Returns 0 or an errno. */
    int (*connect)(struct conn *conn, struct qp_connect_attr *pair);
};

extern const struct connector ud_connector, rdmacm_connector;

#endif
