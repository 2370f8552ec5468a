/* An RC QP that is connected to itself, to find out by use what an adapter does. */
#ifndef BTL_DEVICE_LOOPBACK_H
#define BTL_DEVICE_LOOPBACK_H

#include "btl/transport.h"

/* The QP is ready to send, takes one WR at a time, and has a CQ of its own. NULL on failure. */
struct ibv_qp *loopback_open(struct ibv_pd *pd, uint8_t port_number, const struct port *port,
                             const struct ibv_ah_attr *path, bool allow_atomics);
/* `qp` may be NULL. */
void loopback_close(struct ibv_qp *qp);

#endif
