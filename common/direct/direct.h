/*
 * The direct path: on mlx5 we write WQEs, ring doorbells and read CQEs ourselves, in the queues
 * that libmlx5 has created. It takes the same WRs as verbs, and gives the same completions.
 *
 * A CQ is direct together with its SRQ and all its QPs, which share one doorbell register. libmlx5
 * must not post to them or poll them. One thread at a time may enter.
 *
 * Nothing checks that a WR fits: the caller keeps within what it asked for when it made the queue,
 * and posts a send only after RTS. A WR has at most one scatter entry.
 */
#ifndef COMMON_DIRECT_DIRECT_H
#define COMMON_DIRECT_DIRECT_H

#include <stdbool.h>

#include "common/direct/prebuilt_wr.h"

struct direct_cq;

/* A message on the SRQ. `data` is NULL if it lies in the receive's buffer, and not in the CQE. */
struct arrival {
    uint64_t id;
    char *data;
    uint32_t length;
};

enum cq_front { CQ_IS_EMPTY, CQ_HAS_ARRIVAL, CQ_NEEDS_POLL };

#ifdef WITH_DIRECT

#include "common/direct/queues.h"

/* The attach functions return false with errno set. The direct state becomes the verbs context. */
bool direct_cq_attach(struct ibv_cq *cq, bool has_thread_domain);
bool direct_srq_attach(struct ibv_srq *srq, struct direct_cq *cq);
bool direct_qp_attach(struct ibv_qp *qp);
/* The verbs object is destroyed already. Like libmlx5, a QP takes its CQEs with it. */
void direct_cq_free(struct direct_cq *cq);
void direct_qp_free(struct direct_qp *qp);
/* The QP has entered RESET. */
void direct_qp_reset(struct direct_qp *qp);

void direct_post_send(struct direct_qp *qp, const struct ibv_send_wr *chain);
void direct_post_recv(struct direct_qp *qp, const struct ibv_recv_wr *chain);
void direct_post_srq_recv(struct direct_srq *srq, const struct ibv_recv_wr *chain);
/* Gives the WR the function that is quickest for its opcode and its QP. */
void direct_prebuild(struct prebuilt_wr *prebuilt);
int direct_poll(struct direct_cq *cq, struct ibv_wc *wcs, int most);

#else

#include "common/direct/absent.h"

#endif

#endif
