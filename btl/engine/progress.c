/* The progress call: rings, CQEs, the async base, and then the tick and the run queue. */
#include "btl/connect/handshake.h"
#include "btl/connect/ud/ud.h"
#include "btl/core/wr_id.h"
#include "btl/device/recv_queue.h"
#include "btl/engine/engine.h"
#include "btl/message/send.h"
#include "btl/peer/schedule.h"
#include "btl/rma/atomic.h"
#include "common/barrier.h"

enum { POLL_BATCH = 16, BUSY_CALLS_PER_SWEEP = 16 };

static ALWAYS_INLINE void deliver(struct transport *transport, struct endpoint *endpoint,
                                  struct trailer *trailer, uint8_t kind, size_t length)
{
    if (unlikely(kind != MESSAGE_DATA || tx_of(endpoint)->stalled)) {
        receive_in_general(endpoint, trailer, kind, length);
        return;
    }
    send_take_ack(endpoint, le32toh(trailer->ack));
    transport->client.receive(endpoint, trailer->tag, wire_payload(trailer, length), length,
                              transport->client.context);
    barrier_before_device_write();
    ack_count_message(endpoint);
}

/* The sender's copy may be sound, so a repair fetches the message again. */
static NOINLINE void receive_damaged(struct conn *conn)
{
    transport_count(conn->adapter->transport, COUNTER_DROPPED);
    conn_fail(conn, "a damaged message arrived");
}

static ALWAYS_INLINE bool has_arrived(const struct trailer *trailer)
{
    return __atomic_load_n(&trailer->kind, __ATOMIC_RELAXED) != 0;
}

/* Returns false if what lies in the slot is not the next message. */
static ALWAYS_INLINE bool take_from_ring(struct endpoint *endpoint, struct trailer *trailer)
{
    barrier_after_device_write();

    uint8_t kind = trailer->kind;
    size_t length = le16toh(trailer->length);
    trailer->kind = 0;
    /* A connection that failed can leave behind a message that has since come another way. */
    if (unlikely(le32toh(trailer->sequence) != rx_of(endpoint)->expected))
        return false;
    if (unlikely(length > RING_PAYLOAD)) {
        receive_damaged(stream_of(endpoint)->ring->conn);
        return false;
    }
    transport_count(endpoint->transport, COUNTER_RING_RECEIVES);
    deliver(endpoint->transport, endpoint, trailer, kind, length);
    return true;
}

/* Takes no more than a ring holds, or a fast writer could keep us here. */
static NOINLINE int empty_ring(struct endpoint *endpoint)
{
    int count = 0;

    while (count < RING_SLOTS && stream_of(endpoint)->ring &&
           has_arrived(ring_next_trailer(endpoint)) &&
           take_from_ring(endpoint, ring_next_trailer(endpoint)))
        count++;
    return count;
}

/* For all but the next message on a ready connection. Returns whether to deliver it after all. */
static NOINLINE bool handle_irregular(struct conn *conn, struct trailer *trailer, size_t length)
{
    struct endpoint *endpoint = conn->endpoint;
    const struct rx_state *rx = rx_of(endpoint);
    uint32_t sequence = le32toh(trailer->sequence);

    if (conn->state == CONN_ACCEPTED)
        handshake_confirm(conn);
    if (trailer->kind == MESSAGE_UNSEQUENCED) {
        if (trailer->tag != CONTROL_ACK)
            empty_ring(endpoint);
        receive_unsequenced(conn, trailer, length);
        return false;
    }
    /* The messages before this one were written to the ring, and have landed by now. */
    if (sequence_is_after(sequence, rx->expected))
        empty_ring(endpoint);
    if (sequence_is_after(sequence, rx->expected)) {
        conn_fail(conn, "a message was skipped");
    } else if (sequence != rx->expected) {
        /* A duplicate from a replay: the sender lacks our ACK. */
        send_take_ack(endpoint, le32toh(trailer->ack));
        ack_force(endpoint);
    }
    return sequence == rx->expected;
}

