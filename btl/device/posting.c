#include "btl/device/posting.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "btl/device/device_set.h"
#include "common/verbs/direct_proof.h"

static void report_obstacle(const struct adapter *adapter, const char *obstacle)
{
    char subject[sizeof adapter->name + sizeof "-direct"];

    snprintf(subject, sizeof subject, "%s-direct", adapter->name);
    transport_report_for_host(adapter->transport, subject, true,
                              "%s did not pass the test of the direct path (%s), so it uses plain "
                              "verbs. btl_verbs_direct=off skips the test.",
                              adapter->name, obstacle);
}

void posting_choose(struct adapter *adapter)
{
    struct posting *posting = &adapter->posting;
    enum cq_kind best = cq_best_kind(adapter->abilities.is_mlx5);
    const char *obstacle = NULL;

    if (posting->kind == CQ_DIRECT)
        return;
    *posting =
        (struct posting){best != CQ_DIRECT || adapter->transport->config.direct == DIRECT_OFF,
                         MIN(best, CQ_LOCKLESS)};
    if (posting->is_chosen)
        return;
    /* One port's fault says nothing against the adapter. */
    FOR_EACH_RAIL (rail, adapter->transport) {
        if (rail->adapter != adapter || port_problem(&rail->port) || posting->kind == CQ_DIRECT)
            continue;
        obstacle =
            direct_prove(adapter->pd, &rail->port, &adapter->abilities, adapter->sizes.cqe_size);
        *posting = (struct posting){true, obstacle ? CQ_PLAIN : CQ_DIRECT};
    }
    if (obstacle)
        report_obstacle(adapter, obstacle);
}

static bool open_cq(struct adapter *adapter, enum cq_kind kind)
{
    return CREATE_RECLAIMING(
        adapter->transport,
        cq_open(&adapter->cq, adapter->pd, adapter->sizes.cq_size, kind, adapter->sizes.cqe_size));
}

bool posting_open_cq(struct adapter *adapter)
{
    struct posting *posting = &adapter->posting;

    if (adapter->cq.verbs)
        return true;
    if (!posting->is_chosen)
        posting_choose(adapter);
    posting->is_chosen = true;
    if (open_cq(adapter, posting->kind))
        return true;

    /* A host can run out of thread domains. EIO is a lost device. */
    int error = errno;
    if (posting->kind == CQ_PLAIN || error == EIO || !open_cq(adapter, CQ_PLAIN))
        return false;
    if (posting->kind == CQ_DIRECT)
        report_obstacle(adapter, strerror(error));
    posting->kind = CQ_PLAIN;
    return true;
}
