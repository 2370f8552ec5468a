/*
 * Soft-iWARP's rdma_connect blocks until TCP has connected, for up to two minutes on a dead path.
 * So a socket of ours, which does not block, first gets a refusal from the peer's port 0. A probe
 * of the listener's own port, closed before it was accepted, would make the kernel close the
 * listener.
 */
#ifndef BTL_CONNECT_RDMACM_TCP_PROBE_H
#define BTL_CONNECT_RDMACM_TCP_PROBE_H

#include "btl/device/cm_events.h"

struct tcp_probe {
    /* `error` is 0 if the peer's host has answered. */
    void (*heard)(struct tcp_probe *tcp_probe, int error);
    struct async_base *base;
    async_id watch; /* 0 unless the probe is under way */
    int socket;
};

bool tcp_probe_is_needed(const struct adapter *adapter);
/* Over the addresses that `id` has resolved. Returns false with errno set. */
bool tcp_probe_start(struct tcp_probe *tcp_probe, struct async_base *base, struct rdma_cm_id *id);
void tcp_probe_stop(struct tcp_probe *tcp_probe);

#endif