static ALWAYS_INLINE void handle_message(struct engine *engine, char *data, uint32_t size)
{
    struct transport *transport = &engine->transport;

    if (unlikely(size < sizeof(struct trailer) || size % WIRE_ALIGNMENT != 0)) {
        transport_count(transport, COUNTER_DROPPED);
        return;
    }

    struct trailer *trailer = (struct trailer *)(data + size) - 1;
    struct conn *conn = conn_named(&engine->conns, le32toh(trailer->conn));
    size_t length = le16toh(trailer->length);
    if (unlikely(!conn || conn->state == CONN_OFFERED)) {
        transport_count(transport, COUNTER_DROPPED);
        return;
    }
    if (unlikely(wire_length(length) != size)) {
        receive_damaged(conn);
        return;
    }

    struct endpoint *endpoint = conn->endpoint;
    bool is_next = le32toh(trailer->sequence) == rx_of(endpoint)->expected &&
                   trailer->kind != MESSAGE_UNSEQUENCED && conn->state == CONN_READY;
    if (!is_next && !handle_irregular(conn, trailer, length))
        return;
    transport_count(transport,
                    conn->private_receives ? COUNTER_PRIVATE_RECEIVES : COUNTER_SHARED_RECEIVES);
    deliver(transport, endpoint, trailer, trailer->kind, length);
    ring_count_send(conn, length);
}

/* `owner` is NULL for a receive on the SRQ. */
static ALWAYS_INLINE void recycle(struct adapter *adapter, struct conn *owner,
                                  struct recv_queue *queue, struct recv_slot *slot)
{
    if ((owner && owner->has_failed) || likely(recv_queue_recycle(queue, slot) == 0))
        return;
    if (owner)
        conn_fail(owner, "the receive queue refused buffers");
    else
        adapter_fail(adapter, "its shared receive queue refused buffers");
}

static ALWAYS_INLINE struct recv_slot *slot_named(struct recv_queue *queue, uint64_t id)
{
    ASSERT(wr_id_index(id) < queue->size);
    return &queue->slots[wr_id_index(id)];
}

static ALWAYS_INLINE void handle_receive(struct adapter *adapter, struct conn *owner,
                                         const struct ibv_wc *wc)
{
    struct recv_queue *queue = owner ? owner->private_receives : adapter->shared_receives;
    struct recv_slot *slot = slot_named(queue, wc->wr_id);

    if (likely(wc->status == IBV_WC_SUCCESS))
        handle_message(engine_of(adapter->transport), slot->data, wc->byte_len);
    else if (owner)
        conn_complete_error(owner, wc->status);
    else
        conns_complete_recv_error(adapter, wc);
    recycle(adapter, owner, queue, slot);
}

static void handle_send(struct conn *conn, const struct ibv_wc *wc)
{
    if (wc->status != IBV_WC_SUCCESS) {
        conn_complete_error(conn, wc->status);
        return;
    }
    conn_complete_send(conn, wc);
    if (conn->rdma.count > 0)
        transfers_complete(conn);
    if (tx_of(conn->endpoint)->stalled || transfers_are_waiting(conn->endpoint))
        endpoint_schedule(conn->endpoint);
}

static NOINLINE void handle_other_qp(struct adapter *adapter, const struct ibv_wc *wc)
{
    if (wr_id_type(wc->wr_id) == WR_ATOMIC)
        atomic_complete(adapter->transport, wc);
    else
        ud_complete(adapter, wc);
}

static NOINLINE int handle_cqes(struct adapter *adapter, const struct ibv_wc *wcs, int count)
{
    if (count < 0)
        adapter_fail(adapter, "its completion queue cannot be polled");
    for (const struct ibv_wc *wc = wcs; wc - wcs < count; wc++) {
        enum wr_type type = wr_id_type(wc->wr_id);
        uint32_t key = wr_id_key(wc->wr_id);
        struct conn *conn = NULL;

        if (type >= WR_UD_SEND)
            handle_other_qp(adapter, wc);
        else if (key && !(conn = idmap_find(&engine_of(adapter->transport)->conns.keys, key)))
            continue;
        else if (type == WR_RECV || !conn)
            handle_receive(adapter, conn, wc);
        else
            handle_send(conn, wc);
    }
    return MAX(count, 0);
}

static ALWAYS_INLINE int poll_adapter(struct adapter *adapter)
{
    struct ibv_wc wcs[POLL_BATCH];
    int count = poll_cqes(&adapter->cq, wcs, POLL_BATCH);

    return likely(count == 0) ? 0 : handle_cqes(adapter, wcs, count);
}

int progress_drain(struct adapter *adapter, unsigned most)
{
    unsigned total = 0;

    for (int count = 1; count > 0 && total < most && adapter_is_open(adapter) && adapter->cq.verbs;
         total += count)
        count = poll_adapter(adapter);
    return (int)total;
}

/* Stops early for a tick that has become due, since that closes the adapters that have failed. */
static NOINLINE int run_endpoints(struct transport *transport)
{
    int count = 0;

    for (struct endpoint *endpoint;
         !transport->tick_is_due && (endpoint = schedule_take_runnable(transport)); count++)
        endpoint_run(endpoint);
    return count;
}

