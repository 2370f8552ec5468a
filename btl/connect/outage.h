/* While no path reaches a peer, or the adapter that an atomic needs: what the user is told, and
 * when to give up. */
#ifndef BTL_CONNECT_OUTAGE_H
#define BTL_CONNECT_OUTAGE_H

#include "btl/peer/endpoint.h"

/* The stream is wanted, or has moved, come or gone. */
void outage_note_primary_conn(struct endpoint *endpoint);
/* The errno of an attempt to open or connect a channel, or 0. */
void outage_note_setup(struct endpoint *endpoint, const struct path *path, int error);
/* One of our own ports has a new address. */
void outage_note_move(struct endpoint *endpoint);
/* Called in each round of probing. */
void outage_review(struct endpoint *endpoint);
/* Returns whether the wait is new. connect.c seeks the link. */
bool outage_start_atomic(struct endpoint *endpoint, unsigned remote_adapter);
void outage_end_atomic(struct endpoint *endpoint);

#endif
