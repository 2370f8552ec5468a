#include "btl/message/send.h"

#include <stdlib.h>
#include <string.h>

#include "btl/peer/schedule.h"

void send_init(struct endpoint *endpoint, bool completes_on_delivery)
{
    struct tx_state *tx = tx_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);

    *tx = (struct tx_state){.unacked_end = &tx->unacked, .stalled = true};
    *backlog = (struct backlog){.completes_on_delivery = completes_on_delivery};
    STAILQ_INIT(&backlog->queued);
    STAILQ_INIT(&backlog->undelivered);
}

/* Such an endpoint stays stalled, so that each ACK and CQE schedules it, and no send is inlined. */
void endpoint_complete_on_delivery(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    if (!backlog->completes_on_delivery)
        backlog->delivered = tx_of(endpoint)->acknowledged;
    backlog->completes_on_delivery = true;
    send_stall(endpoint);
}

size_t send_payload_limit(const struct endpoint *endpoint)
{
    return MIN(endpoint->address->receive_size, (size_t)LARGE_PAYLOAD);
}

/* After a move to an adapter with a smaller window, more than that may be unacknowledged. */
static uint32_t credits(const struct endpoint *endpoint)
{
    uint32_t window = primary_conn_of(endpoint)->window;

    return window - MIN(send_unacked_count(endpoint), window);
}

static inline bool has_room(const struct endpoint *endpoint)
{
    return credits(endpoint) > 0 && conn_free_slots(primary_conn_of(endpoint)) > 0;
}

static NOINLINE uint32_t count_unacked_from(const struct endpoint *endpoint,
                                            const struct buffer_pool *pool)
{
    const struct send_buffer *buffer = tx_of(endpoint)->unacked;
    uint32_t count = 0;

    for (uint32_t left = send_unacked_count(endpoint); left > 0; left--, buffer = buffer->next)
        count += buffer->pool == pool;
    return count;
}

static inline struct send_buffer *take_buffer(struct endpoint *endpoint, size_t length)
{
    struct device_set *devices = devices_of(endpoint->transport);
    struct buffer_pool *pool =
        length <= SMALL_PAYLOAD ? &devices->small_buffers : &devices->large_buffers;

    /* The quick count includes the other pool's buffers, whose ACK may be in no hurry. */
    if (buffer_allowance(pool, send_unacked_count(endpoint)) == 0 &&
        buffer_allowance(pool, count_unacked_from(endpoint, pool)) == 0)
        return NULL;
    return buffer_get(endpoint->transport, pool);
}

static inline void grant_fast_sends(struct endpoint *endpoint)
{
    struct tx_state *tx = tx_of(endpoint);
    uint32_t slots = tx->stalled ? 0 : conn_open_fast_path(tx->conn);

    tx->fast_sends_left = 0;
    if (slots == 0)
        return;

    uint32_t buffers = buffer_allowance(tx->conn->fast.buffers, send_unacked_count(endpoint));
    /* The last buffer of the allowance is left to the general path, which asks for an ACK. */
    tx->fast_sends_left =
        MIN(MIN(MIN(slots, credits(endpoint)), buffers - (buffers > 0)), UINT8_MAX);
}

static struct trailer *trailer_of(const struct send_buffer *buffer)
{
    return (struct trailer *)(buffer->data + buffer->wire_length) - 1;
}

static ALWAYS_INLINE void post(struct endpoint *endpoint, struct send_buffer *buffer,
                               bool may_use_ring, unsigned flags)
{
    struct conn *conn = primary_conn_of(endpoint);
    struct trailer *trailer = trailer_of(buffer);
    struct ibv_sge local =
        region_sge(buffer->region, conn->adapter, buffer->data, buffer->wire_length);

    if (local.length <= conn->queue->max_inline) {
        flags |= IBV_SEND_INLINE;
        transport_count(endpoint->transport, COUNTER_INLINE);
    }
    send_address(endpoint, conn, trailer);
    if (may_use_ring && local.length <= conn->ring.slot_size) {
        uint64_t address = conn_ring_address(conn, le32toh(trailer->sequence), local.length);

        transport_count(endpoint->transport, COUNTER_RING_SENDS);
        conn_post_rdma(conn, IBV_WR_RDMA_WRITE, local, (struct wr_remote){address, conn->ring.rkey},
                       flags);
    } else {
        conn_post_send(conn, local, flags);
    }
    buffer->position = conn->last_posted;
}