static NOINLINE int do_work(struct engine *engine)
{
    struct transport *transport = &engine->transport;
    int count = engine->has_busy_rail ? ud_poll_busy_rails(transport) : 0;

    do {
        if (transport_take_work(transport)) {
            count += transport_tick(engine);
            engine->has_busy_rail = ud_has_busy_rail(transport);
        }
        if (!STAILQ_EMPTY(&engine->peers.runnable))
            count += run_endpoints(transport);
        if (!STAILQ_EMPTY(&engine->transfers.finished))
            count += transfers_report_finished(transport);
    } while (transport->has_work);
    /* The mark brings the next call here too, and costs the other calls nothing. */
    if (engine->has_busy_rail)
        transport_mark_work(transport);
    return count;
}

/* The end of every call that looks at more than one ring. */
static NOINLINE int finish(struct engine *engine, struct adapter **unpolled, int count)
{
    while (*unpolled)
        count += poll_adapter(*unpolled++);
    async_poll(engine->transport.base);
    if (engine->transport.has_work)
        count += do_work(engine);
    engine->in_progress = false;
    return count;
}

/* Does what `finish` would once the first adapter has been polled, and found to have no CQE. */
static ALWAYS_INLINE int finish_idle(struct engine *engine, bool may_have_others)
{
    struct adapter **others = &engine->devices.polled[1];

    if ((may_have_others && *others) || engine->transport.has_work ||
        async_is_due(engine->transport.base))
        return finish(engine, others, 0);
    engine->in_progress = false;
    return 0;
}

static ALWAYS_INLINE int poll_first(struct engine *engine, const struct cq *cq,
                                    bool may_have_others)
{
    struct adapter **polled = engine->devices.polled;
    struct ibv_wc wcs[POLL_BATCH];
    int count = poll_cqes(cq, wcs, POLL_BATCH);

    if (count != 0)
        return finish(engine, &polled[1], handle_cqes(polled[0], wcs, count));
    return finish_idle(engine, may_have_others);
}

static NOINLINE int poll_queues(struct engine *engine, const struct adapter *first)
{
    return poll_first(engine, &first->cq, true);
}

static NOINLINE int poll_lone_plain_cq(struct engine *engine, struct ibv_cq *cq)
{
    return poll_first(engine, &(struct cq){.verbs = cq}, false);
}

static NOINLINE int sweep(struct engine *engine)
{
    int count = 1;

    engine->calls_before_sweep = BUSY_CALLS_PER_SWEEP;
    for (struct endpoint **writer = engine->rings.writers; *writer; writer++)
        count += empty_ring(*writer);
    return finish(engine, engine->devices.polled, count);
}

/* The caller is likely waiting for this very message, so most such calls look no further. */
static ALWAYS_INLINE int finish_after_one(struct engine *engine)
{
    if (unlikely(engine->transport.has_work || --engine->calls_before_sweep <= 0))
        return sweep(engine);
    engine->in_progress = false;
    return 1;
}

static NOINLINE int take_one_from_ring(struct endpoint *writer, struct trailer *trailer)
{
    take_from_ring(writer, trailer);
    return finish_after_one(engine_of(writer->transport));
}

static NOINLINE int take_one_from_cq(struct engine *engine, struct adapter *adapter)
{
    struct arrival arrival = take_arrival(&adapter->cq);
    struct recv_slot *slot = slot_named(adapter->shared_receives, arrival.id);

    handle_message(engine, arrival.data ?: slot->data, arrival.length);
    release_arrival(&adapter->cq);
    recycle(adapter, NULL, adapter->shared_receives, slot);
    return finish_after_one(engine);
}

int transport_progress(struct transport *transport)
{
    struct engine *engine = engine_of(transport);

    if (unlikely(engine->in_progress))
        return 0;
    engine->in_progress = true;
    for (struct endpoint **writer = engine->rings.writers; *writer; writer++) {
        struct endpoint *endpoint = *writer;
        struct trailer *trailer = ring_next_trailer(endpoint);

        if (has_arrived(trailer))
            return take_one_from_ring(endpoint, trailer);
    }
    if (engine->devices.lone_plain_cq)
        return poll_lone_plain_cq(engine, engine->devices.lone_plain_cq);

    struct adapter *first = engine->devices.polled[0];
    switch (likely(first) ? peek_cqe(&first->cq) : CQ_IS_EMPTY) {
    case CQ_IS_EMPTY:
        return finish_idle(engine, true);
    case CQ_HAS_ARRIVAL:
        return take_one_from_cq(engine, first);
    default:
        return poll_queues(engine, first);
    }
}
