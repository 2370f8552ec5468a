/* An RC QP that is connected to itself, to find out by use what an adapter does. */
#ifndef COMMON_VERBS_LOOPBACK_H
#define COMMON_VERBS_LOOPBACK_H

#include "common/port.h"

struct loopback_options {
    uint32_t max_inline;
    bool names_operations, allows_reads, allows_atomics;
};

struct ibv_ah_attr loopback_path(const struct port *port);
/* Takes a new QP to RTS. Returns false with errno set. */
bool loopback_connect(struct ibv_qp *qp, const struct port *port, struct loopback_options options);
/* The QP is ready to send, takes one WR at a time, and has a CQ of its own. NULL on failure. */
struct ibv_qp *loopback_open(struct ibv_pd *pd, const struct port *port,
                             struct loopback_options options);
/* Returns false if no CQE comes. The adapter talks only to itself, so the wait is short. */
bool loopback_wait(struct ibv_qp *qp, struct ibv_wc *wc);
/* `qp` may be NULL. */
void loopback_close(struct ibv_qp *qp);

/* Whether the adapter takes inline data from the caller's address, and not through the lkey. */
enum proof loopback_prove_inline(struct ibv_qp *qp);

#endif
