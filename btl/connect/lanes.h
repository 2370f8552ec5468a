/*
 * Lanes: further connections on a path that one QP cannot fill, as on a bond. Lane 0 is the usual
 * connection. The others are opened for a peer's first large transfer, and carry only those.
 */
#ifndef BTL_CONNECT_LANES_H
#define BTL_CONNECT_LANES_H

#include "btl/conn/conn.h"

/* Asks for the lanes that the ready connections lack. Returns whether any is still missing. */
bool lanes_seek(struct endpoint *endpoint);
/* The connection has timed out. Idle ones on its path should find out together, and not in turn. */
void lanes_probe_beside(const struct conn *conn);

#endif
