/*
 * The RC QPs that carry hardware atomics: a requester at the origin, and a responder at the target.
 *
 * An atomic whose CQE reports an error may or may not have run, so it cannot be replayed on a new
 * connection. But a responder QP saves the results of its last atomics, and answers a repeated PSN
 * from them. This responder never sends, so no timeout puts it in error. After a fault, the origin
 * resets its requester to the PSN of the first unanswered atomic, and posts the same atomics again.
 * Each then runs exactly once, and the target need not be inside MPI.
 *
 *     origin                                     target
 *     ATOMIC_QP_REQUEST  ----------------------> replaces its responder
 *                        <---------------------  ATOMIC_QP_ACCEPT
 *     a write of no bytes, and then atomics
 *     ATOMIC_QP_CHECK, while resuming  --------> is the responder still reachable?
 *                        <---------------------  ATOMIC_QP_LOST, if it never will be
 *
 * This header has what the two ends share.
 */
#ifndef BTL_RMA_ATOMIC_QP_H
#define BTL_RMA_ATOMIC_QP_H

#include "btl/conn/conn.h"

enum { PRIMARY_PATH, ALTERNATE_PATH };

struct atomic_qp {
    struct ibv_qp *qp;
    struct qp_owner owner;
    struct endpoint *endpoint;
    struct adapter *adapter;
    uint32_t epoch; /* the origin counts its requesters */
    uint32_t remote_qpn;
    uint8_t mtu, timeout, sl, traffic_class;
    uint8_t depth; /* of the responder's saved results: so many atomics may be unanswered */
    uint8_t path_count;
    struct path paths[2];         /* the second is for APM */
    struct ibv_ah_attr alternate; /* as it was last loaded */
    uint16_t alternate_pkey_index;
};

/* An endpoint's part. Both ends are made on demand, as most peers never need them. */
struct atomic_qps {
    struct atomic_responder *responder; /* written by atomic_responder.c */
    /* The rest is written by atomic_requester.c. */
    struct atomic_requester *requester;
    uint32_t last_epoch;
    /* Since a requester last worked: how many have failed, and how many of them for want of a QP.
     */
    uint8_t failures, shortages;
    uint8_t failed_adapter; /* the peer's */
};

static inline struct atomic_qps *atomic_qps_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_ATOMIC_QPS);
}

/* Creates `qp`, for the other fields, which are set. Returns false if the adapter refuses. */
bool atomic_qp_create(struct atomic_qp *end);
void atomic_qp_destroy(struct atomic_qp *end);
/* From RESET to INIT, and on to RTS, over one of the paths. These three return 0 or an errno. */
int atomic_qp_init(const struct atomic_qp *end, unsigned path);
int atomic_qp_connect(const struct atomic_qp *end, unsigned path, uint32_t psn);
/* If the alternate path is not usable now, it is loaded as it was the last time. */
int atomic_qp_load_alternate(struct atomic_qp *end);
/* Whether the path leaves from the QP's adapter, and is usable now. Safe for a peer's path. */
bool atomic_qp_can_use(const struct atomic_qp *end, unsigned path);

#endif
