/* The verbs of shared receive queues. */
#include "handle.h"
#include "test/softib/model/xrc.h"

static int create_srq(struct ibv_srq *verbs, struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = OBJECT_OF(pd);
    int error = command_error(VERB_CREATE_SRQ, parent);
    struct ibv_srq_attr *attr = &init->attr;
    struct srq *srq;

    if (error)
        return error;
    if (!adapter_profile(parent->adapter).max_srq_wr)
        return EOPNOTSUPP;
    if (!attr->max_wr || attr->max_wr > fabric->profile.max_srq_wr ||
        attr->max_sge > fabric->profile.max_sge)
        return EINVAL;
    srq = object_new(OBJECT_SRQ, sizeof(*srq), parent, verbs);
    srq->receives.capacity = attr->max_wr;
    srq->receives.max_sge = attr->max_sge = MAX(attr->max_sge, 1);
    verbs->context = pd->context;
    verbs->srq_context = init->srq_context;
    verbs->pd = pd;
    verbs->handle = ref_of(srq);
    return 0;
}

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    struct ibv_srq *verbs = handle_new(sizeof(*verbs));

    return handle_result(verbs, verbs ? create_srq(verbs, pd, srq_init_attr) : ENOMEM);
}

static int check_xrc_srq(const struct ibv_context *context, const struct ibv_srq_init_attr_ex *init)
{
    enum {
        NEEDED = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                 IBV_SRQ_INIT_ATTR_CQ
    };

    if (!fabric->profile.xrc || (init->comp_mask & ~NEEDED) ||
        ((init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && init->srq_type != IBV_SRQT_XRC))
        return EOPNOTSUPP;
    if (init->comp_mask != NEEDED || !init->pd || !init->xrcd || !init->cq)
        return misuse(
            "ibv_create_srq_ex",
            "an XRC SRQ needs its type, a PD, a domain and a CQ, each named in comp_mask");
    if (init->pd->context != context || init->xrcd->context != context ||
        init->cq->context != context)
        return misuse("ibv_create_srq_ex",
                      "the PD, the domain and the CQ must belong to this context");
    return ((struct cq *)OBJECT_OF(init->cq))->broken ? EINVAL : 0;
}

static int create_xrc_srq(struct ibv_srq *verbs, struct ibv_context *context,
                          struct ibv_srq_init_attr_ex *init)
{
    LOCK_UNTIL_RETURN();
    struct ibv_srq_init_attr basic = {init->srq_context, init->attr};
    int error = check_xrc_srq(context, init);
    struct object *cq, *xrcd;
    struct srq *srq;

    if (!error)
        error = create_srq(verbs, init->pd, &basic);
    if (error)
        return error;
    init->attr = basic.attr;
    srq = OBJECT_OF(verbs);
    cq = OBJECT_OF(init->cq);
    xrcd = &xrcd_behind(init->xrcd)->object;
    cq->users++;
    xrcd->users++;
    srq->cq = ref_of(cq);
    commit_link(&srq->xrcd, ref_of(xrcd));
    return 0;
}

/* verbs.h turns a request for a basic SRQ into ibv_create_srq(). */
struct ibv_srq *verbs_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
    struct ibv_srq *verbs = handle_new(sizeof(*verbs));

    return handle_result(verbs, verbs ? create_xrc_srq(verbs, context, init) : ENOMEM);
}

/* As on mlx4, a basic SRQ has no number to give. */
int verbs_get_srq_num(struct ibv_srq *verbs, uint32_t *number)
{
    LOCK_UNTIL_RETURN();
    const struct srq *srq = OBJECT_OF(verbs);

    if (!srq->xrcd)
        return EOPNOTSUPP;
    *number = srq->object.number;
    return 0;
}

static int modify_srq(struct ibv_srq *verbs, const struct ibv_srq_attr *attr, int mask)
{
    LOCK_UNTIL_RETURN();
    struct srq *srq = OBJECT_OF(verbs);
    int error = command_error(VERB_MODIFY_SRQ, srq);

    if (error || !mask)
        return error;
    if (mask != IBV_SRQ_LIMIT)
        return misuse("ibv_modify_srq", "without IBV_DEVICE_SRQ_RESIZE only the limit can change");
    if (attr->srq_limit > srq->receives.capacity)
        return misuse("ibv_modify_srq", "a limit of %u is above the SRQ's %u entries",
                      attr->srq_limit, srq->receives.capacity);
    if (srq->broken)
        return EIO;
    srq->limit = attr->srq_limit;
    return 0;
}

EXPORTED int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    site_step(SOFTIB_STEP_CONTROL);
    return verb_result(modify_srq(srq, srq_attr, srq_attr_mask));
}

EXPORTED int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
    LOCK_UNTIL_RETURN();
    const struct srq *model = OBJECT_OF(srq);
    int error = command_error(VERB_QUERY_SRQ, model);

    if (!error)
        *srq_attr = (struct ibv_srq_attr){
            .max_wr = model->receives.capacity,
            .max_sge = model->receives.max_sge,
            .srq_limit = model->limit,
        };
    return verb_result(error);
}

EXPORTED int ibv_destroy_srq(struct ibv_srq *srq)
{
    return handle_destroy(VERB_DESTROY_SRQ, srq, srq->handle);
}
