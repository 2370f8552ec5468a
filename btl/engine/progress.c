/* The progress call: rings, completions, the async base, and then whatever they left to do. */
#include "btl/engine/progress.h"
#include "btl/connect/handshake.h"
#include "btl/device/recv_queue.h"
#include "btl/message/credit.h"
#include "btl/message/eager_ring.h"
#include "btl/message/receive.h"
#include "btl/rma/transfer.h"
#include "common/barrier.h"

enum { POLL_BATCH = 16, BUSY_CALLS_PER_SWEEP = 16 };

static ALWAYS_INLINE void deliver(struct endpoint *endpoint, struct trailer *trailer, uint8_t kind,
                                  size_t length)
{
    const struct transport_client *client = &endpoint->transport->client;
    char *payload = (char *)trailer - align_up(length, WIRE_ALIGNMENT);

    if (unlikely(kind != MESSAGE_DATA || endpoint->stalled)) {
        receive_in_general(endpoint, trailer, kind, payload, length);
        return;
    }
    credit_take(endpoint, le32toh(trailer->ack));
    client->receive(endpoint, trailer->tag, payload, length, client->context);
    barrier_before_device_write();
    credit_count_message(endpoint);
}

static ALWAYS_INLINE bool has_arrived(const struct trailer *trailer)
{
    return __atomic_load_n(&trailer->kind, __ATOMIC_RELAXED) != 0;
}

/* Returns false if what lies there is not the next message. */
static ALWAYS_INLINE bool take_from_ring(struct endpoint *endpoint, struct trailer *trailer)
{
    barrier_after_device_write();

    uint8_t kind = trailer->kind;
    size_t length = le16toh(trailer->length);
    trailer->kind = 0;
    /* A channel that failed can leave behind a message that has since come another way. */
    if (unlikely(le32toh(trailer->sequence) != endpoint->expected))
        return false;
    if (unlikely(length > RING_PAYLOAD)) {
        receive_damaged(endpoint->ring->conn);
        return false;
    }
    endpoint->transport->counters[COUNTER_RING_RECEIVES]++;
    deliver(endpoint, trailer, kind, length);
    return true;
}

/* No more than a ring holds, or a fast writer could keep us here. */
static NOINLINE int empty_ring(struct endpoint *endpoint)
{
    int count = 0;

    while (count < RING_SLOTS && endpoint->ring && has_arrived(ring_next_trailer(endpoint)) &&
           take_from_ring(endpoint, ring_next_trailer(endpoint)))
        count++;
    return count;
}

/* Everything but the next message on a ready channel. Returns whether to deliver it after all. */
static NOINLINE bool handle_irregular(struct conn *conn, struct trailer *trailer, size_t length)
{
    struct endpoint *endpoint = conn->endpoint;

    if (conn->state == CONN_ACCEPTED)
        handshake_confirm(conn);
    if (trailer->kind == MESSAGE_UNSEQUENCED) {
        if (trailer->tag != CONTROL_ACK)
            empty_ring(endpoint);
        credit_take(endpoint, le32toh(trailer->ack));
        receive_unsequenced(conn, trailer, (char *)trailer - align_up(length, WIRE_ALIGNMENT),
                            length);
        return false;
    }
    /* The messages before this one were written to the ring, and have landed by now. */
    if ((int32_t)(le32toh(trailer->sequence) - endpoint->expected) > 0)
        empty_ring(endpoint);

    int32_t ahead = (int32_t)(le32toh(trailer->sequence) - endpoint->expected);
    if (ahead > 0) {
        conn_fail(conn, "a message was skipped");
    } else if (ahead < 0) {
        credit_take(endpoint, le32toh(trailer->ack));
        credit_force_ack(endpoint);
    }
    return ahead == 0;
}

static ALWAYS_INLINE void handle_message(struct transport *transport, char *data, uint32_t size)
{
    if (unlikely(size < sizeof(struct trailer) || size % WIRE_ALIGNMENT != 0)) {
        transport->counters[COUNTER_DROPPED]++;
        return;
    }

    struct trailer *trailer = (struct trailer *)(data + size) - 1;
    struct conn *conn = conn_named(transport, le32toh(trailer->conn));
    size_t length = le16toh(trailer->length);
    if (unlikely(!conn || conn->state == CONN_OFFERED)) {
        transport->counters[COUNTER_DROPPED]++;
        return;
    }
    if (unlikely(wire_length(length) != size)) {
        receive_damaged(conn);
        return;
    }

    struct endpoint *endpoint = conn->endpoint;
    bool is_next = le32toh(trailer->sequence) == endpoint->expected &&
                   trailer->kind != MESSAGE_UNSEQUENCED && conn->state == CONN_READY;
    if (!is_next && !handle_irregular(conn, trailer, length))
        return;
    transport
        ->counters[conn->private_receives ? COUNTER_PRIVATE_RECEIVES : COUNTER_SHARED_RECEIVES]++;
    deliver(endpoint, trailer, trailer->kind, length);
    if (length <= RING_PAYLOAD && ++conn->small_receives % RING_THRESHOLD == 0)
        ring_consider(conn);
}

