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

    return MIN(credits, conn_free_slots(endpoint->primary_conn));
}

static uint32_t count_unacked(const struct endpoint *endpoint, const struct buffer_pool *pool)
{
    const struct send_buffer *buffer = endpoint->unacked;
    uint32_t count = 0;

    for (uint32_t left = unacknowledged(endpoint); left > 0; left--, buffer = buffer->next)
        count += buffer->pool == pool;
    return count;
}

static struct send_buffer *take_buffer(struct endpoint *endpoint, size_t length)
{
    struct transport *transport = endpoint->transport;
    struct buffer_pool *pool =
        length <= SMALL_PAYLOAD ? &transport->small_buffers : &transport->large_buffers;

    /* The quick count includes the other pool's, whose acknowledgement may be in no hurry. */
    if (buffer_allowance(pool, unacknowledged(endpoint)) == 0 &&
        buffer_allowance(pool, count_unacked(endpoint, pool)) == 0)
        return NULL;
    return buffer_get(transport, pool);
}

static void grant_fast_sends(struct endpoint *endpoint)
{
    if (endpoint->stalled || endpoint->primary_conn->fast_payload == 0)
        return;

    uint32_t buffers =
        buffer_allowance(&endpoint->transport->small_buffers, unacknowledged(endpoint));
    /* The last buffer of the allowance is left to this path, which asks for an acknowledgement. */
    uint32_t fast_sends_left = MIN(room(endpoint), buffers - (buffers > 0));
    endpoint->fast_sends_left =
        MIN(MIN(fast_sends_left, conn_unsignaled_left(endpoint->primary_conn)), UINT8_MAX);
}

static struct trailer *trailer_of(const struct send_buffer *buffer)
{
    return (struct trailer *)(buffer->data + buffer->wire_length) - 1;
}

static void post(struct endpoint *endpoint, struct send_buffer *buffer, bool use_ring,
                 unsigned flags)
{
    struct conn *conn = endpoint->primary_conn;
    uint64_t *counters = endpoint->transport->counters;
    struct trailer *trailer = trailer_of(buffer);
    struct ibv_sge range = {(uintptr_t)buffer->data, buffer->wire_length,
                            buffer->region->mrs[conn->adapter->index]->lkey};
    struct ibv_send_wr request;

    /* Only what this opcode reads is set: clearing the whole request costs as much as the rest. */
    request.next = NULL;
    request.sg_list = &range;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = flags;
    if (range.length <= conn->max_inline) {
        request.send_flags |= IBV_SEND_INLINE;
        counters[COUNTER_INLINE]++;
    }
    if (use_ring && range.length <= conn->ring.slot_size) {
        request.opcode = IBV_WR_RDMA_WRITE;
        request.wr.rdma.rkey = conn->ring.rkey;
        request.wr.rdma.remote_addr =
            send_ring_address(&conn->ring, le32toh(trailer->sequence), range.length);
        counters[COUNTER_RING_SENDS]++;
    }
    send_address(endpoint, conn, trailer);
    conn_post(conn, &request);
}

static void post_new(struct endpoint *endpoint, struct send_buffer *buffer, size_t length,
                     uint8_t tag, uint8_t kind)
{
    const struct buffer_pool *pool = buffer->pool;
    uint32_t held = unacknowledged(endpoint) + 1;

    /* The peer knows when we run short of credits, but not when we run short of buffers. */
    if (held == pool->per_peer / 2 || buffer_allowance(pool, held) == 0)
        kind |= MESSAGE_ACK_NOW;
    send_seal(endpoint, buffer, length, tag, kind);
    post(endpoint, buffer, true, 0);
    grant_fast_sends(endpoint);
}

struct send_buffer *send_reserve(struct endpoint *endpoint, size_t length)
{
    if (endpoint->stalled || length > send_payload_limit(endpoint) || room(endpoint) == 0)
        return NULL;
    return take_buffer(endpoint, length);
}

void send_commit(struct endpoint *endpoint, struct send_buffer *buffer, size_t length, uint8_t tag)
{
    post_new(endpoint, buffer, length, tag, MESSAGE_DATA);
}

/* What must wait lies on the heap, so that a long queue pins nothing. */
bool send_prepare(struct endpoint *endpoint, struct send_request *send, size_t length)
{
    send->length = length;
    send->kind = MESSAGE_DATA;
    send->keep_data = false;
    send->buffer = send_reserve(endpoint, length);
    send->data = send->buffer ? send->buffer->data : malloc(MAX(length, 1));
    return send->data;
}

void send_release(struct send_request *send)
{
    if (send->buffer)
        buffer_put(send->buffer);
    else
        free(send->data);
}

