/* Sending a peer the packets that probe paths and make connections. */
#ifndef BTL_CONNECT_PACKET_H
#define BTL_CONNECT_PACKET_H

#include "btl/conn/connector.h"

/* Fills in who the packet is from and for, and sends it over its path. */
void packet_send(struct endpoint *endpoint, struct packet *packet, enum path_trust trust);
/* If the peer has left and has a successor, packets go to that one from now on. */
void packet_follow_successor(struct endpoint *endpoint);
/* Has every rail's connector drop what it has cached of the paths to that rail of the peer's. */
void packet_forget_paths(struct endpoint *endpoint, unsigned remote_rail);

#endif
