/* First contact with a peer, which either end may make, and news of the peer's addresses. */
#ifndef BTL_CONNECT_CONTACT_H
#define BTL_CONNECT_CONTACT_H

#include "btl/peer/endpoint.h"

/* Sets up each part of a new endpoint, or of one whose parts have been emptied. */
void contact_reset(struct endpoint *endpoint);
/* The packet's sender. NULL if the packet is not from a peer of ours, or not for this rail. */
struct endpoint *contact_sender_of(const struct rail *rail, const struct packet *packet);
void contact_learn_rail(struct endpoint *endpoint, unsigned index,
                        const struct rail_address *address);

#endif
