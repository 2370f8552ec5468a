#include "btl/rma/atomic_qp.h"

#include "async/apm.h"
#include "btl/peer/path.h"

static unsigned send_depth(const struct atomic_qp *end)
{
    return end->owner.kind == OWNER_ATOMIC_REQUESTER ? end->depth : 1;
}

bool atomic_qp_create(struct atomic_qp *end)
{
    struct adapter *adapter = end->adapter;
    struct ibv_qp_init_attr wanted = {
        .qp_context = &end->owner.mark,
        .send_cq = adapter->cq.verbs,
        .recv_cq = adapter->cq.verbs,
        .cap = {send_depth(end), 1, 1, 1, 0},
        .qp_type = IBV_QPT_RC,
    };

    end->qp = CREATE_RECLAIMING(adapter->transport, qp_create_plain(adapter->cq.pd, &wanted));
    /* The receive queue takes as much as another WQE. */
    lock_budget_count_qp(adapter, send_depth(end) + 1, end->qp != NULL);
    return end->qp;
}

void atomic_qp_destroy(struct atomic_qp *end)
{
    struct transport *transport = end->adapter->transport;
    struct rail *rail = rail_at(transport, end->paths[PRIMARY_PATH].local_rail);

    if (!end->qp)
        return;
    lock_budget_count_qp(end->adapter, send_depth(end) + 1, -1);
    if (rail->port.is_ethernet &&
        (end->qp->state == IBV_QPS_RESET || qp_enter(end->qp, IBV_QPS_ERR) == 0))
        qp_reaper_add(rail, end->qp);
    else if (!qp_destroy(end->qp))
        adapter_fail(end->adapter, "a queue pair cannot be destroyed");
}

bool atomic_qp_can_use(const struct atomic_qp *end, unsigned path)
{
    return path < end->path_count && path_is_usable(end->endpoint, &end->paths[path]) &&
           path_local(end->endpoint, &end->paths[path])->adapter == end->adapter->index;
}

static const struct rail *rail_of(const struct atomic_qp *end, unsigned path)
{
    ASSERT(atomic_qp_can_use(end, path));
    return rail_at(end->adapter->transport, end->paths[path].local_rail);
}

int atomic_qp_init(const struct atomic_qp *end, unsigned path)
{
    const struct rail *rail = rail_of(end, path);

    return qp_init(end->qp, rail->number, rail->port.pkey_index, true);
}

int atomic_qp_connect(const struct atomic_qp *end, unsigned path, uint32_t psn)
{
    /* Requests flow one way, so one PSN serves both of a QP's directions. */
    struct qp_connect_attr attr = {
        .path = path_ah_attr(end->endpoint, &end->paths[path]),
        .remote_qpn = end->remote_qpn,
        .remote_psn = psn,
        .local_psn = psn,
        .mtu = end->mtu,
        .reads_out = end->owner.kind == OWNER_ATOMIC_REQUESTER ? end->depth : 0,
        .reads_in = end->owner.kind == OWNER_ATOMIC_REQUESTER ? 0 : end->depth,
        .timeout = end->timeout};

    attr.path.sl = end->sl;
    attr.path.grh.traffic_class = end->traffic_class;
    return qp_connect(end->qp, &attr);
}

int atomic_qp_load_alternate(struct atomic_qp *end)
{
    ASSERT(end->path_count > 1);
    if (atomic_qp_can_use(end, ALTERNATE_PATH)) {
        end->alternate = path_ah_attr(end->endpoint, &end->paths[ALTERNATE_PATH]);
        end->alternate_pkey_index = rail_of(end, ALTERNATE_PATH)->port.pkey_index;
    }
    return apm_load(end->qp, &end->alternate, end->alternate_pkey_index, end->timeout);
}
