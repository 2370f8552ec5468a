/*
 * A way to carry the handshake: connect/ud or connect/rdmacm. A rail has one for good. The entries
 * after `connect` may be NULL.
 */
#ifndef BTL_CONN_CONNECTOR_H
#define BTL_CONN_CONNECTOR_H

#include "btl/device/qp_owner.h"
#include "btl/peer/endpoint.h"

struct conn;

/* How sure we are that a path works. Looking up a dead Ethernet neighbour blocks a second. */
enum path_trust { PATH_SPECULATIVE, PATH_PREFERRED, PATH_CONFIRMED };

enum { EVERY_REMOTE_RAIL = MAX_RAILS };

struct connector {
    const char *name;
    /* A packet costs next to nothing and binds no QP, so paths can be probed. */
    bool is_connectionless;

    /* Returns false with errno set. `close` follows either way. */
    bool (*open)(struct rail *rail);
    void (*close)(struct rail *rail);
    void (*tick)(struct rail *rail);
    /* The packet may be lost, so the caller repeats it. */
    void (*send)(struct endpoint *endpoint, const struct packet *packet, enum path_trust trust);
    /* Makes the connection's RC QP ready to send. Returns 0 or an errno. */
    int (*connect)(struct conn *conn, struct qp_connect_attr *attr);

    /* Whether packets queue up on the rail, so that new probes should wait. */
    bool (*is_crowded)(const struct rail *rail);
    /* The rail's port has changed from what it was `before`. */
    void (*review_port)(struct rail *rail, const struct port *before);
    /* Drops what is cached of the paths from the rail to one of the peer's, or to every one. */
    void (*forget_paths)(struct endpoint *endpoint, const struct rail *rail, unsigned remote_rail);

    /* The rest concerns a connection's `connector_state`, and is called only if there is one. */
    void (*note_ready)(struct conn *conn);
    /* Whether `release` would return at once. */
    bool (*may_release)(const struct conn *conn);
    void (*release)(struct conn *conn);
};

static inline void connector_forget_paths(struct endpoint *endpoint, const struct rail *rail,
                                          unsigned remote_rail)
{
    if (rail->connector->forget_paths)
        rail->connector->forget_paths(endpoint, rail, remote_rail);
}

#endif
