/* The state transitions of a reliable queue pair. Those of type int return 0 or an errno. */
#ifndef BTL_DEVICE_QP_H
#define BTL_DEVICE_QP_H

#include <infiniband/verbs.h>

#include "async/device.h"

enum {
    RETRY_COUNT = 6,        /* Soft-RoCE takes 7 to mean for ever, and would hide a dead path */
    RNR_RETRY_FOR_EVER = 7, /* a receiver without buffers is computing */
};

/* What a queue pair's events lead back to. It lies inside the structure that `kind` names. */
struct queue_pair_owner {
    struct async_qp mark;
    enum { OWNER_CHANNEL, OWNER_DATAGRAMS, OWNER_TRUNK, OWNER_XRC_CHANNEL } kind;
};

struct queue_pair_link {
    struct ibv_ah_attr path;
    uint32_t remote_qpn, remote_psn, local_psn;
    uint8_t mtu, reads_out, reads_in, timeout, min_rnr_timer;
};

int queue_pair_init(struct ibv_qp *qp, uint8_t port, uint16_t pkey_index, bool allow_atomics);
/* On RoCE this resolves the neighbour, which blocks for a second if it is dead. */
int queue_pair_connect(struct ibv_qp *qp, const struct queue_pair_link *link);
/* For any kind of queue pair, and a transition that takes no attribute. */
int queue_pair_enter(struct ibv_qp *qp, enum ibv_qp_state state);
/* Returns false if the device refuses. Its events then lead to no owner. */
bool queue_pair_destroy(struct ibv_qp *qp);

#endif
