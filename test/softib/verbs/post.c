/* Posting work requests. Each is a step of its own, so a fault can fall inside a chain. */
#include "handle.h"
#include "test/softib/model/transport.h"

static int post_one_send(struct ibv_qp *verbs, const struct ibv_send_wr *wr, bool first)
{
    LOCK_UNTIL_RETURN();
    struct object *object = OBJECT_OF(verbs);
    struct qp *qp = (struct qp *)object;
    int error = first ? injected_error(VERB_POST_SEND, object) : 0;
    struct ibv_send_wr by_pointer;

    if (error)
        return error;
    if (unlikely(object->kind == OBJECT_HOLD))
        return misuse("ibv_post_send", "QP %#x is an XRC receive QP, and has no send queue",
                      object->number);
    if (unlikely(fabric->profile.ignores_inline)) {
        by_pointer = *wr;
        by_pointer.send_flags &= ~IBV_SEND_INLINE;
        wr = &by_pointer;
    }
    return send_post(qp, wr,
                     qp->type == IBV_QPT_UD && wr->wr.ud.ah ? OBJECT_OF(wr->wr.ud.ah) : NULL);
}

int verbs_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    for (struct ibv_send_wr *each = wr; each; each = each->next) {
        int error;

        site_step(SOFTIB_STEP_SEND);
        error = post_one_send(verbs, each, each == wr);
        if (error) {
            *bad_wr = each;
            return error;
        }
    }
    return 0;
}

static int post_to_qp(struct qp *qp, const struct ibv_recv_wr *wr)
{
    int error;

    if (qp->srq)
        return misuse("ibv_post_recv", "QP %#x takes its receives from an SRQ", qp->object.number);
    if (qp->state == IBV_QPS_RESET)
        return misuse("ibv_post_recv", "QP %#x is in RESET, and receiving needs INIT at least",
                      qp->object.number);
    error = receive_post(&qp->receives, "ibv_post_recv", wr);
    if (qp->state == IBV_QPS_ERR)
        receive_flush(qp);
    return error;
}

static int post_to_srq(struct srq *srq, const struct ibv_recv_wr *wr)
{
    return srq->broken ? EIO : receive_post(&srq->receives, "ibv_post_srq_recv", wr);
}

static int post_one_receive(struct object *queue, const struct ibv_recv_wr *wr, bool first)
{
    LOCK_UNTIL_RETURN();
    bool shared = queue->kind == OBJECT_SRQ;
    int error = first ? injected_error(shared ? VERB_POST_SRQ_RECV : VERB_POST_RECV, queue) : 0;

    if (error)
        return error;
    if (!shared && (queue->kind == OBJECT_HOLD || ((struct qp *)queue)->type == IBV_QPT_XRC_SEND))
        return misuse("ibv_post_recv", "QP %#x is an XRC QP; receives go to an XRC SRQ",
                      queue->number);
    return shared ? post_to_srq((struct srq *)queue, wr) : post_to_qp((struct qp *)queue, wr);
}

static int post_receives(struct object *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    for (struct ibv_recv_wr *each = wr; each; each = each->next) {
        int error;

        site_step(SOFTIB_STEP_RECEIVE);
        error = post_one_receive(queue, each, each == wr);
        if (error) {
            *bad_wr = each;
            return error;
        }
    }
    return 0;
}

int verbs_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    return post_receives(OBJECT_OF(verbs), wr, bad_wr);
}

int verbs_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    return post_receives(OBJECT_OF(verbs), wr, bad_wr);
}
