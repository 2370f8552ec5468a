#include "btl/device/qp_reaper.h"

#include <stdlib.h>

#define PARKING_TIME SECOND

struct parked {
    STAILQ_ENTRY(parked) entry;
    struct ibv_qp *qp;
    uint64_t since;
};

void parking_add(struct rail *rail, struct ibv_qp *qp)
{
    struct parked *parked = malloc(sizeof *parked);

    qp->qp_context = NULL;
    if (!parked) {
        ibv_destroy_qp(qp);
        return;
    }
    *parked = (struct parked){.qp = qp, .since = transport_now(rail->adapter->transport)};
    STAILQ_INSERT_TAIL(&rail->parked, parked, entry);
}

static bool may_go(const struct rail *rail, struct parked *parked)
{
    uint64_t now = transport_now(rail->adapter->transport);

    if (!rail_works(rail))
        parked->since = now;
    return now - parked->since >= PARKING_TIME;
}

void parking_clear(struct rail *rail, bool all)
{
    for (struct parked *parked;
         (parked = STAILQ_FIRST(&rail->parked)) && (all || may_go(rail, parked));) {
        STAILQ_REMOVE_HEAD(&rail->parked, entry);
        ibv_destroy_qp(parked->qp);
        free(parked);
    }
}
