#include "receive.h"

#include <errno.h>
#include <inttypes.h>

#include "event.h"
#include "memory.h"
#include "report.h"
#include "transport.h"

struct receive {
    struct block block;
    int count;
    uint64_t wr_id;
    struct ibv_sge entries[];
};

struct starved_sender {
    struct block block;
    struct weak_ref qp;
};

void receive_queue_await(struct receive_queue *queue, const struct qp *sender)
{
    struct starved_sender *starved = block_new(sizeof(*starved), 0);

    starved->qp = weak_ref_of(sender);
    queue_push(&queue->starved, starved);
}

static void wake_starved_senders(struct receive_queue *queue)
{
    for (struct starved_sender *starved; (starved = queue_pop(&queue->starved));) {
        struct qp *sender = weak_ref_get(starved->qp);

        if (sender)
            rc_wake(sender);
        block_free(starved);
    }
}

int receive_post(struct receive_queue *queue, const char *call, const struct ibv_recv_wr *wr)
{
    struct receive *receive;

    if ((uint32_t)wr->num_sge > queue->max_sge)
        return misuse(call, "%d scatter entries, but the queue was created for %u", wr->num_sge,
                      queue->max_sge);
    if (queue->slots_used >= queue->capacity) {
        misuse(call, "all %u receive slots are in use; one is freed when its completion is polled",
               queue->capacity);
        return ENOMEM;
    }
    receive = block_new(sizeof(*receive), wr->num_sge * sizeof(struct ibv_sge));
    receive->wr_id = wr->wr_id;
    receive->count = wr->num_sge;
    for (int i = 0; i < wr->num_sge; i++)
        receive->entries[i] = wr->sg_list[i];
    queue->slots_used++;
    queue_push(&queue->posted, receive);
    fabric->stats.receives++;
    wake_starved_senders(queue);
    return 0;
}

bool receive_is_ready(struct receive_queue *queue)
{
    if (queue->client.queue.count)
        receive_wqe_take(queue);
    return queue->posted.length;
}

static uint32_t count_receives(const struct receive_queue *queue)
{
    return queue->posted.length + (uint16_t)(queue->client.announced - queue->client.taken);
}

void receive_queue_clear(struct receive_queue *queue)
{
    queue->client.announced = queue->client.taken = 0;
    queue_free_all(&queue->posted);
    queue->slots_used = 0;
    wake_starved_senders(queue);
}

void srq_fini(struct srq *srq)
{
    receive_queue_clear(&srq->receives);
    if (srq->xrcd) {
        ((struct object *)at(srq->xrcd))->users--;
        ((struct object *)at(srq->cq))->users--;
    }
}

void srq_lose_receive(struct srq *srq)
{
    struct receive *receive = queue_pop(&srq->receives.posted);

    if (receive) {
        srq->receives.slots_used--;
        block_free(receive);
    }
}

enum ibv_wc_status receive_prepare(struct qp *qp, struct srq *srq, uint64_t length,
                                   struct span *buffer)
{
    const struct receive *receive = at(qp_receive_queue(qp, srq)->posted.head);
    const char *call = srq ? "ibv_post_srq_recv" : "ibv_post_recv";
    const char *problem = resolve_local(buffer, srq ? &srq->object : &qp->object, receive->entries,
                                        receive->count, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_wc wc = {.status = IBV_WC_SUCCESS};

    if (problem) {
        misuse(call, "QP %#x: %s", qp->object.number, problem);
        wc.status = IBV_WC_LOC_PROT_ERR;
    } else if (buffer->length < length) {
        misuse(call, "QP %#x: a message of %" PRIu64 " bytes met a receive of %zu",
               qp->object.number, length, buffer->length);
        wc.status = IBV_WC_LOC_LEN_ERR;
    }
    if (wc.status != IBV_WC_SUCCESS)
        receive_complete(qp, srq, &wc, false);
    return wc.status;
}

void receive_complete(struct qp *qp, struct srq *srq, struct ibv_wc *wc, bool solicited)
{
    struct queue *posted = &qp_receive_queue(qp, srq)->posted;
    struct receive *receive = at(posted->head);

    wc->wr_id = receive->wr_id;
    queue_unlink(posted, NULL);
    if (srq && srq->xrcd)
        cq_complete_xrc_receive(qp, srq, wc, solicited);
    else
        cq_complete_receive(qp, wc, solicited);
    block_free(receive);
    if (srq && count_receives(&srq->receives) < srq->limit) {
        srq->limit = 0;
        event_raise(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
    }
}

void receive_flush(struct qp *qp)
{
    while (receive_is_ready(&qp->receives))
        receive_complete(qp, NULL, &(struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR}, false);
}
