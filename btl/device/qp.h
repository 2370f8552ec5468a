/* The state transitions of a QP. Functions of type int return 0 or an errno. */
#ifndef BTL_DEVICE_QP_H
#define BTL_DEVICE_QP_H

#include <infiniband/verbs.h>

#include "async/device.h"

enum {
    RETRY_COUNT = 6, /* Soft-RoCE takes 7 to mean for ever, and would hide a dead path */
    /* Retry RNR for ever: the peer posts receives only while it is inside MPI. */
    RNR_RETRY_FOR_EVER = 7,
    PSN_MASK = 0xffffff,
};

/* What a QP's async events lead back to. It lies inside the structure that `kind` names. */
struct qp_owner {
    struct async_qp mark;
    enum {
        OWNER_SEND_QUEUE,
        OWNER_XRC_RECV,
        OWNER_UD,
        OWNER_ATOMIC_REQUESTER,
        OWNER_ATOMIC_RESPONDER
    } kind;
};

/* What RTR and RTS need. */
struct qp_connect_attr {
    struct ibv_ah_attr path;
    uint32_t remote_qpn, remote_psn, local_psn;
    uint8_t mtu, reads_out, reads_in, timeout, min_rnr_timer;
};

/* These two are for reliable QPs. */
int qp_init(struct ibv_qp *qp, uint8_t port, uint16_t pkey_index, bool allow_atomics);
/* On RoCE this resolves the neighbour, which blocks for a second if the neighbour is dead. */
int qp_connect(struct ibv_qp *qp, const struct qp_connect_attr *attr);
/* For any kind of QP, and a transition that takes no attribute. */
int qp_enter(struct ibv_qp *qp, enum ibv_qp_state state);
/* Returns false if the device refuses. The QP's events then lead to no owner. */
bool qp_destroy(struct ibv_qp *qp);

/* Whether polling a write's last byte shows that the rest has arrived. The QP is connected. */
static inline bool qp_places_in_order(struct ibv_qp *qp)
{
    return ibv_query_qp_data_in_order(qp, IBV_WR_RDMA_WRITE, 0) == 1;
}

#endif
