/*
 * The receiving half of XRC. A job's ranks on one host share a domain, through a file. In it, each
 * remote trunk has one receive queue pair, which lives while any rank's channel holds it.
 *
 * Each end of a handshake offers a new receiver. A trunk that has no target yet takes it; one that
 * has names its target, and the other end opens that in place of its own. Whoever finds a target
 * not yet connected connects it, so no rank waits for the one that made it.
 */
#ifndef BTL_CONN_XRC_RECV_H
#define BTL_CONN_XRC_RECV_H

#include "btl/conn/conn.h"

/* Decides for each adapter, before any is opened. */
void xrc_choose(struct transport *transport, const struct transport_options *options);

/* These two return false with errno set. */
bool xrc_open_domain(struct adapter *adapter);
bool xrc_recv_create(struct conn *conn);
void xrc_recv_release(struct conn *conn);
void xrc_close_domain(struct adapter *adapter);

/* Makes the channel hold the receiver of the peer's trunk, connected. Returns 0 or an errno. */
int xrc_recv_connect(struct conn *conn, const struct conn_params *peer);
/* Returns whether nothing more from the trunk that a FENCE_TRUNK names can be placed. */
bool xrc_recv_stop(struct transport *transport, const struct control *qp_stop);

#endif