static void post_new(struct endpoint *endpoint, struct send_buffer *buffer, size_t length,
                     uint8_t tag, uint8_t kind, bool awaits_delivery)
{
    const struct buffer_pool *pool = buffer->pool;
    uint32_t held = send_unacked_count(endpoint) + 1;

    ASSERT(credits(endpoint) > 0 && wire_length(length) <= pool->buffer_size);
    /* The peer knows when we run short of credits, but not when we run short of buffers. */
    if (awaits_delivery || held == pool->per_peer / 2 || buffer_allowance(pool, held) == 0)
        kind |= MESSAGE_ACK_NOW;
    send_seal(tx_of(endpoint), buffer, length, tag, kind);
    post(endpoint, buffer, true, awaits_delivery ? IBV_SEND_SIGNALED : 0);
    grant_fast_sends(endpoint);
}

/* The fast path's grant also serves a message that is too long to go inline, in a small buffer. */
static inline bool has_grant(const struct endpoint *endpoint, size_t length)
{
    const struct tx_state *tx = tx_of(endpoint);

    return tx->fast_sends_left > 0 && length <= SMALL_PAYLOAD && conn_fast_path_is_open(tx->conn);
}

struct send_buffer *send_reserve(struct endpoint *endpoint, size_t length)
{
    if (has_grant(endpoint, length))
        return buffer_get(endpoint->transport, primary_conn_of(endpoint)->fast.buffers);
    if (tx_of(endpoint)->stalled || length > send_payload_limit(endpoint) || !has_room(endpoint))
        return NULL;
    return take_buffer(endpoint, length);
}

void send_commit(struct endpoint *endpoint, struct send_buffer *buffer, size_t length, uint8_t tag)
{
    ASSERT(!tx_of(endpoint)->stalled);
    if (!has_grant(endpoint, length) || buffer->pool != primary_conn_of(endpoint)->fast.buffers) {
        post_new(endpoint, buffer, length, tag, MESSAGE_DATA, false);
        return;
    }
    send_seal_fast(tx_of(endpoint), buffer, length, tag);
    post(endpoint, buffer, true, 0);
    conn_open_fast_path(primary_conn_of(endpoint));
}

/* A message that must wait lies on the heap, so that a long queue pins nothing. */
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

static bool awaits_delivery(const struct endpoint *endpoint, const struct send_request *send)
{
    return tx_of(endpoint)->stalled && send->kind == MESSAGE_DATA &&
           backlog_of(endpoint)->completes_on_delivery;
}

/* Posts as much of the message as there is room for, and returns whether that was all. */
static bool post_request(struct endpoint *endpoint, struct send_request *send)
{
    do {
        size_t left = send->length - send->sent;
        size_t length = MIN(left, send_payload_limit(endpoint));
        uint8_t kind = length < left ? MESSAGE_FRAGMENT
                       : send->sent  ? MESSAGE_LAST_FRAGMENT
                                     : send->kind;
        struct send_buffer *buffer = send->buffer;

        if (!has_room(endpoint))
            return false;
        if (buffer && !send->keep_data && length == send->length) {
            send->buffer = send->data = NULL;
        } else if ((buffer = take_buffer(endpoint, length))) {
            memcpy(buffer->data, (char *)send->data + send->sent, length);
        } else {
            /* Other peers' ACKs will free buffers, and they do not schedule this endpoint. */
            endpoint_request_tick(endpoint);
            return false;
        }
        send->sent += length;
        post_new(endpoint, buffer, length, send->tag, kind,
                 length == left && awaits_delivery(endpoint, send));
    } while (send->sent < send->length);
    return true;
}

/* After its last post: returns whether the send is complete, or else has it wait for delivery. */
static bool complete_or_await(struct endpoint *endpoint, struct send_request *send)
{
    if (!awaits_delivery(endpoint, send))
        return true;
    send->end_sequence = tx_of(endpoint)->next_sequence;
    STAILQ_INSERT_TAIL(&backlog_of(endpoint)->undelivered, send, entry);
    return false;
}

/* Whether a new message would overtake nothing, and has a connection to go by. */
static bool way_is_clear(const struct endpoint *endpoint)
{
    return primary_conn_of(endpoint) && !send_has_queued(endpoint) &&
           !backlog_of(endpoint)->is_replaying && !backlog_of(endpoint)->is_paused &&
           endpoint->state == ENDPOINT_OPEN;
}

