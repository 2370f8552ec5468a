/*
 * A rank that is outside MPI runs out of receives, and then holds up every WR behind its own on a
 * shared XRC send QP. Stopping that QP frees the other ranks' traffic. The connection to the
 * sleeping rank is repaired when that rank wakes.
 */
#ifndef BTL_CONNECT_XRC_STALL_H
#define BTL_CONNECT_XRC_STALL_H

#include "btl/core/context.h"

/* Called once in each XRC_STALL_INTERVAL. */
void xrc_stalls_check(struct transport *transport);

#endif
