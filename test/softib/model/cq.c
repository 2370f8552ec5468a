#include "cq.h"

#include <errno.h>

#include "event.h"
#include "qp.h"
#include "report.h"
#include "task.h"

struct completion {
    struct block block;
    ref_t qp; /* 0 for an XRC receive */
    bool is_receive;
    union {
        struct send_position position;
        struct weak_ref xrc_srq;
    };
    struct ibv_wc wc;
};

/* An error completion defines only wr_id, status, vendor_err and qp_num. */
static void spoil_undefined_fields(struct ibv_wc *wc)
{
    uint64_t noise = random_next(&fabric->random_state);

    wc->opcode = (enum ibv_wc_opcode)(0x40 | (noise & 0xbf));
    wc->byte_len = noise >> 8 | 1U << 31;
    wc->imm_data = noise >> 16;
    wc->src_qp = noise >> 24;
    wc->wc_flags = noise >> 32;
    wc->pkey_index = noise >> 36;
    wc->slid = noise >> 40;
    wc->sl = noise >> 48;
    wc->dlid_path_bits = noise >> 56;
}

static void notify(struct cq *cq, bool solicited)
{
    if (cq->arming == CQ_UNARMED || (cq->arming == CQ_ARMED_SOLICITED && !solicited))
        return;
    cq->arming = CQ_UNARMED;
    if (cq->channel)
        mailbox_post(at(cq->channel), &cq->object, 0, 0);
}

static bool has_room(struct cq *cq)
{
    if (cq->broken)
        return false;
    if (cq->client.queue.buffer ? cqe_would_overrun(cq) : cq->entries.length == cq->capacity) {
        misuse("ibv_create_cq",
               "a CQ of %u entries overran; it must hold all that can complete between polls, "
               "and a flush completes unsignalled requests too",
               cq->capacity);
        cq_break(cq);
        /* Not now, as the caller is working through one of those QPs' queues. */
        task_add(TASK_FAIL_CQ_USERS, 0, cq);
        return false;
    }
    return true;
}

static bool retire(struct completion *completion);

static void push(struct cq *cq, struct completion *completion, const struct qp *qp,
                 const struct ibv_wc *wc, bool solicited)
{
    solicited |= wc->status != IBV_WC_SUCCESS;
    fabric->stats.completions++;
    /* A ConnectX does not see a poll. Its provider keeps count of the slots. */
    if (cq->client.queue.buffer) {
        cqe_write(cq, qp, completion->qp ? NULL : weak_ref_get(completion->xrc_srq), wc,
                  completion->is_receive, solicited);
        retire(completion);
        return;
    }
    completion->wc = *wc;
    completion->wc.qp_num = qp->object.number;
    if (wc->status != IBV_WC_SUCCESS)
        spoil_undefined_fields(&completion->wc);
    queue_push(&cq->entries, completion);
    notify(cq, solicited);
}

static void complete(struct cq *cq, struct qp *qp, const struct ibv_wc *wc,
                     const struct send_position *position, bool solicited)
{
    struct completion *completion;

    if (!has_room(cq))
        return;
    completion = block_new(sizeof(*completion), 0);
    completion->qp = ref_of(qp);
    completion->is_receive = !position;
    if (position)
        completion->position = *position;
    qp->unpolled++;
    push(cq, completion, qp, wc, solicited);
}

void cq_complete_send(struct qp *qp, const struct ibv_wc *wc, struct send_position position)
{
    complete(at(qp->send_cq), qp, wc, &position, false);
}

void cq_complete_receive(struct qp *qp, const struct ibv_wc *wc, bool solicited)
{
    complete(at(qp->recv_cq), qp, wc, NULL, solicited);
}

void cq_complete_xrc_receive(const struct qp *qp, const struct srq *srq, const struct ibv_wc *wc,
                             bool solicited)
{
    struct completion *completion;

    if (!has_room(at(srq->cq)))
        return;
    completion = block_new(sizeof(*completion), 0);
    completion->is_receive = true;
    completion->xrc_srq = weak_ref_of(srq);
    push(at(srq->cq), completion, qp, wc, solicited);
}

static bool retire_xrc_receive(struct completion *completion)
{
    struct srq *srq = weak_ref_get(completion->xrc_srq);

    if (srq)
        srq->receives.slots_used--;
    block_free(completion);
    return srq;
}

/* Returns false if the completion's queue has gone. */
static bool retire(struct completion *completion)
{
    struct qp *qp = at(completion->qp);

    if (!completion->qp)
        return retire_xrc_receive(completion);
    if (completion->is_receive)
        qp_receive_queue(qp, qp_srq(qp))->slots_used--;
    else
        qp->retired = completion->position;
    qp->unpolled--;
    block_free(completion);
    return true;
}

int cq_poll(struct cq *cq, int count, struct ibv_wc *wc)
{
    int polled = 0;

    for (struct completion *next; polled < count && (next = queue_pop(&cq->entries));) {
        wc[polled++] = next->wc;
        if (unlikely(!retire(next))) {
            misuse("ibv_poll_cq", "a completion's XRC SRQ has been destroyed; drain the CQ first");
            return -EIO;
        }
    }
    return polled;
}

void cq_erase(struct cq *cq, struct qp *qp)
{
    struct completion *previous = NULL, *next = queue_first(&cq->entries);

    for (struct completion *completion; qp->unpolled && (completion = next);) {
        next = queue_next(completion);
        if (completion->qp != ref_of(qp)) {
            previous = completion;
            continue;
        }
        queue_unlink(&cq->entries, previous);
        retire(completion);
    }
}

void cq_break(struct cq *cq)
{
    __atomic_store_n(&cq->broken, true, __ATOMIC_RELAXED);
    for (struct completion *completion; (completion = queue_pop(&cq->entries));)
        retire(completion);
    event_raise(&cq->object, IBV_EVENT_CQ_ERR);
}

void cq_fini(struct cq *cq)
{
    struct mailbox *channel = at(cq->channel);

    queue_free_all(&cq->entries);
    if (cq->channel) {
        mailbox_forget(channel, &cq->object);
        channel->object.users--;
    }
}
