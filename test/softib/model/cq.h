/* Completion queues. */
#ifndef SOFTIB_MODEL_CQ_H
#define SOFTIB_MODEL_CQ_H

#include "test/softib/connectx/connectx.h"

enum cq_arming { CQ_UNARMED, CQ_ARMED_SOLICITED, CQ_ARMED };

struct cq {
    struct object object;
    struct queue entries;
    uint32_t capacity;
    ref_t channel;
    enum cq_arming arming;
    bool broken;             /* may be read atomically without the lock */
    struct client_cq client; /* a ConnectX keeps its entries here */
};

/* Running counts of a send queue's work requests. */
struct send_position {
    uint32_t requests;
    uint32_t reads; /* atomics too */
};

struct qp;
struct srq;

/* Polling the completion frees the send slots up to `position`. */
void cq_complete_send(struct qp *qp, const struct ibv_wc *wc, struct send_position position);
/* Polling the completion frees one receive slot. */
void cq_complete_receive(struct qp *qp, const struct ibv_wc *wc, bool solicited);
/* The completion is the SRQ's, and outlives the QP. */
void cq_complete_xrc_receive(const struct qp *qp, const struct srq *srq, const struct ibv_wc *wc,
                             bool solicited);
/* Returns how many it polled, or -EIO. */
int cq_poll(struct cq *cq, int count, struct ibv_wc *wc);
void cq_erase(struct cq *cq, struct qp *qp);
/* Loses the entries and raises CQ_ERR. The caller sees to the QPs. */
void cq_break(struct cq *cq);
void cq_fini(struct cq *cq);

#endif
