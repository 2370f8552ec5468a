/* What a new connection learns from the ACK timeouts of those before it. */
#ifndef BTL_CONNECT_ACK_TIMEOUT_H
#define BTL_CONNECT_ACK_TIMEOUT_H

#include "btl/connect/rail_pair.h"

/* An endpoint's part: timeouts on paths that then answered at once. */
struct spurious_timeouts {
    unsigned count;
    uint8_t last_lane;
    uint64_t last_at;
};

/* The pair's connection is about to be closed. */
void ack_timeout_note_lost(struct rail_pair *pair);
/* For the pair's new connection. Counts the last one's timeout, if that was spurious. */
uint8_t ack_timeout_choose(struct endpoint *endpoint, struct rail_pair *pair);
/* Tells the user too. */
bool ack_timeout_suggests_small_mtu(struct endpoint *endpoint, const struct path *path);

#endif
