/* The verbs that manage queue pairs. */
#include "handle.h"
#include "test/softib/model/xrc.h"

static struct qp *qp_behind(struct ibv_qp *verbs)
{
    struct object *object = OBJECT_OF(verbs);

    return object->kind == OBJECT_HOLD ? at(((struct hold *)object)->qp) : (struct qp *)object;
}

/* Asking for too much is how a client finds the limits, so that is no misuse. */
static int grant_capacities(int adapter, struct ibv_qp_cap *cap, bool has_receives)
{
    const struct profile *profile = &fabric->profile;
    struct ibv_qp_cap granted = {
        .max_send_wr = cap->max_send_wr,
        .max_send_sge = MAX(cap->max_send_sge, 1),
        .max_recv_wr = has_receives ? cap->max_recv_wr : 0,
        .max_recv_sge = has_receives ? MAX(cap->max_recv_sge, 1) : 0,
        .max_inline_data = cap->max_inline_data,
    };

    if (MAX(granted.max_send_wr, granted.max_recv_wr) > profile->max_qp_wr ||
        MAX(granted.max_send_sge, granted.max_recv_sge) > profile->max_sge ||
        granted.max_inline_data > adapter_profile(adapter).max_inline)
        return EINVAL;
    *cap = granted;
    return 0;
}

static int check_type(enum ibv_qp_type type)
{
    if (type == IBV_QPT_XRC_RECV && fabric->profile.xrc)
        return misuse("ibv_create_qp",
                      "an XRC receive QP needs IBV_QP_INIT_ATTR_XRCD and a domain");
    if (type == IBV_QPT_XRC_SEND)
        return fabric->profile.xrc ? 0 : EOPNOTSUPP;
    return type == IBV_QPT_RC || type == IBV_QPT_UD ? 0 : EOPNOTSUPP;
}

static int check_creation(const struct ibv_pd *pd, int adapter, const struct ibv_qp_init_attr *init)
{
    if (!init->send_cq || (!init->recv_cq && init->qp_type != IBV_QPT_XRC_SEND))
        return misuse("ibv_create_qp", "a QP needs a send CQ and, but for XRC, a receive CQ");
    if (init->send_cq->context != pd->context ||
        (init->recv_cq && init->recv_cq->context != pd->context) ||
        (init->srq && init->srq->context != pd->context))
        return misuse("ibv_create_qp", "the CQs and the SRQ must belong to the PD's context");
    if (init->srq && ((struct srq *)OBJECT_OF(init->srq))->xrcd)
        return misuse("ibv_create_qp", "no QP is attached to an XRC SRQ; each request names one");
    if (((struct cq *)OBJECT_OF(init->send_cq))->broken ||
        (init->recv_cq && ((struct cq *)OBJECT_OF(init->recv_cq))->broken) ||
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
        error = check_type(init->qp_type);
    if (!error)
        error = check_creation(pd, parent->adapter, init);
    if (!error)
        error = grant_capacities(parent->adapter, &init->cap, init->recv_cq && !init->srq);
    if (error)
        return error;
    qp = object_new(OBJECT_QP, sizeof(*qp), parent, verbs);
    qp->send_cq = init->send_cq->handle;
    qp->recv_cq = init->recv_cq ? init->recv_cq->handle : 0;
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
    struct ibv_qp_init_attr init = *qp_init_attr;
    int error;

    /* The kernel does not look at these. */
    if (init.qp_type == IBV_QPT_XRC_SEND) {
        init.recv_cq = NULL;
        init.srq = NULL;
    }
    error = verbs ? create_qp(verbs, pd, &init) : ENOMEM;
    qp_init_attr->cap = init.cap;
    return handle_result(verbs, error);
}

static int modify_qp(struct ibv_qp *verbs, const struct ibv_qp_attr *attr, int mask)
{
    LOCK_UNTIL_RETURN();
    int error = command_error(VERB_MODIFY_QP, OBJECT_OF(verbs));

    if (!error)
        error = qp_modify(qp_behind(verbs), attr, mask);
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
    const struct qp *model = qp_behind(qp);
    int error = command_error(VERB_QUERY_QP, OBJECT_OF(qp));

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

/* As on mlx5, the answer is no until the QP is in RTS, and this handle has seen it there. */
EXPORTED int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op,
                                        UNUSED uint32_t flags)
{
    LOCK_UNTIL_RETURN();
    const struct qp *model = qp_behind(qp);

    return adapter_profile(model->object.adapter).promises_order && model->state == IBV_QPS_RTS &&
           qp->state == IBV_QPS_RTS &&
           (op == IBV_WR_RDMA_WRITE || op == IBV_WR_RDMA_READ || op == IBV_WR_SEND);
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    return handle_destroy(VERB_DESTROY_QP, qp, qp->handle);
}
