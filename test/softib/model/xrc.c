#include "xrc.h"

#include "event.h"
#include "report.h"

const struct xrcd *xrcd_find(int adapter, const struct stat *file)
{
    /* An adapter that comes back is a new device, without the domains of the lost one. */
    for (const struct xrcd *xrcd = object_first(OBJECT_XRCD); xrcd; xrcd = object_next(xrcd))
        if (xrcd->object.adapter == adapter && xrcd->has_file && xrcd->device == file->st_dev &&
            xrcd->inode == file->st_ino && !context_of(&xrcd->object)->dead)
            return xrcd;
    return NULL;
}

struct xrcd *xrcd_new(struct object *context, const struct stat *file, void *handle)
{
    const struct xrcd *earlier = file ? xrcd_find(context->adapter, file) : NULL;
    struct xrcd *xrcd = object_new(OBJECT_XRCD, sizeof(*xrcd), context, handle);

    xrcd->domain = earlier ? earlier->domain : xrcd->object.block.serial;
    if (file) {
        xrcd->device = file->st_dev;
        xrcd->inode = file->st_ino;
        xrcd->has_file = true;
    }
    return xrcd;
}

struct qp *xrc_receiver_new(const struct xrcd *xrcd)
{
    struct object nobody = {.kind = OBJECT_CONTEXT, .adapter = xrcd->object.adapter};
    struct qp *qp = object_new(OBJECT_QP, sizeof(*qp), &nobody, NULL);

    qp->domain = xrcd->domain;
    qp_init(qp, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_XRC_RECV});
    return qp;
}

struct hold *hold_new(struct qp *qp, struct xrcd *xrcd, void *handle)
{
    struct hold *hold =
        object_new_numbered(OBJECT_HOLD, sizeof(*hold), &xrcd->object, handle, qp->object.number);

    hold->qp = ref_of(qp);
    xrcd->object.users++;
    commit_link(&hold->xrcd, ref_of(xrcd));
    return hold;
}

void hold_fini(struct hold *hold)
{
    const struct object *own = &hold->object;

    if (hold->xrcd)
        ((struct object *)at(hold->xrcd))->users--;
    if (!object_find(OBJECT_HOLD, own->adapter, own->number))
        object_destroy(object_find(OBJECT_QP, own->adapter, own->number));
}

/* An SRQ can fail or go, with its process or its adapter, and no sender can know that in time. */
static const char *find_mistake(const struct qp *qp, const struct srq *srq, uint32_t number)
{
    if (!srq)
        return object_has_existed(OBJECT_SRQ, qp->object.adapter, number)
                   ? NULL
                   : "was never an SRQ of the peer's adapter";
    if (!srq->xrcd)
        return "is not an XRC SRQ";
    return context_of(&srq->object)->dead ? NULL : "is in another XRC domain than the receive QP";
}

struct srq *xrc_find_srq(const struct qp *qp, const struct packet *packet, uint32_t number)
{
    struct srq *srq = object_find(OBJECT_SRQ, qp->object.adapter, number);
    const char *mistake;

    if (srq && srq->xrcd && ((const struct xrcd *)at(srq->xrcd))->domain == qp->domain)
        return srq->broken || ((const struct cq *)at(srq->cq))->broken ? NULL : srq;
    mistake = packet->late ? NULL : find_mistake(qp, srq, number);
    if (mistake)
        misuse("ibv_post_send", "QP %#x to QP %#x: remote_srqn %#x %s", packet->source_qpn,
               packet->dest_qpn, number, mistake);
    return NULL;
}

static bool is_xrc(enum ibv_qp_type type)
{
    return type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
}

void xrc_explain_wrong_type(struct qp *qp, const struct packet *packet)
{
    if (packet->late || qp->connection.reported_wrong_type ||
        !(is_xrc(qp->type) || is_xrc(packet->dest_type)))
        return;
    qp->connection.reported_wrong_type = true;
    misuse("ibv_modify_qp",
           "QP %#x has dest_qp_num %#x, but XRC connects a send QP with a receive QP and no other",
           packet->source_qpn, packet->dest_qpn);
}