bool send_is_idle(const struct endpoint *endpoint)
{
    return way_is_clear(endpoint) && send_unacked_count(endpoint) == 0;
}

bool send_enqueue(struct endpoint *endpoint, struct send_request *send)
{
    bool may_post = !tx_of(endpoint)->stalled ||
                    (backlog_of(endpoint)->completes_on_delivery && way_is_clear(endpoint));

    send->sent = 0;
    if (may_post && post_request(endpoint, send))
        return complete_or_await(endpoint, send);
    STAILQ_INSERT_TAIL(&backlog_of(endpoint)->queued, send, entry);
    send_stall(endpoint);
    endpoint_schedule(endpoint);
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

    ASSERT(length + control->data_length <= send_payload_limit(endpoint));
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
    if (send_enqueue(endpoint, send))
        free_control(send, 0);
}

void send_take_ack_while_stalled(struct endpoint *endpoint, uint32_t ack)
{
    struct tx_state *tx = tx_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);

    if (!backlog->is_replaying)
        send_release_acked(tx, ack - tx->acknowledged);
    else if (sequence_is_after(ack, backlog->held_ack))
        backlog->held_ack = ack;
    endpoint_schedule(endpoint);
}

static void end_replay(struct endpoint *endpoint)
{
    struct tx_state *tx = tx_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);

    if (backlog->is_replaying)
        send_release_acked(tx, backlog->held_ack - tx->acknowledged);
    backlog->is_replaying = false;
    backlog->replay_left = 0;
}

void send_set_primary_conn(struct endpoint *endpoint, struct conn *conn)
{
    struct tx_state *tx = tx_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);

    ASSERT(!conn || (conn_is_usable(conn) && conn->endpoint == endpoint));
    end_replay(endpoint);
    tx->conn = conn;
    send_stall(endpoint);
    if (!conn)
        return;
    backlog->replay = tx->unacked;
    backlog->replay_left = send_unacked_count(endpoint);
    backlog->is_replaying = backlog->replay_left > 0;
    backlog->replay_end = conn->queue->completed;
    backlog->held_ack = tx->acknowledged;
    endpoint_schedule(endpoint);
}

void send_set_paused(struct endpoint *endpoint, bool is_paused)
{
    if (is_paused == backlog_of(endpoint)->is_paused)
        return;
    backlog_of(endpoint)->is_paused = is_paused;
    send_stall(endpoint);
    endpoint_schedule(endpoint);
}

enum conn_buffers send_buffers_on(const struct conn *conn)
{
    const struct endpoint *endpoint = conn->endpoint;

    if (conn != primary_conn_of(endpoint) || send_unacked_count(endpoint) == 0)
        return BUFFERS_NONE;
    return backlog_of(endpoint)->is_replaying ? BUFFERS_REPLAYED : BUFFERS_UNACKED;
}

/*
 * The peer may acknowledge a replayed message, having had it before, while our adapter has yet to
 * read it. So no buffer is released until the whole replay has completed. Nor does a replay use the
 * ring, where a duplicate would never be taken out.
 *
 * A replay that exceeds the new connection's window is paced by the ACKs, and skips what they
 * cover. Any of its posts may then turn out to be the last.
 */
static void replay(struct endpoint *endpoint)
{
    struct conn *conn = primary_conn_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);
    bool is_paced = send_unacked_count(endpoint) > conn->window;

    conn_begin_chain(conn);
    while (backlog->replay_left > 0 && conn_free_slots(conn) > 0) {
        struct send_buffer *buffer = backlog->replay;
        uint32_t sequence = le32toh(trailer_of(buffer)->sequence);

        if (!sequence_is_after(backlog->held_ack + conn->window, sequence))
            break;
        backlog->replay = buffer->next;
        backlog->replay_left--;
        if (is_paced && sequence_is_after(backlog->held_ack, sequence))
            continue;
        transport_count(endpoint->transport, COUNTER_REPLAYED);
        post(endpoint, buffer, false,
             is_paced || backlog->replay_left == 0 ? IBV_SEND_SIGNALED : 0);
        backlog->replay_end = buffer->position;
    }
    conn_end_chain(conn);
    if (backlog->is_replaying && backlog->replay_left == 0 &&
        conn_has_completed(conn, backlog->replay_end))
        end_replay(endpoint);
}

