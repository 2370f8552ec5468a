/* The verbs that manage queue pairs. */
#include "test/softib/model/qp.h"
#include "handle.h"

/* Asking for too much is how a client finds the limits, so that is no misuse. */
static int grant_capacities(struct ibv_qp_cap *cap, bool has_srq)
{
    const struct profile *profile = &fabric->profile;
    struct ibv_qp_cap granted = {
        .max_send_wr = cap->max_send_wr,
        .max_send_sge = MAX(cap->max_send_sge, 1),
        .max_recv_wr = has_srq ? 0 : cap->max_recv_wr,
        .max_recv_sge = has_srq ? 0 : MAX(cap->max_recv_sge, 1),
        .max_inline_data = cap->max_inline_data,
    };

    if (MAX(granted.max_send_wr, granted.max_recv_wr) > profile->max_qp_wr ||
        MAX(granted.max_send_sge, granted.max_recv_sge) > profile->max_sge ||
        granted.max_inline_data > profile->max_inline)
        return EINVAL;
    *cap = granted;
    return 0;
}

static int check_creation(const struct ibv_pd *pd, int adapter, const struct ibv_qp_init_attr *init)
{
    if (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD)
        return EOPNOTSUPP;
    if (!init->send_cq || !init->recv_cq)
        return misuse("ibv_create_qp", "a QP needs a send CQ and a receive CQ");
    if (init->send_cq->context != pd->context || init->recv_cq->context != pd->context ||
        (init->srq && init->srq->context != pd->context))
        return misuse("ibv_create_qp", "the CQs and the SRQ must belong to the PD's context");
    if (((struct cq *)OBJECT_OF(init->send_cq))->broken ||
        ((struct cq *)OBJECT_OF(init->recv_cq))->broken ||
        (init->srq && ((struct srq *)OBJECT_OF(init->srq))->broken))
        return EINVAL;
    return adapter_at(adapter)->live[OBJECT_QP] < fabric->profile.max_qp ? 0 : ENOMEM;
}

static int create_qp(struct ibv_qp *verbs, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = OBJECT_OF(pd);
    int error = command_error(VERB_CREATE_QP, parent);
    struct qp *qp;

    if (!error)
        error = check_creation(pd, parent->adapter, init);
    if (!error)
        error = grant_capacities(&init->cap, init->srq);
    if (error)
        return error;
    qp = object_new(OBJECT_QP, sizeof(*qp), parent, verbs);
    qp->send_cq = init->send_cq->handle;
    qp->recv_cq = init->recv_cq->handle;
    qp->srq = init->srq ? init->srq->handle : 0;
    qp_init(qp, init);
    *verbs = (struct ibv_qp){
        .context = pd->context,
        .qp_context = init->qp_context,
        .pd = pd,
        .send_cq = init->send_cq,
        .recv_cq = init->recv_cq,
        .srq = init->srq,
        .handle = ref_of(qp),
        .qp_num = qp->object.number,
        .state = IBV_QPS_RESET,
        .qp_type = init->qp_type,
    };
    return 0;
}

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp *verbs = handle_new(sizeof(*verbs));

    return handle_result(verbs, verbs ? create_qp(verbs, pd, qp_init_attr) : ENOMEM);
}

static int modify_qp(struct ibv_qp *verbs, const struct ibv_qp_attr *attr, int mask)
{
    LOCK_UNTIL_RETURN();
    struct qp *qp = OBJECT_OF(verbs);
    int error = command_error(VERB_MODIFY_QP, qp);

    if (!error)
        error = qp_modify(qp, attr, mask);
    if (!error && (mask & IBV_QP_STATE))
        verbs->state = attr->qp_state;
    return error;
}

EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    site_step(SOFTIB_STEP_CONTROL);
    return verb_result(modify_qp(qp, attr, attr_mask));
}

EXPORTED int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                          struct ibv_qp_init_attr *init_attr)
{
    LOCK_UNTIL_RETURN();
    const struct qp *model = OBJECT_OF(qp);
    int error = command_error(VERB_QUERY_QP, model);

    if (error)
        return verb_result(error);
    qp_query(model, attr);
    *init_attr = (struct ibv_qp_init_attr){
        .qp_context = qp->qp_context,
        .send_cq = qp->send_cq,
        .recv_cq = qp->recv_cq,
        .srq = qp->srq,
        .cap = model->cap,
        .qp_type = model->type,
        .sq_sig_all = model->signals_all,
    };
    if (attr_mask & IBV_QP_STATE)
        qp->state = model->state;
    return 0;
}

/* As on mlx5, the answer is no until the QP is in RTS. */
EXPORTED int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op,
                                        UNUSED uint32_t flags)
{
    LOCK_UNTIL_RETURN();
    const struct qp *model = OBJECT_OF(qp);

    return fabric->profile.promises_order && model->state == IBV_QPS_RTS &&
           (op == IBV_WR_RDMA_WRITE || op == IBV_WR_RDMA_READ || op == IBV_WR_SEND);
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    return handle_destroy(VERB_DESTROY_QP, qp, qp->handle);
}
