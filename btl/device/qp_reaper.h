/*
 * Stopped queue pairs that wait to be destroyed. On Soft-RoCE that blocks, for up to 50 s, while
 * the driver of an interface that went down still holds packets of theirs.
 */
#ifndef BTL_DEVICE_QP_REAPER_H
#define BTL_DEVICE_QP_REAPER_H

#include "btl/core/context.h"

/* Takes a queue pair that is in error. */
void qp_reaper_add(struct rail *rail, struct ibv_qp *qp);
/* Destroys those that have waited long enough on a port that works, or all. */
void qp_reaper_run(struct rail *rail, bool all);

#endif
