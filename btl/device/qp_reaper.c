#include "btl/device/qp_reaper.h"

#include <stdlib.h>

#define REAP_DELAY SECOND

struct stopped_qp {
    STAILQ_ENTRY(stopped_qp) entry;
    struct ibv_qp *qp;
    uint64_t since;
};

void qp_reaper_add(struct rail *rail, struct ibv_qp *qp)
{
    struct stopped_qp *stopped_qps = malloc(sizeof *stopped_qps);

    qp->qp_context = NULL;
    if (!stopped_qps) {
        ibv_destroy_qp(qp);
        return;
    }
    *stopped_qps = (struct stopped_qp){.qp = qp, .since = transport_now(rail->adapter->transport)};
    STAILQ_INSERT_TAIL(&rail->stopped_qps, stopped_qps, entry);
}

static bool may_go(const struct rail *rail, struct stopped_qp *stopped_qps)
{
    uint64_t now = transport_now(rail->adapter->transport);

    if (!rail_works(rail))
        stopped_qps->since = now;
    return now - stopped_qps->since >= REAP_DELAY;
}

void qp_reaper_run(struct rail *rail, bool all)
{
    for (struct stopped_qp *stopped_qps;
         (stopped_qps = STAILQ_FIRST(&rail->stopped_qps)) && (all || may_go(rail, stopped_qps));) {
        STAILQ_REMOVE_HEAD(&rail->stopped_qps, entry);
        ibv_destroy_qp(stopped_qps->qp);
        free(stopped_qps);
    }
}
