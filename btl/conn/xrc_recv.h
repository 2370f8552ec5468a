/*
 * The receiving half of XRC. In the domain that a host's ranks share, each remote send QP has one
 * receive QP, which lives while any rank's connection holds it.
 *
 * Each end of a handshake offers a new receive QP. A send QP that is not yet connected takes it.
 * One that is connected names its receive QP, and the other end opens that in place of its own.
 * Whoever finds a receive QP not yet connected connects it, so no rank waits for its maker.
 */
#ifndef BTL_CONN_XRC_RECV_H
#define BTL_CONN_XRC_RECV_H

#include "btl/conn/conn.h"

/* Returns false with errno set. */
bool xrc_recv_create(struct conn *conn);
void xrc_recv_release(struct conn *conn);
/* Holds and connects the receive QP of the peer's send QP. Gives 0 or an errno. */
int xrc_recv_connect(struct conn *conn, const struct conn_params *peer);
/* After this, nothing more from the send QP that an XRC_STOP names can be placed. */
void xrc_recv_stop(struct transport *transport, const struct control *stop);

#endif
