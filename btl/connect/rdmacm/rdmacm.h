/*
 * The connector that carries the handshake over rdma_cm, for adapters without UD. A connection has
 * one rdma_cm id. REQUEST is rdma_connect, ACCEPT is rdma_accept, and there are no other packets:
 * destroying the id does the work of REFUSE.
 */
#ifndef BTL_CONNECT_RDMACM_RDMACM_H
#define BTL_CONNECT_RDMACM_RDMACM_H

#include "btl/conn/connector.h"

extern const struct connector rdmacm_connector;

/* A connect request has reached one of the rail's listeners. This takes the event's id. */
void rdmacm_receive_request(struct rail *rail, const struct cm_event *event);

#endif