/* The peer's ACK shows it, and so does the CQE, which needs nothing of a peer outside MPI. */
static bool is_delivered(const struct endpoint *endpoint, const struct send_request *send)
{
    const struct tx_state *tx = tx_of(endpoint);
    const struct send_buffer *last = tx->unacked;

    if (!sequence_is_after(send->end_sequence, tx->acknowledged))
        return true;
    /* On iWARP a CQE means only that the message has left. */
    if (!tx->conn || backlog_of(endpoint)->replay_left > 0 || tx->conn->adapter->abilities.is_iwarp)
        return false;
    for (uint32_t skip = send->end_sequence - tx->acknowledged - 1; skip > 0; skip--)
        last = last->next;
    return conn_has_completed(tx->conn, last->position);
}

/* Posts what is queued, with one doorbell, and then completes it. Returns whether any was. */
static bool post_queued(struct endpoint *endpoint)
{
    struct conn *conn = primary_conn_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);
    struct send_list complete = STAILQ_HEAD_INITIALIZER(complete);
    struct send_request *send;

    conn_begin_chain(conn);
    while ((send = STAILQ_FIRST(&backlog->queued)) && post_request(endpoint, send)) {
        STAILQ_REMOVE_HEAD(&backlog->queued, entry);
        if (complete_or_await(endpoint, send))
            STAILQ_INSERT_TAIL(&complete, send, entry);
    }
    conn_end_chain(conn);

    bool has_any = !STAILQ_EMPTY(&complete);
    while ((send = STAILQ_FIRST(&complete))) {
        STAILQ_REMOVE_HEAD(&complete, entry);
        send->done(send, 0);
    }
    return has_any;
}

void send_flush(struct endpoint *endpoint)
{
    struct tx_state *tx = tx_of(endpoint);
    struct backlog *backlog = backlog_of(endpoint);
    struct send_request *send;

    if (!tx->stalled)
        return;
    if (tx->conn)
        replay(endpoint);
    /* A completion may queue another send. */
    while (tx->conn && backlog->replay_left == 0 && !backlog->is_paused &&
           send_has_queued(endpoint) && post_queued(endpoint))
        continue;
    while ((send = STAILQ_FIRST(&backlog->undelivered)) && is_delivered(endpoint, send)) {
        STAILQ_REMOVE_HEAD(&backlog->undelivered, entry);
        backlog->delivered = send->end_sequence;
        send->done(send, 0);
    }
    tx->stalled = !way_is_clear(endpoint) || backlog->completes_on_delivery;
}

/* Of the control messages, only a reply is awaited by the peer's client. */
static bool is_payload(uint8_t kind, uint8_t tag)
{
    return (kind & ~MESSAGE_ACK_NOW) != MESSAGE_CONTROL || tag == CONTROL_REPLY;
}

bool send_owes_payload(const struct endpoint *endpoint)
{
    const struct tx_state *tx = tx_of(endpoint);
    const struct backlog *backlog = backlog_of(endpoint);
    const struct send_buffer *buffer = tx->unacked;
    const struct send_request *send;

    for (uint32_t sequence = tx->acknowledged; sequence != tx->next_sequence;
         buffer = buffer->next) {
        bool is_delivered =
            backlog->completes_on_delivery && sequence_is_after(backlog->delivered, sequence);

        sequence++;
        if (!is_delivered && is_payload(trailer_of(buffer)->kind, trailer_of(buffer)->tag))
            return true;
    }
    STAILQ_FOREACH (send, &backlog->queued, entry)
        if (is_payload(send->kind, send->tag))
            return true;
    return false;
}

static struct send_request *take_pending(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);
    struct send_list *list =
        STAILQ_EMPTY(&backlog->undelivered) ? &backlog->queued : &backlog->undelivered;
    struct send_request *send = STAILQ_FIRST(list);

    if (send)
        STAILQ_REMOVE_HEAD(list, entry);
    return send;
}

void send_finish_all(struct endpoint *endpoint, int error)
{
    for (struct send_request *send; (send = take_pending(endpoint));)
        send->done(send, error);
    send_discard(endpoint);
}

void send_discard(struct endpoint *endpoint)
{
    for (struct send_request *send; (send = take_pending(endpoint));) {
        send_release(send);
        if (send->kind == MESSAGE_CONTROL)
            free(send);
    }
    send_release_acked(tx_of(endpoint), send_unacked_count(endpoint));
}
