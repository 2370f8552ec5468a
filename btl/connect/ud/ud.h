/* The connector that carries probes and handshakes as datagrams, on one UD QP for each rail. */
#ifndef BTL_CONNECT_UD_UD_H
#define BTL_CONNECT_UD_UD_H

#include "btl/conn/connector.h"

extern const struct connector ud_connector;

/* For a CQE of type WR_UD_SEND or WR_UD_RECV. */
void ud_complete(struct adapter *adapter, const struct ibv_wc *wc);
/* For an async event that says that the UD QP is in error. */
void ud_note_error(struct qp_owner *owner);

#endif
