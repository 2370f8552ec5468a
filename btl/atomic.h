/* Hardware atomics, which are tried on a loopback before they are trusted. */
#ifndef BTL_ATOMIC_H
#define BTL_ATOMIC_H

#include "btl/transfer.h"

/* Runs the self-test if there is no verdict yet. A port that is down gives none. */
enum atomic_support atomic_support_of(struct adapter *adapter);
/* Returns whether the channel can post this atomic now. If it never can, the peer is given up. */
bool atomic_prepare(struct channel *channel, struct transfer *transfer);
void atomic_finish(const struct adapter *adapter, const struct transfer *transfer);

#endif
