#include "btl/message/send.h"

#include <stdlib.h>
#include <string.h>

#include "btl/message/credit.h"

size_t send_payload_limit(const struct endpoint *endpoint)
{
    return MIN(peer_of(endpoint)->address->receive_size, (size_t)LARGE_PAYLOAD);
}

static uint32_t unacknowledged(const struct endpoint *endpoint)
{
    return endpoint->next_sequence - endpoint->acknowledged;
}

/* How many messages the stream can take now. */
static uint32_t room(const struct endpoint *endpoint)
{
    uint32_t credits = peer_of(endpoint)->address->window - unacknowledged(endpoint);

    return MIN(credits, channel_free_slots(endpoint->stream));
}

static uint32_t count_kept(const struct endpoint *endpoint, const struct buffer_pool *pool)
{
    const struct buffer *buffer = endpoint->kept;
    uint32_t count = 0;

    for (uint32_t left = unacknowledged(endpoint); left > 0; left--, buffer = buffer->next)
        count += buffer->pool == pool;
    return count;
}

static struct buffer *take_buffer(struct endpoint *endpoint, size_t length)
{
    struct transport *transport = endpoint->transport;
    struct buffer_pool *pool =
        length <= SMALL_PAYLOAD ? &transport->small_buffers : &transport->large_buffers;

    /* The quick count includes the other pool's, whose acknowledgement may be in no hurry. */
    if (buffer_allowance(pool, unacknowledged(endpoint)) == 0 &&
        buffer_allowance(pool, count_kept(endpoint, pool)) == 0)
        return NULL;
    return buffer_get(transport, pool);
}

static void renew_budget(struct endpoint *endpoint)
{
    if (endpoint->stalled || endpoint->stream->fast_payload == 0)
        return;

    uint32_t buffers =
        buffer_allowance(&endpoint->transport->small_buffers, unacknowledged(endpoint));
    /* The last buffer of the allowance is left to this path, which asks for an acknowledgement. */
    uint32_t budget = MIN(room(endpoint), buffers - (buffers > 0));
    endpoint->budget = MIN(MIN(budget, channel_quiet_slots(endpoint->stream)), UINT8_MAX);
}

static struct trailer *trailer_of(const struct buffer *buffer)
{
    return (struct trailer *)(buffer->data + buffer->wire_length) - 1;
}

static void post(struct endpoint *endpoint, struct buffer *buffer, bool use_ring, unsigned flags)
{
    struct channel *channel = endpoint->stream;
    uint64_t *counters = endpoint->transport->counters;
    struct trailer *trailer = trailer_of(buffer);
    struct ibv_sge range = {(uintptr_t)buffer->data, buffer->wire_length,
                            buffer->region->mrs[channel->adapter->index]->lkey};
    struct ibv_send_wr request;

    /* Only what this opcode reads is set: clearing the whole request costs as much as the rest. */
    request.next = NULL;
    request.sg_list = &range;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = flags;
    if (range.length <= channel->max_inline) {
        request.send_flags |= IBV_SEND_INLINE;
        counters[COUNTER_INLINE]++;
    }
    if (use_ring && range.length <= channel->ring.slot_size) {
        request.opcode = IBV_WR_RDMA_WRITE;
        request.wr.rdma.rkey = channel->ring.rkey;
        request.wr.rdma.remote_addr =
            send_ring_address(&channel->ring, le32toh(trailer->sequence), range.length);
        counters[COUNTER_RING_SENDS]++;
    }
    send_address(endpoint, channel, trailer);
    channel_post(channel, &request);
}

static void post_new(struct endpoint *endpoint, struct buffer *buffer, size_t length, uint8_t tag,
                     uint8_t kind)
{
    const struct buffer_pool *pool = buffer->pool;
    uint32_t held = unacknowledged(endpoint) + 1;

    /* The peer knows when we run short of credits, but not when we run short of buffers. */
    if (held == pool->per_peer / 2 || buffer_allowance(pool, held) == 0)
        kind |= MESSAGE_ACK_NOW;
    send_seal(endpoint, buffer, length, tag, kind);
    post(endpoint, buffer, true, 0);
    renew_budget(endpoint);
}

struct buffer *send_reserve(struct endpoint *endpoint, size_t length)
{
    if (endpoint->stalled || length > send_payload_limit(endpoint) || room(endpoint) == 0)
        return NULL;
    return take_buffer(endpoint, length);
}

void send_commit(struct endpoint *endpoint, struct buffer *buffer, size_t length, uint8_t tag)
{
    post_new(endpoint, buffer, length, tag, MESSAGE_DATA);
}

/* What must wait lies on the heap, so that a long queue pins nothing. */
bool send_prepare(struct endpoint *endpoint, struct outgoing *outgoing, size_t length)
{
    outgoing->length = length;
    outgoing->kind = MESSAGE_DATA;
    outgoing->keep_data = false;
    outgoing->buffer = send_reserve(endpoint, length);
    outgoing->data = outgoing->buffer ? outgoing->buffer->data : malloc(MAX(length, 1));
    return outgoing->data;
}

void send_release(struct outgoing *outgoing)
{
    if (outgoing->buffer)
        buffer_put(outgoing->buffer);
    else
        free(outgoing->data);
}

