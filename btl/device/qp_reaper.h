/*
 * Stopped QPs that wait to be destroyed. On Soft-RoCE, ibv_destroy_qp blocks for up to 50 s while
 * the driver of an interface that went down still holds packets of that QP.
 */
#ifndef BTL_DEVICE_QP_REAPER_H
#define BTL_DEVICE_QP_REAPER_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/queue.h>

struct rail;

struct qp_reaper {
    STAILQ_HEAD(, stopped_qp) qps;
};

void qp_reaper_init(struct qp_reaper *reaper);
/* Takes a QP that is in the error state. */
void qp_reaper_add(struct rail *rail, struct ibv_qp *qp);
/* Destroys the QPs that have waited long enough on a port that works, or all. */
void qp_reaper_run(struct rail *rail, bool all);

#endif
