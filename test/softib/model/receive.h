/* Receive queues, a QP's own or shared. */
#ifndef SOFTIB_MODEL_RECEIVE_H
#define SOFTIB_MODEL_RECEIVE_H

#include "test/softib/connectx/connectx.h"

struct receive_queue {
    struct queue posted;
    struct queue starved; /* the senders that found it empty */
    uint32_t capacity, max_sge;
    uint32_t slots_used;     /* until the completion is polled */
    struct client_rq client; /* on a ConnectX, from where `posted` gets one receive at a time */
};

struct srq {
    struct object object;
    struct receive_queue receives;
    uint32_t limit; /* 0 when not armed */
    bool broken;
    ref_t xrcd, cq; /* 0 but for XRC */
};

struct qp;

int receive_post(struct receive_queue *queue, const char *call, const struct ibv_recv_wr *wr);
/* Whether a message that arrives now finds a receive. */
bool receive_is_ready(struct receive_queue *queue);
void receive_queue_clear(struct receive_queue *queue);
void srq_fini(struct srq *srq);
/* Frees the next receive, if there is one, with no completion. */
void srq_lose_receive(struct srq *srq);
/* Has rc_wake() called for `sender` when a receive is next posted. */
void receive_queue_await(struct receive_queue *queue, const struct qp *sender);

/*
 * Finds the memory of the QP's next receive, which must exist and hold `length` bytes. One that
 * will not do is completed in error, and its status returned. `srq` is where it comes from: the
 * QP's SRQ, the one that an XRC request names, or NULL.
 */
enum ibv_wc_status receive_prepare(struct qp *qp, struct srq *srq, uint64_t length,
                                   struct span *buffer);
/* Completes the QP's next receive with `wc`, whose wr_id it fills in. */
void receive_complete(struct qp *qp, struct srq *srq, struct ibv_wc *wc, bool solicited);
/* Flushes the QP's own receives; those of an SRQ stay for its other QPs. */
void receive_flush(struct qp *qp);

#endif
