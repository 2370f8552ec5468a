/*
 * With XRC, one send QP carries the connections to all ranks of a host. It is connected to one
 * receive QP there, which those ranks hold together: see xrc_recv.h.
 *
 * A connection that closes leaves the send QP running, if its own WRs finish soon. A fault stops
 * the send QP, and each of its connections is then repaired like any other.
 */
#ifndef BTL_CONN_XRC_SEND_H
#define BTL_CONN_XRC_SEND_H

#include "btl/conn/conn.h"

struct xrc_send_qp {
    struct send_queue queue;
    struct adapter *adapter;
    LIST_ENTRY(xrc_send_qp) entry;
    uint64_t domain;
    struct path home, path;   /* where the QP was made, and where APM has taken it */
    uint32_t remote_recv_qpn; /* 0 until the QP is connected */
    enum {
        XRC_SEND_OPEN,
        XRC_SEND_FULL,     /* it runs, but takes no more connections */
        XRC_SEND_STOPPING, /* its connections have failed, but the adapter refused to stop it */
        XRC_SEND_STOPPED,
    } state;
    /* Only connect/xrc_stall.c writes this. */
    struct {
        uint32_t completed_seen;
        unsigned stuck_rounds;
    } stall;
};

/* Marks every connection of the QP as failed. */
void xrc_send_stop(struct xrc_send_qp *send_qp);

#endif
