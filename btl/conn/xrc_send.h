/*
 * With XRC, one send queue pair carries the channels to all ranks of a host. It is connected to one
 * receive queue pair there, its target, which those ranks hold together: see xrc.h.
 *
 * A channel that closes leaves the trunk running if its requests finish soon. A fault stops the
 * trunk, and link.c then repairs each of its channels as it would any other.
 */
#ifndef BTL_CONN_XRC_SEND_H
#define BTL_CONN_XRC_SEND_H

#include "btl/conn/conn.h"

struct xrc_send_qp {
    struct ibv_qp *qp;
    struct qp_owner owner;
    struct adapter *adapter;
    struct send_slots slots;
    LIST_ENTRY(xrc_send_qp) entry;
    LIST_HEAD(, conn) conns;
    struct conn *leader; /* through which alternate paths are agreed; NULL until one asks */

    uint64_t domain;
    struct path home, path; /* where it was made, and where APM has taken it */
    struct apm_state alternate;
    uint32_t psn, max_inline;
    uint32_t remote_recv_qpn; /* 0 until it is connected */

    bool is_closed;  /* to more channels */
    bool is_stopped; /* its channels are lost */
    bool is_halted;  /* and the adapter has been told */
    uint32_t completed_seen;
    unsigned stuck_rounds;
};

/* Finds or makes the trunk for the channel's peer and path. Returns false with errno set. */
bool xrc_send_join(struct conn *conn);
void xrc_complete_params(const struct conn *conn, struct conn_params *params);
/* Connects both directions, as far as other channels have not. Returns 0 or an errno. */
int xrc_send_connect(struct conn *conn, const struct conn_params *peer,
                     struct qp_connect_attr *pair);

/* The three steps of closing a channel. Once it is late, waiting for it stops the trunk. */
void xrc_send_start_leaving(struct conn *conn);
bool xrc_send_may_leave(struct conn *conn, bool is_late);
void xrc_send_leave(struct conn *conn);

void xrc_send_stop(struct xrc_send_qp *send_qp);
/* Has each of its endpoints run. */
void xrc_send_wake(struct xrc_send_qp *send_qp);
/* A connected channel that stands for all of them, or NULL. */
struct conn *xrc_send_leader(struct xrc_send_qp *send_qp);
void xrc_stalls_tick(struct adapter *adapter);

#endif
