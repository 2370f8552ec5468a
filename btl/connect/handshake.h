/*
 * The one handshake, for first contact and after a fault.
 *
 *     requester                                      accepter
 *     OFFERED   -- REQUEST (packet, repeated) --->   ACCEPTED
 *     READY     <- ACCEPT (packet, repeated) -----
 *               -- anything, on the connection ->    READY
 *
 * When requests cross, the one from the lower name stands. A packet about a connection that is gone
 * is answered with REFUSE, and one from an older epoch is dropped.
 */
#ifndef BTL_CONNECT_HANDSHAKE_H
#define BTL_CONNECT_HANDSHAKE_H

#include "btl/connect/rail_pair.h"

/* Starts a handshake over `path`, in place of one on its rail pair that is not getting through. */
void handshake_request(struct endpoint *endpoint, const struct path *path, enum path_trust trust);
/* Repeats the last packet of an unfinished handshake. */
void handshake_repeat(struct rail_pair *pair, enum path_trust trust);
/* A REQUEST, ACCEPT or REFUSE, whose path is usable. */
void handshake_receive(struct endpoint *endpoint, const struct packet *packet);
/* Something has arrived on an accepted connection, so the other end is connected too. */
void handshake_confirm(struct conn *conn);

#endif
