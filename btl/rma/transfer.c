#include "btl/rma/transfer.h"

#include <errno.h>

#include "btl/conn/conn_post.h"
#include "btl/peer/schedule.h"

void transfer_set_init(struct transfer_set *set)
{
    STAILQ_INIT(&set->finished);
    pool_init(&set->frag_pool, sizeof(struct rdma_frag), 1);
    idmap_init(&set->requester_keys, UINT32_MAX);
}

size_t transfer_set_fini(struct transfer_set *set)
{
    return pool_fini(&set->frag_pool) + idmap_fini(&set->requester_keys);
}

void transfers_init(struct endpoint *endpoint)
{
    struct transfer_queues *queues = transfers_of(endpoint);

    STAILQ_INIT(&queues->waiting);
    STAILQ_INIT(&queues->awaiting_stop);
    STAILQ_INIT(&queues->awaiting_reply);
}

static struct pool *frag_pool(const struct transport *transport)
{
    return &transport->layers.transfers->frag_pool;
}

static void mark_finished(struct transport *transport, struct transfer *transfer)
{
    STAILQ_INSERT_TAIL(&transport->layers.transfers->finished, transfer, entry);
    transport_mark_work(transport);
}

int transfers_report_finished(struct transport *transport)
{
    struct transfer_set *set = transport->layers.transfers;
    int count = 0;

    for (struct transfer *transfer; (transfer = STAILQ_FIRST(&set->finished)); count++) {
        STAILQ_REMOVE_HEAD(&set->finished, entry);
        transfer->done(transfer, transfer->error);
    }
    return count;
}

bool transfer_enqueue(struct endpoint *endpoint, struct transfer *transfer)
{
    ASSERT(!transfer_is_atomic(transfer) || transfer->length == sizeof(uint64_t));
    transfer->unfinished = transfer->length;
    transfer->error = 0;
    if (transfer->length == 0) {
        mark_finished(endpoint->transport, transfer);
        return true;
    }

    struct rdma_frag *frag = pool_get(frag_pool(endpoint->transport));
    if (!frag)
        return false;
    *frag = (struct rdma_frag){.transfer = transfer, .length = transfer->length};
    STAILQ_INSERT_TAIL(&transfers_of(endpoint)->waiting, frag, entry);
    return true;
}

struct rdma_frag *transfers_take_frag(struct endpoint *endpoint, size_t most)
{
    struct rdma_frag_list *waiting = &transfers_of(endpoint)->waiting;
    struct rdma_frag *rest = STAILQ_FIRST(waiting);

    ASSERT(rest && most > 0);
    if (rest->length <= most) {
        STAILQ_REMOVE_HEAD(waiting, entry);
        return rest;
    }

    struct rdma_frag *frag = pool_get(frag_pool(endpoint->transport));
    if (!frag) {
        endpoint_give_up(endpoint, "out of memory.");
        return NULL;
    }
    *frag = (struct rdma_frag){.transfer = rest->transfer, .offset = rest->offset, .length = most};
    rest->offset += most;
    rest->length -= most;
    return frag;
}

void transfers_note_blocked(struct endpoint *endpoint, unsigned adapter_plus_one)
{
    struct transfer_queues *queues = transfers_of(endpoint);

    if (queues->blocked_on_adapter != adapter_plus_one)
        endpoint_schedule(endpoint);
    queues->blocked_on_adapter = adapter_plus_one;
}

void transfers_finish_frag(struct transport *transport, struct rdma_frag *frag, int error)
{
    struct transfer *transfer = frag->transfer;

    ASSERT(frag->length <= transfer->unfinished);
    transfer->unfinished -= frag->length;
    if (error)
        transfer->error = error;
    if (transfer->unfinished == 0)
        mark_finished(transport, transfer);
    pool_put(frag_pool(transport), frag);
}

bool transfers_have_room_on(struct endpoint *endpoint, const struct adapter *adapter)
{
    if (endpoint->transport->layers.transfers->frags_on_adapter[adapter->index] <
        adapter->sizes.max_frags)
        return true;
    /* Other peers' CQEs will make room, and they do not schedule this endpoint. */
    endpoint_request_tick(endpoint);
    return false;
}

