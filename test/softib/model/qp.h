/* Queue pairs: their states, and the way into and out of error. */
#ifndef SOFTIB_MODEL_QP_H
#define SOFTIB_MODEL_QP_H

#include "cq.h"
#include "path.h"
#include "receive.h"

/* What a send queue's first request is waiting for. */
enum stall {
    STALL_NONE,
    STALL_TIMEOUT,
    STALL_RNR,
    STALL_STARVED, /* RNR without a limit: it is woken by the next receive, and does not poll */
    STALL_PLACING,
};

/* What a responder keeps of a read or atomic, to answer the same request a second time. */
struct responder_resource {
    enum ibv_wr_opcode opcode;
    uint32_t psn, packets; /* no packets if the resource is unused */
    uint32_t rkey;
    uint64_t address, length;
    uint64_t compare_add, swap, old_value;
};

/* All that a move to RESET forgets. */
struct connection {
    struct path primary, alternate; /* UD uses the primary's port and P_Key */
    bool has_alternate;
    bool reported_bad_migration, reported_established, reported_wrong_type;
    enum ibv_mig_state migration;
    enum ibv_mtu mtu;
    unsigned access;
    uint32_t qkey, dest_qpn, send_psn, expected_psn;
    uint8_t max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, retry_cnt, rnr_retry;

    enum stall stall;
    uint8_t retries, rnr_retries; /* spent on the first request */
    bool awaits_receive;
    uint64_t last_rnr_time, rnr_delay;

    /* The last max_dest_rd_atomic reads and atomics that arrived, in a ring. */
    uint8_t next_resource;
    struct responder_resource resources[MAX_RD_ATOMIC];
};

struct qp {
    struct object object;
    enum ibv_qp_type type, peer_type;
    enum ibv_qp_state state;
    ref_t send_cq, recv_cq, srq; /* XRC has only the first, and that only to send */
    uint32_t domain;             /* of an XRC receive QP */
    struct ibv_qp_cap cap;
    bool signals_all;
    bool was_reset;
    uint8_t member; /* of a bond */

    struct queue sends; /* posted and not complete */
    struct send_position posted, retired;
    struct receive_queue receives;
    uint32_t unpolled;
    ref_t timer;             /* the task that ends the stall */
    struct client_sq client; /* on a ConnectX */
    struct connection connection;
};

static inline struct srq *qp_srq(const struct qp *qp)
{
    return qp->srq ? at(qp->srq) : NULL;
}

static inline struct receive_queue *qp_receive_queue(struct qp *qp, struct srq *srq)
{
    return srq ? &srq->receives : &qp->receives;
}

static inline bool qp_can_receive(const struct qp *qp)
{
    return qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQE;
}

/* The CQs and SRQ are set already. */
void qp_init(struct qp *qp, const struct ibv_qp_init_attr *attr);
void qp_fini(struct qp *qp);
void qp_reset(struct qp *qp);
void qp_enter_error(struct qp *qp);
/* Enters error for a reason that no completion reports. */
void qp_fail(struct qp *qp, enum ibv_event_type event);
/* Fails the QPs on a broken CQ or SRQ. */
void qp_fail_users_of(const struct object *queue);
/* Makes the alternate path the primary. */
void qp_migrate(struct qp *qp);

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask);
void qp_query(const struct qp *qp, struct ibv_qp_attr *attr);
const char *qp_state_name(enum ibv_qp_state state);

#endif
