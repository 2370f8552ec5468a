/* Creating and opening XRC receive QPs. Their other verbs are those of any QP. */
#include "handle.h"
#include "test/softib/model/xrc.h"

static void take_hold(struct ibv_qp *verbs, struct qp *qp, struct ibv_xrcd *xrcd)
{
    verbs->context = xrcd->context;
    verbs->handle = ref_of(hold_new(qp, xrcd_behind(xrcd), verbs));
    verbs->qp_num = qp->object.number;
    verbs->qp_type = IBV_QPT_XRC_RECV;
}

static int create_receiver(struct ibv_qp *verbs, struct ibv_context *context,
                           struct ibv_qp_init_attr_ex *init)
{
    LOCK_UNTIL_RETURN();
    const struct object *parent = &context_behind(context)->mailbox.object;
    int error = command_error(VERB_CREATE_QP, parent);

    if (error)
        return error;
    if (!fabric->profile.xrc)
        return EOPNOTSUPP;
    if (!(init->comp_mask & IBV_QP_INIT_ATTR_XRCD) || !init->xrcd || init->xrcd->context != context)
        return misuse("ibv_create_qp_ex",
                      "an XRC receive QP needs IBV_QP_INIT_ATTR_XRCD and a domain of this context");
    if (adapter_at(parent->adapter)->live[OBJECT_QP] >= fabric->profile.max_qp)
        return ENOMEM;
    take_hold(verbs, xrc_receiver_new(xrcd_behind(init->xrcd)), init->xrcd);
    verbs->qp_context = init->qp_context;
    verbs->state = IBV_QPS_RESET;
    init->cap = (struct ibv_qp_cap){0};
    return 0;
}

struct ibv_qp *verbs_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    struct ibv_qp *verbs;

    if (init->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD))
        return handle_result(NULL, EOPNOTSUPP);
    if (init->qp_type != IBV_QPT_XRC_RECV) {
        if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !init->pd || init->pd->context != context)
            return handle_result(NULL, misuse("ibv_create_qp_ex",
                                              "this type of QP needs IBV_QP_INIT_ATTR_PD and a PD "
                                              "of this context"));
        return ibv_create_qp(init->pd, (struct ibv_qp_init_attr *)init);
    }
    verbs = handle_new(sizeof(*verbs));
    return handle_result(verbs, verbs ? create_receiver(verbs, context, init) : ENOMEM);
}

static int open_receiver(struct ibv_qp *verbs, struct ibv_context *context,
                         const struct ibv_qp_open_attr *attr)
{
    enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };
    LOCK_UNTIL_RETURN();
    const struct object *parent = &context_behind(context)->mailbox.object;
    int error = command_error(VERB_OPEN_QP, parent);
    const struct object *holder;
    struct qp *qp;

    if (error)
        return error;
    if (!fabric->profile.xrc || attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
        return EOPNOTSUPP;
    if ((attr->comp_mask & NEEDED) != NEEDED)
        return misuse("ibv_open_qp", "comp_mask needs IBV_QP_OPEN_ATTR_NUM, _XRCD and _TYPE");
    if (!attr->xrcd || attr->xrcd->context != context)
        return misuse("ibv_open_qp", "the domain must have been opened in this context");
    qp = object_find(OBJECT_QP, parent->adapter, attr->qp_num);
    if (attr->qp_type != IBV_QPT_XRC_RECV || (qp && qp->type != IBV_QPT_XRC_RECV))
        return misuse("ibv_open_qp", "only a QP of type IBV_QPT_XRC_RECV can be opened");
    /* No misuse: its last holder can let go, or its adapter be lost, at any moment. */
    holder = object_find(OBJECT_HOLD, parent->adapter, attr->qp_num);
    if (!qp || !holder || context_of(holder)->dead)
        return EINVAL;
    if (qp->domain != xrcd_behind(attr->xrcd)->domain)
        return misuse("ibv_open_qp", "QP %#x is in another XRC domain", attr->qp_num);
    take_hold(verbs, qp, attr->xrcd);
    verbs->qp_context = attr->qp_context;
    verbs->state = IBV_QPS_UNKNOWN;
    return 0;
}

struct ibv_qp *verbs_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
    struct ibv_qp *verbs = handle_new(sizeof(*verbs));

    return handle_result(verbs, verbs ? open_receiver(verbs, context, attr) : ENOMEM);
}