static void count_on_adapter(const struct adapter *adapter, int change)
{
    adapter->transport->layers.transfers->frags_on_adapter[adapter->index] += change;
}

void transfers_add_posted(struct rdma_queue *queue, struct adapter *adapter, struct rdma_frag *frag)
{
    frag->adapter = adapter;
    STAILQ_INSERT_TAIL(&queue->frags, frag, entry);
    queue->count++;
    queue->bytes += frag->length;
    count_on_adapter(adapter, +1);
}

static struct rdma_frag *take_oldest(struct rdma_queue *queue)
{
    struct rdma_frag *frag = STAILQ_FIRST(&queue->frags);

    ASSERT(frag);
    STAILQ_REMOVE_HEAD(&queue->frags, entry);
    queue->count--;
    queue->bytes -= frag->length;
    count_on_adapter(frag->adapter, -1);
    if (frag->result)
        buffer_put(frag->result);
    frag->result = NULL;
    return frag;
}

void transfers_finish_oldest(struct rdma_queue *queue)
{
    struct rdma_frag *frag = take_oldest(queue);

    transfers_finish_frag(frag->adapter->transport, frag, 0);
}

void transfers_complete(struct conn *conn)
{
    while (conn->rdma.count > 0 &&
           conn_has_completed(conn, STAILQ_FIRST(&conn->rdma.frags)->position)) {
        transfers_finish_oldest(&conn->rdma);
        conn_note_rdma_success(conn);
    }
}

void transfers_add_asked(struct endpoint *endpoint, struct rdma_frag *frag)
{
    struct transfer_queues *queues = transfers_of(endpoint);

    STAILQ_INSERT_TAIL(&queues->awaiting_reply, frag, entry);
    queues->awaiting_reply_count++;
}

void transfers_finish_asked(struct endpoint *endpoint)
{
    struct transfer_queues *queues = transfers_of(endpoint);
    struct rdma_frag *frag = STAILQ_FIRST(&queues->awaiting_reply);

    ASSERT(frag);
    STAILQ_REMOVE_HEAD(&queues->awaiting_reply, entry);
    queues->awaiting_reply_count--;
    transfers_finish_frag(endpoint->transport, frag, 0);
}

void transfers_take_back(struct endpoint *endpoint, struct rdma_queue *queue)
{
    while (queue->count > 0) {
        struct rdma_frag *frag = take_oldest(queue);

        /* An atomic is never replayed: it comes here only to be failed or discarded. */
        ASSERT(!transfer_is_atomic(frag->transfer) || endpoint_is_over(endpoint));
        STAILQ_INSERT_TAIL(&transfers_of(endpoint)->awaiting_stop, frag, entry);
        transport_count(endpoint->transport, COUNTER_REPLAYED);
    }
}

/* The replayed fragments go ahead of those that were never posted. */
void transfers_replay(struct endpoint *endpoint)
{
    struct transfer_queues *queues = transfers_of(endpoint);

    if (STAILQ_EMPTY(&queues->awaiting_stop))
        return;
    STAILQ_CONCAT(&queues->awaiting_stop, &queues->waiting);
    STAILQ_CONCAT(&queues->waiting, &queues->awaiting_stop);
}

static struct rdma_frag *take_any(struct endpoint *endpoint)
{
    struct transfer_queues *queues = transfers_of(endpoint);

    STAILQ_CONCAT(&queues->waiting, &queues->awaiting_stop);
    STAILQ_CONCAT(&queues->waiting, &queues->awaiting_reply);
    queues->awaiting_reply_count = 0;
    return transfers_are_waiting(endpoint) ? transfers_take_frag(endpoint, SIZE_MAX) : NULL;
}

void transfers_fail(struct endpoint *endpoint)
{
    for (struct rdma_frag *frag; (frag = take_any(endpoint));)
        transfers_finish_frag(endpoint->transport, frag, EHOSTUNREACH);
}

void transfers_discard(struct endpoint *endpoint)
{
    for (struct rdma_frag *frag; (frag = take_any(endpoint));)
        pool_put(frag_pool(endpoint->transport), frag);
}