/* On a shared queue, only the number of the queue pair says whose receive failed. */
static NOINLINE void handle_receive_error(struct adapter *adapter, const struct ibv_wc *wc)
{
    struct peer *peer;
    struct rail_pair *pair;

    LIST_FOREACH (peer, &adapter->transport->peers, entry)
        SLIST_FOREACH (pair, &contact_of(endpoint_of(peer))->pairs, entry)
            if (pair->conn && pair->conn->adapter == adapter &&
                pair->conn->recv_qp->qp_num == wc->qp_num)
                conn_complete_error(pair->conn, wc->status);
}

static ALWAYS_INLINE void handle_receive(struct adapter *adapter, struct conn *owner,
                                         const struct ibv_wc *wc)
{
    struct recv_queue *queue = owner ? owner->private_receives : adapter->shared_receives;
    struct recv_slot *receive = &queue->receives[wr_id_index(wc->wr_id)];

    if (likely(wc->status == IBV_WC_SUCCESS))
        handle_message(adapter->transport, receive->data, wc->byte_len);
    else if (owner)
        conn_complete_error(owner, wc->status);
    else
        handle_receive_error(adapter, wc);
    if (!owner || owner->state != CONN_DRAINING)
        recv_queue_recycle(queue, receive);
}

static NOINLINE int handle_completions(struct adapter *adapter, const struct ibv_wc *wcs, int count)
{
    if (count < 0)
        adapter_fail(adapter, "its completion queue cannot be polled");
    for (const struct ibv_wc *wc = wcs; wc - wcs < count; wc++) {
        enum wr_type type = wr_id_type(wc->wr_id);
        uint32_t key = wr_id_key(wc->wr_id);
        struct conn *conn = NULL;

        if (type >= WR_UD_SEND)
            ud_complete(adapter, wc);
        else if (key && !(conn = idmap_find(&adapter->transport->conn_keys, key)))
            continue;
        else if (type == WR_RECV || !conn)
            handle_receive(adapter, conn, wc);
        else if (wc->status == IBV_WC_SUCCESS)
            conn_complete_send(conn, wc);
        else
            conn_complete_error(conn, wc->status);
    }
    return MAX(count, 0);
}

static ALWAYS_INLINE int poll_adapter(struct adapter *adapter)
{
    struct ibv_wc wcs[POLL_BATCH];
    int count = ibv_poll_cq(adapter->cq, POLL_BATCH, wcs);

    return likely(count == 0) ? 0 : handle_completions(adapter, wcs, count);
}

int progress_drain(struct adapter *adapter, unsigned most)
{
    unsigned total = 0;

    for (int count = 1; count > 0 && total < most && adapter_is_open(adapter); total += count)
        count = poll_adapter(adapter);
    return (int)total;
}

static NOINLINE int do_work(struct transport *transport)
{
    int count = transport->tick_is_due ? transport_tick(transport) : 0;

    while (transport->has_work) {
        transport->has_work = false;
        for (struct endpoint *endpoint; (endpoint = STAILQ_FIRST(&transport->runnable)); count++) {
            STAILQ_REMOVE_HEAD(&transport->runnable, runnable_entry);
            endpoint->is_runnable = false;
            endpoint_run(endpoint);
        }
        count += transfers_report_finished(transport);
    }
    return count;
}

/* The end of every call that looks at more than one ring. */
static NOINLINE int finish(struct transport *transport, struct adapter **unpolled, int count)
{
    while (*unpolled)
        count += poll_adapter(*unpolled++);
    async_poll(transport->base);
    if (transport->has_work)
        count += do_work(transport);
    transport->in_progress = false;
    return count;
}

/* Does what `finish` would, and costs little when one adapter has nothing to say. */
static NOINLINE int poll_queues(struct transport *transport)
{
    struct adapter **polled = transport->polled;
    struct ibv_wc wcs[POLL_BATCH];
    int count = likely(polled[0]) ? ibv_poll_cq(polled[0]->cq, POLL_BATCH, wcs) : 0;

    if (count != 0)
        return finish(transport, &polled[1], handle_completions(polled[0], wcs, count));
    if (polled[1] || transport->has_work || async_is_due(transport->base))
        return finish(transport, &polled[1], 0);
    transport->in_progress = false;
    return 0;
}

static NOINLINE int sweep(struct transport *transport)
{
    int count = 1;

    for (struct endpoint **writer = transport->ring_writers; *writer; writer++)
        count += empty_ring(*writer);
    return finish(transport, transport->polled, count);
}

/* The caller is likely waiting for this very message, so most such calls look no further. */
static NOINLINE int take_one(struct endpoint *writer, struct trailer *trailer)
{
    take_from_ring(writer, trailer);

    struct transport *transport = writer->transport;
    if (unlikely(++transport->busy_calls % BUSY_CALLS_PER_SWEEP == 0 || transport->has_work))
        return sweep(transport);
    transport->in_progress = false;
    return 1;
}

int transport_progress(struct transport *transport)
{
    if (unlikely(transport->in_progress))
        return 0;
    transport->in_progress = true;
    for (struct endpoint **writer = transport->ring_writers; *writer; writer++) {
        struct endpoint *endpoint = *writer;
        struct trailer *trailer = ring_next_trailer(endpoint);

        if (has_arrived(trailer))
            return take_one(endpoint, trailer);
    }
    return poll_queues(transport);
}
