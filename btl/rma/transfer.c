#include "btl/rma/transfer.h"

#include <errno.h>

#include "btl/conn/conn_post.h"
#include "btl/peer/schedule.h"

void transfer_set_init(struct transfer_set *set)
{
    STAILQ_INIT(&set->finished);
    pool_init(&set->frag_pool, sizeof(struct rdma_frag), 1);
}

size_t transfer_set_fini(struct transfer_set *set)
{
    return pool_fini(&set->frag_pool);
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

void transfers_add_posted(struct conn *conn, struct rdma_frag *frag, uint32_t position)
{
    frag->position = position;
    STAILQ_INSERT_TAIL(&conn->rdma.frags, frag, entry);
    conn->rdma.count++;
    conn->rdma.bytes += frag->length;
    conn->adapter->transport->layers.transfers->frags_on_adapter[conn->adapter->index]++;
}

static struct rdma_frag *take_oldest(struct conn *conn)
{
    struct rdma_frag *frag = STAILQ_FIRST(&conn->rdma.frags);

    STAILQ_REMOVE_HEAD(&conn->rdma.frags, entry);
    conn->rdma.count--;
    conn->rdma.bytes -= frag->length;
    conn->adapter->transport->layers.transfers->frags_on_adapter[conn->adapter->index]--;
    if (frag->result)
        buffer_put(frag->result);
    frag->result = NULL;
    return frag;
}

void transfers_complete(struct conn *conn)
{
    for (const struct rdma_frag *frag;
         (frag = STAILQ_FIRST(&conn->rdma.frags)) && conn_has_completed(conn, frag->position);) {
        if (frag->result)
            atomic_copy_result(conn->adapter, frag->result->data, frag->transfer->local);
        transfers_finish_frag(conn->adapter->transport, take_oldest(conn), 0);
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

void transfers_take_back(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;

    while (conn->rdma.count > 0) {
        struct rdma_frag *frag = take_oldest(conn);

        if (transfer_is_atomic(frag->transfer))
            endpoint_give_up(endpoint,
                             "a hardware atomic was in flight when the connection on %s failed, "
                             "and nothing can tell whether it took effect. With "
                             "btl_verbs_atomics=messages, atomics survive this.",
                             rail_name(conn->rail));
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
