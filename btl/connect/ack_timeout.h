/* What a new channel learns from the timeouts of those before it. */
#ifndef BTL_CONNECT_ACK_TIMEOUT_H
#define BTL_CONNECT_ACK_TIMEOUT_H

#include "btl/connect/handshake.h"

/* For the link's new channel. Counts the last one's timeout, if it was a false alarm. */
uint8_t ack_timeout_choose(struct endpoint *endpoint, struct rail_pair *pair);
/* Tells the user too. */
bool ack_timeout_suggests_small_mtu(struct endpoint *endpoint, const struct path *path);

#endif