/* Posts as much of the message as it can, and returns whether that was all. */
static bool post_outgoing(struct endpoint *endpoint, struct outgoing *outgoing)
{
    do {
        size_t left = outgoing->length - outgoing->sent;
        size_t length = MIN(left, send_payload_limit(endpoint));
        uint8_t kind = length < left    ? MESSAGE_FRAGMENT
                       : outgoing->sent ? MESSAGE_LAST_FRAGMENT
                                        : outgoing->kind;
        struct buffer *buffer = outgoing->buffer;

        if (!endpoint->stream || backlog_of(endpoint)->replay_left > 0 || room(endpoint) == 0)
            return false;
        if (buffer && !outgoing->keep_data && length == outgoing->length) {
            outgoing->buffer = outgoing->data = NULL;
        } else if ((buffer = take_buffer(endpoint, length))) {
            memcpy(buffer->data, (char *)outgoing->data + outgoing->sent, length);
        } else {
            /* No event of this peer's tells when others give buffers back. */
            endpoint_watch(endpoint);
            return false;
        }
        outgoing->sent += length;
        post_new(endpoint, buffer, length, outgoing->tag, kind);
    } while (outgoing->sent < outgoing->length);
    return true;
}

bool send_start(struct endpoint *endpoint, struct outgoing *outgoing)
{
    outgoing->sent = 0;
    if (!endpoint->stalled && post_outgoing(endpoint, outgoing))
        return true;
    STAILQ_INSERT_TAIL(&backlog_of(endpoint)->messages, outgoing, entry);
    send_stall(endpoint);
    endpoint_schedule(endpoint);
    endpoint_connect(endpoint, false);
    return false;
}

static void free_control(struct outgoing *outgoing, int error UNUSED)
{
    send_release(outgoing);
    free(outgoing);
}

void send_control(struct endpoint *endpoint, const struct control *control)
{
    uint8_t fields[WIRE_MAX_CONTROL];
    size_t length = wire_encode_control(control, fields);
    struct outgoing *outgoing = malloc(sizeof *outgoing);

    if (!outgoing || !send_prepare(endpoint, outgoing, length + control->data_length)) {
        free(outgoing);
        endpoint_give_up(endpoint, "out of memory.");
        return;
    }
    memcpy(outgoing->data, fields, length);
    if (control->data_length > 0)
        memcpy((char *)outgoing->data + length, control->data, control->data_length);
    outgoing->kind = MESSAGE_CONTROL;
    outgoing->tag = control->type;
    outgoing->done = free_control;
    if (send_start(endpoint, outgoing))
        free_control(outgoing, 0);
}

static void end_replay(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    if (backlog->is_replaying)
        credit_release(endpoint, backlog->held_ack - endpoint->acknowledged);
    backlog->is_replaying = false;
    backlog->replay_left = 0;
}

void send_move_stream(struct endpoint *endpoint, struct channel *channel)
{
    struct backlog *backlog = backlog_of(endpoint);

    end_replay(endpoint);
    endpoint->stream = channel;
    send_stall(endpoint);
    if (!channel)
        return;
    backlog->replay = endpoint->kept;
    backlog->replay_left = unacknowledged(endpoint);
    backlog->is_replaying = backlog->replay_left > 0;
    backlog->held_ack = endpoint->acknowledged;
    /* Our last acknowledgement may have been lost with the old channel. */
    if (contact_of(endpoint)->fences_asked > 0 || endpoint->expected != 0)
        credit_force_ack(endpoint);
    endpoint_schedule(endpoint);
}

/*
 * The peer may acknowledge a replayed message, having had it before, while the adapter has yet to
 * read it. So no buffer is released until the whole replay has completed. Nor does a replay use the
 * ring, where a duplicate would never be taken out.
 */
static void replay(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    while (backlog->replay_left > 0 && channel_free_slots(endpoint->stream) > 0) {
        struct buffer *buffer = backlog->replay;

        backlog->replay = buffer->next;
        backlog->replay_left--;
        backlog->replay_end = endpoint->stream->slots->posted + 1;
        endpoint->transport->counters[COUNTER_REPLAYED]++;
        post(endpoint, buffer, false, backlog->replay_left == 0 ? IBV_SEND_SIGNALED : 0);
    }
    if (backlog->is_replaying && backlog->replay_left == 0 &&
        channel_has_completed(endpoint->stream, backlog->replay_end))
        end_replay(endpoint);
}

void send_flush(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);
    struct outgoing *outgoing;

    if (!endpoint->stalled)
        return;
    replay(endpoint);
    while ((outgoing = STAILQ_FIRST(&backlog->messages)) && post_outgoing(endpoint, outgoing)) {
        STAILQ_REMOVE_HEAD(&backlog->messages, entry);
        outgoing->done(outgoing, 0);
    }
    endpoint->stalled = outgoing || !endpoint->stream || backlog->is_replaying ||
                        contact_of(endpoint)->parting != PARTING_NOT || endpoint_is_over(endpoint);
}

void send_finish_all(struct endpoint *endpoint, int error)
{
    struct backlog *backlog = backlog_of(endpoint);

    for (struct outgoing *outgoing; (outgoing = STAILQ_FIRST(&backlog->messages));) {
        STAILQ_REMOVE_HEAD(&backlog->messages, entry);
        outgoing->done(outgoing, error);
    }
    send_discard(endpoint);
}

void send_discard(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    for (struct outgoing *outgoing; (outgoing = STAILQ_FIRST(&backlog->messages));) {
        STAILQ_REMOVE_HEAD(&backlog->messages, entry);
        send_release(outgoing);
        if (outgoing->kind == MESSAGE_CONTROL)
            free(outgoing);
    }
    credit_release(endpoint, unacknowledged(endpoint));
}
