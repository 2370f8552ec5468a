/* The connector that carries probes and handshakes as datagrams, on one UD QP for each rail. */
#ifndef BTL_CONNECT_UD_UD_H
#define BTL_CONNECT_UD_UD_H

#include "btl/conn/connector.h"

extern const struct connector ud_connector;

/* For a CQE of type WR_UD_SEND or WR_UD_RECV. */
void ud_complete(struct adapter *adapter, const struct ibv_wc *wc);
/*
 * On all adapters but the first, a UD QP has a CQ of its own, which the tick polls. That is too
 * seldom for a storm of handshakes, so progress polls it too while the rail is busy with any.
 */
bool ud_has_busy_rail(const struct transport *transport);
int ud_poll_busy_rails(struct transport *transport);
/* For an async event that says that the UD QP is in error. */
void ud_note_error(struct qp_owner *owner);

#endif
