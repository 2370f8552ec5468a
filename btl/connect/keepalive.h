/*
 * Finding out that an idle connection has broken. Otherwise a rank could wait in silence for a
 * message that was lost, while its sender is outside MPI and cannot replay it.
 *
 * The probe is a WR that the peer's adapter answers alone, so a peer that computes is not
 * suspected. An error starts the usual repair, with its notices and limits.
 */
#ifndef BTL_CONNECT_KEEPALIVE_H
#define BTL_CONNECT_KEEPALIVE_H

#include "btl/core/context.h"

/* An endpoint's part. */
struct keepalive {
    uint32_t sequence_seen; /* our next sequence number at the last visit */
};

/* Visits the next few endpoints. Called once in each KEEPALIVE_STEP, with a rising `step`. */
void keepalive_step(struct transport *transport, unsigned step);

#endif
