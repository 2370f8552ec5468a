#include "common/verbs/qp.h"

#include <errno.h>

#include "common/direct/direct.h"

static struct ibv_qp *join_cq(struct ibv_qp *qp)
{
    if (!qp || !direct_cq_of(qp->send_cq) || direct_qp_attach(qp))
        return qp;

    int error = errno;
    ibv_destroy_qp(qp);
    errno = error;
    return NULL;
}

struct ibv_qp *qp_create(struct ibv_pd *pd, struct ibv_qp_init_attr_ex *wanted,
                         bool names_operations)
{
    wanted->pd = pd;
    wanted->comp_mask =
        IBV_QP_INIT_ATTR_PD | (names_operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
    wanted->send_ops_flags =
        IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;
    return join_cq(ibv_create_qp_ex(pd->context, wanted));
}

struct ibv_qp *qp_create_plain(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    return join_cq(ibv_create_qp(pd, wanted));
}

int qp_start_ud(struct ibv_qp *qp, uint8_t port, uint16_t pkey_index, uint32_t qkey)
{
    struct ibv_qp_attr initial = {
        .qp_state = IBV_QPS_INIT, .pkey_index = pkey_index, .port_num = port, .qkey = qkey};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};
    int error =
        ibv_modify_qp(qp, &initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

    if (!error)
        error = qp_enter(qp, IBV_QPS_RTR);
    return error ? error : ibv_modify_qp(qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

int qp_init(struct ibv_qp *qp, uint8_t port, uint16_t pkey_index, bool allow_atomics)
{
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = pkey_index,
        .port_num = port,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                           (allow_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
    };
    int partition = qp->context->device->transport_type == IBV_TRANSPORT_IB ? IBV_QP_PKEY_INDEX : 0;

    return ibv_modify_qp(qp, &attributes,
                         IBV_QP_STATE | partition | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

int qp_connect(struct ibv_qp *qp, const struct qp_connect_attr *attr)
{
    struct ibv_qp_attr receiving = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = attr->path,
        .path_mtu = attr->mtu,
        .dest_qp_num = attr->remote_qpn,
        .rq_psn = attr->remote_psn,
        .max_dest_rd_atomic = attr->reads_in,
        .min_rnr_timer = attr->min_rnr_timer,
    };
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = attr->local_psn,
        .max_rd_atomic = attr->reads_out,
        .timeout = attr->timeout,
        .retry_cnt = RETRY_COUNT,
        .rnr_retry = RNR_RETRY_FOR_EVER,
    };
    int error = ibv_modify_qp(qp, &receiving,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

    return error ? error
                 : ibv_modify_qp(qp, &sending,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

int qp_enter(struct ibv_qp *qp, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
    struct direct_qp *direct = direct_qp_of(qp);

    if (direct && state == IBV_QPS_RESET && !error)
        direct_qp_reset(direct);
    return error;
}

bool qp_destroy(struct ibv_qp *qp)
{
    struct direct_qp *direct = direct_qp_of(qp);

    if (ibv_destroy_qp(qp) != 0) {
        qp->qp_context = NULL;
        return false;
    }
    if (direct)
        direct_qp_free(direct);
    return true;
}
