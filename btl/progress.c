/* The progress call: rings, completions, the async base, and then whatever they left to do. */
#include "btl/progress.h"
#include "btl/credit.h"
#include "btl/link.h"
#include "btl/receive.h"
#include "btl/receive_queue.h"
#include "btl/ring.h"
#include "btl/transfer.h"
#include "common/barrier.h"

enum { POLL_BATCH = 16 };

static ALWAYS_INLINE void deliver(struct endpoint *endpoint, struct trailer *trailer, uint8_t kind,
                                  size_t length)
{
    const struct transport_host *host = &endpoint->transport->host;
    char *payload = (char *)trailer - align_up(length, WIRE_ALIGNMENT);

    credit_take(endpoint, le32toh(trailer->ack));
    if (likely(kind == MESSAGE_DATA)) {
        host->receive(endpoint, trailer->tag, payload, length, host->context);
        barrier_before_device_write();
        credit_count_message(endpoint);
    } else {
        receive_special(endpoint, kind, trailer->tag, payload, length);
    }
}

static ALWAYS_INLINE bool ring_has_message(const struct ring *ring)
{
    return __atomic_load_n(&ring_next_trailer(ring)->kind, __ATOMIC_RELAXED) != 0;
}

/* Returns false if what lies there is not the next message. */
static ALWAYS_INLINE bool take_from_ring(struct ring *ring)
{
    struct endpoint *endpoint = ring->endpoint;
    struct trailer *trailer = ring_next_trailer(ring);

    barrier_after_device_write();

    uint8_t kind = trailer->kind;
    size_t length = le16toh(trailer->length);
    trailer->kind = 0;
    /* A channel that failed can leave behind a message that has since come another way. */
    if (unlikely(le32toh(trailer->sequence) != endpoint->expected))
        return false;
    if (unlikely(length > RING_SLOT_SIZE - sizeof *trailer)) {
        receive_damaged(ring->channel);
        return false;
    }
    endpoint->transport->counters[COUNTER_RING_RECEIVES]++;
    deliver(endpoint, trailer, kind, length);
    return true;
}

static NOINLINE void empty_ring(struct endpoint *endpoint)
{
    while (endpoint->ring && ring_has_message(endpoint->ring) && take_from_ring(endpoint->ring))
        ;
}

/* Everything but the next message on a ready channel. Returns whether to deliver it after all. */
static NOINLINE bool handle_irregular(struct channel *channel, struct trailer *trailer,
                                      size_t length)
{
    struct endpoint *endpoint = channel->endpoint;

    if (channel->state == CHANNEL_ACCEPTED)
        link_confirm(channel);
    if (trailer->kind == MESSAGE_NOTE) {
        if (trailer->tag != CONTROL_ACK)
            empty_ring(endpoint);
        credit_take(endpoint, le32toh(trailer->ack));
        receive_note(channel, trailer->tag, (char *)trailer - align_up(length, WIRE_ALIGNMENT),
                     length);
        return false;
    }
    /* The messages before this one were written to the ring, and have landed by now. */
    if ((int32_t)(le32toh(trailer->sequence) - endpoint->expected) > 0)
        empty_ring(endpoint);

    int32_t ahead = (int32_t)(le32toh(trailer->sequence) - endpoint->expected);
    if (ahead > 0) {
        link_fault(channel, "a message was skipped");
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
    struct channel *channel = idmap_find(&transport->channel_keys, le32toh(trailer->channel));
    size_t length = le16toh(trailer->length);
    if (unlikely(!channel || channel->state == CHANNEL_OFFERED)) {
        transport->counters[COUNTER_DROPPED]++;
        return;
    }
    if (unlikely(wire_length(length) != size)) {
        receive_damaged(channel);
        return;
    }

    struct endpoint *endpoint = channel->endpoint;
    bool is_next = le32toh(trailer->sequence) == endpoint->expected &&
                   trailer->kind != MESSAGE_NOTE && channel->state == CHANNEL_READY;
    if (!is_next && !handle_irregular(channel, trailer, length))
        return;
    transport->counters[channel->private_receives ? COUNTER_PRIVATE_RECEIVES
                                                  : COUNTER_SHARED_RECEIVES]++;
    deliver(endpoint, trailer, trailer->kind, length);
    if (length <= SMALL_PAYLOAD && ++channel->small_receives % RING_THRESHOLD == 0)
        ring_consider(channel);
}

/* On a shared queue, only the number of the queue pair says whose receive failed. */
static NOINLINE void handle_receive_error(struct adapter *adapter, const struct ibv_wc *completion)
{
    struct peer *peer;
    struct link *link;

    LIST_FOREACH (peer, &adapter->transport->peers, entry)
        SLIST_FOREACH (link, &contact_of(endpoint_of(peer))->links, entry)
            if (link->channel && link->channel->adapter == adapter &&
                link->channel->qp->qp_num == completion->qp_num)
                link_completion_error(link->channel, completion->status);
}

static ALWAYS_INLINE void handle_receive(struct adapter *adapter, struct channel *owner,
                                         const struct ibv_wc *completion)
{
    struct receive_queue *queue = owner ? owner->private_receives : adapter->shared_receives;
    struct receive *receive = &queue->receives[work_index_of(completion->wr_id)];

    if (likely(completion->status == IBV_WC_SUCCESS))
        handle_message(adapter->transport, receive->data, completion->byte_len);
    else if (owner)
        link_completion_error(owner, completion->status);
    else
        handle_receive_error(adapter, completion);
    if (!owner || owner->state != CHANNEL_DRAINING)
        receive_queue_recycle(queue, receive);
}

static NOINLINE void handle_completions(struct adapter *adapter, const struct ibv_wc *completions,
                                        int count)
{
    if (count < 0)
        adapter_fail(adapter, "its completion queue cannot be polled");
    for (const struct ibv_wc *completion = completions; count-- > 0; completion++) {
        enum work_type type = work_type_of(completion->wr_id);
        uint32_t key = work_key_of(completion->wr_id);
        struct channel *channel = NULL;

        if (type >= WORK_DATAGRAM_SEND)
            datagram_complete(adapter, completion);
        else if (key && !(channel = idmap_find(&adapter->transport->channel_keys, key)))
            continue;
        else if (type == WORK_RECEIVE || !channel)
            handle_receive(adapter, channel, completion);
        else if (completion->status == IBV_WC_SUCCESS)
            channel_complete_send(channel, work_index_of(completion->wr_id));
        else
            link_completion_error(channel, completion->status);
    }
}

static ALWAYS_INLINE int poll_adapter(struct adapter *adapter)
{
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_poll_cq(adapter->cq, POLL_BATCH, completions);

    if (count == 0)
        return 0;
    handle_completions(adapter, completions, count);
    return MAX(count, 0);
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
    int count = transport->chores_due ? transport_chores(transport) : 0;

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

int transport_progress(struct transport *transport)
{
    int count = 0;

    if (unlikely(transport->in_progress))
        return 0;
    transport->in_progress = true;
    for (unsigned i = 0; i < transport->ring_count; i++) {
        struct ring *ring = transport->rings[i];

        for (int taken = 0; taken < RING_SLOTS && ring_has_message(ring); taken++)
            count += take_from_ring(ring);
    }
    for (unsigned i = 0; i < transport->polled_count; i++)
        count += poll_adapter(transport->polled[i]);
    async_poll(transport->base);
    if (unlikely(transport->has_work))
        count += do_work(transport);
    transport->in_progress = false;
    return count;
}
