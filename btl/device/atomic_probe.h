/* Hardware atomics, which are tried on a loopback before they are trusted. */
#ifndef BTL_DEVICE_ATOMIC_PROBE_H
#define BTL_DEVICE_ATOMIC_PROBE_H

#include "btl/conn/conn.h"

/* Runs the self-test if there is no verdict yet. A port that is down gives none. */
enum atomic_support atomic_support_of(struct adapter *adapter);
/* Whether the channel can post an atomic now. If it never can, the peer is given up. */
bool atomic_can_be_issued(struct conn *conn);
void atomic_copy_result(const struct adapter *adapter, const void *result, void *local);

#endif
