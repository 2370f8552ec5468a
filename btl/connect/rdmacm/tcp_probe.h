/*
 * Soft-iWARP's rdma_connect blocks until TCP has connected, for up to two minutes on a dead path.
 * So a socket of ours, which does not block, first gets a refusal from the peer's port 0. A knock
 * at the listener's own port, closed before it is accepted, would make the kernel close that too.
 */
#ifndef BTL_CONNECT_RDMACM_TCP_PROBE_H
#define BTL_CONNECT_RDMACM_TCP_PROBE_H

#include "btl/device/cm_events.h"

struct knock {
    /* `error` is 0 if the peer's host has answered. */
    void (*heard)(struct knock *knock, int error);
    struct async_base *base;
    async_id watch; /* 0 unless it is under way */
    int socket;
};

bool knock_is_needed(const struct adapter *adapter);
/* Over the addresses that `id` has resolved. Returns false with errno set. */
bool knock_start(struct knock *knock, struct async_base *base, struct rdma_cm_id *id);
void knock_stop(struct knock *knock);

#endif