/* Posts as much of the message as it can, and returns whether that was all. */
static bool post_outgoing(struct endpoint *endpoint, struct send_request *send)
{
    do {
        size_t left = send->length - send->sent;
        size_t length = MIN(left, send_payload_limit(endpoint));
        uint8_t kind = length < left ? MESSAGE_FRAGMENT
                       : send->sent  ? MESSAGE_LAST_FRAGMENT
                                     : send->kind;
        struct send_buffer *buffer = send->buffer;

        if (!endpoint->primary_conn || backlog_of(endpoint)->replay_left > 0 || room(endpoint) == 0)
            return false;
        if (buffer && !send->keep_data && length == send->length) {
            send->buffer = send->data = NULL;
        } else if ((buffer = take_buffer(endpoint, length))) {
            memcpy(buffer->data, (char *)send->data + send->sent, length);
        } else {
            /* No event of this peer's tells when others give buffers back. */
            endpoint_request_tick(endpoint);
            return false;
        }
        send->sent += length;
        post_new(endpoint, buffer, length, send->tag, kind);
    } while (send->sent < send->length);
    return true;
}

bool send_start(struct endpoint *endpoint, struct send_request *send)
{
    send->sent = 0;
    if (!endpoint->stalled && post_outgoing(endpoint, send))
        return true;
    STAILQ_INSERT_TAIL(&backlog_of(endpoint)->messages, send, entry);
    send_stall(endpoint);
    endpoint_schedule(endpoint);
    endpoint_connect(endpoint, false);
    return false;
}

static void free_control(struct send_request *send, int error UNUSED)
{
    send_release(send);
    free(send);
}

void send_control(struct endpoint *endpoint, const struct control *control)
{
    uint8_t fields[WIRE_MAX_CONTROL];
    size_t length = wire_encode_control(control, fields);
    struct send_request *send = malloc(sizeof *send);

    if (!send || !send_prepare(endpoint, send, length + control->data_length)) {
        free(send);
        endpoint_give_up(endpoint, "out of memory.");
        return;
    }
    memcpy(send->data, fields, length);
    if (control->data_length > 0)
        memcpy((char *)send->data + length, control->data, control->data_length);
    send->kind = MESSAGE_CONTROL;
    send->tag = control->type;
    send->done = free_control;
    if (send_start(endpoint, send))
        free_control(send, 0);
}

static void end_replay(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    if (backlog->is_replaying)
        credit_release(endpoint, backlog->held_ack - endpoint->acknowledged);
    backlog->is_replaying = false;
    backlog->replay_left = 0;
}

void send_set_primary_conn(struct endpoint *endpoint, struct conn *conn)
{
    struct backlog *backlog = backlog_of(endpoint);

    end_replay(endpoint);
    endpoint->primary_conn = conn;
    send_stall(endpoint);
    if (!conn)
        return;
    backlog->replay = endpoint->unacked;
    backlog->replay_left = unacknowledged(endpoint);
    backlog->is_replaying = backlog->replay_left > 0;
    backlog->held_ack = endpoint->acknowledged;
    /* Our last acknowledgement may have been lost with the old channel. */
    if (contact_of(endpoint)->stops_asked > 0 || endpoint->expected != 0)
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

    while (backlog->replay_left > 0 && conn_free_slots(endpoint->primary_conn) > 0) {
        struct send_buffer *buffer = backlog->replay;

        backlog->replay = buffer->next;
        backlog->replay_left--;
        backlog->replay_end = endpoint->primary_conn->slots->posted + 1;
        endpoint->transport->counters[COUNTER_REPLAYED]++;
        post(endpoint, buffer, false, backlog->replay_left == 0 ? IBV_SEND_SIGNALED : 0);
    }
    if (backlog->is_replaying && backlog->replay_left == 0 &&
        conn_has_completed(endpoint->primary_conn, backlog->replay_end))
        end_replay(endpoint);
}

void send_flush(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);
    struct send_request *send;

    if (!endpoint->stalled)
        return;
    replay(endpoint);
    while ((send = STAILQ_FIRST(&backlog->messages)) && post_outgoing(endpoint, send)) {
        STAILQ_REMOVE_HEAD(&backlog->messages, entry);
        send->done(send, 0);
    }
    endpoint->stalled = send || !endpoint->primary_conn || backlog->is_replaying ||
                        contact_of(endpoint)->parting != PARTING_NOT || endpoint_is_over(endpoint);
}

void send_finish_all(struct endpoint *endpoint, int error)
{
    struct backlog *backlog = backlog_of(endpoint);

    for (struct send_request *send; (send = STAILQ_FIRST(&backlog->messages));) {
        STAILQ_REMOVE_HEAD(&backlog->messages, entry);
        send->done(send, error);
    }
    send_discard(endpoint);
}

void send_discard(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    for (struct send_request *send; (send = STAILQ_FIRST(&backlog->messages));) {
        STAILQ_REMOVE_HEAD(&backlog->messages, entry);
        send_release(send);
        if (send->kind == MESSAGE_CONTROL)
            free(send);
    }
    credit_release(endpoint, unacknowledged(endpoint));
}
