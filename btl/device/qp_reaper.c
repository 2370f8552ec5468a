#include "btl/device/qp_reaper.h"

#include <stdlib.h>

#include "btl/device/rail.h"
#include "common/verbs/qp.h"

struct stopped_qp {
    STAILQ_ENTRY(stopped_qp) entry;
    struct ibv_qp *qp;
    uint64_t since;
};

void qp_reaper_init(struct qp_reaper *reaper)
{
    STAILQ_INIT(&reaper->qps);
}

void qp_reaper_add(struct rail *rail, struct ibv_qp *qp)
{
    struct stopped_qp *stopped = malloc(sizeof *stopped);

    qp->qp_context = NULL;
    if (!stopped) {
        qp_destroy(qp);
        return;
    }
    *stopped = (struct stopped_qp){.qp = qp, .since = transport_now(rail->adapter->transport)};
    STAILQ_INSERT_TAIL(&rail->reaper.qps, stopped, entry);
}

static bool may_go(const struct rail *rail, struct stopped_qp *stopped)
{
    uint64_t now = transport_now(rail->adapter->transport);

    if (!rail_works(rail))
        stopped->since = now;
    return now - stopped->since >= QP_REAP_DELAY;
}

void qp_reaper_run(struct rail *rail, bool all)
{
    for (struct stopped_qp *stopped;
         (stopped = STAILQ_FIRST(&rail->reaper.qps)) && (all || may_go(rail, stopped));) {
        STAILQ_REMOVE_HEAD(&rail->reaper.qps, entry);
        qp_destroy(stopped->qp);
        free(stopped);
    }
}
