/*
 * The handshake over rdma_cm, for adapters without UD. A channel has one call: REQUEST places it,
 * ACCEPT answers it, and whatever else link.c would say hangs it up.
 */
#ifndef BTL_CONNECT_RDMACM_RDMACM_H
#define BTL_CONNECT_RDMACM_RDMACM_H

#include "btl/device/cm_events.h"

struct cm_conn;

/* A call has reached the rail's listener. This takes its id. */
void rdmacm_receive_request(struct rail *rail, const struct cm_event *event);
/* On iWARP, hanging up before the peer has answered would block. `call` may be NULL. */
bool rdmacm_is_connecting(const struct cm_conn *cm_conn);
void rdmacm_note_ready(struct conn *conn);
void rdmacm_release(struct cm_conn *cm_conn);

#endif
