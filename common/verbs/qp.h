/*
 * Creating a QP, and its state transitions. A QP on a direct CQ is created, reset and destroyed
 * only here. Functions of type int return 0 or an errno.
 */
#ifndef COMMON_VERBS_QP_H
#define COMMON_VERBS_QP_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
    RETRY_COUNT = 6, /* Soft-RoCE takes 7 to mean for ever, and would hide a dead path */
    /* Retry RNR for ever: the peer posts receives only while it is inside MPI. */
    RNR_RETRY_FOR_EVER = 7,
    PSN_MASK = 0xffffff,
};

/* What RTR and RTS need. */
struct qp_connect_attr {
    struct ibv_ah_attr path;
    uint32_t remote_qpn, remote_psn, local_psn;
    uint8_t mtu, reads_out, reads_in, timeout, min_rnr_timer;
};

/*
 * A reliable QP for sends, RDMA writes and RDMA reads. Returns NULL with errno set. Unless the
 * operations are named, mlx5 keeps room for a memory window in each WQE, which doubles the queue.
 */
struct ibv_qp *qp_create(struct ibv_pd *pd, struct ibv_qp_init_attr_ex *wanted,
                         bool names_operations);
/* For a UD QP, or one for atomics. */
struct ibv_qp *qp_create_plain(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted);

/* Takes a UD QP from RESET to RTS. */
int qp_start_ud(struct ibv_qp *qp, uint8_t port, uint16_t pkey_index, uint32_t qkey);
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
