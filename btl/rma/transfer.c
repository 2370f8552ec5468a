#include "btl/rma/transfer.h"

#include <errno.h>

#include "btl/connect/handshake.h"
#include "btl/connect/outage.h"
#include "btl/connect/path_search.h"
#include "btl/device/atomic_probe.h"
#include "btl/peer/path.h"
#include "btl/rma/emulate.h"

enum {
    STRIPE_FROM = 128 * KIB,
    STRIPE_ALIGNMENT = 4 * KIB,
    /* Short enough that a faster rail takes its share. */
    LONGEST_STRIPE = MIB,
    /* Messages wait behind two at most: one under way, and one so that the wire never idles. */
    LONGEST_PIECE = 4 * MIB,
};

static void report(struct transport *transport, struct transfer *transfer)
{
    STAILQ_INSERT_TAIL(&transport->finished_transfers, transfer, entry);
    transport->has_work = true;
}

int transfers_report_finished(struct transport *transport)
{
    int count = 0;

    for (struct transfer *transfer; (transfer = STAILQ_FIRST(&transport->finished_transfers));
         count++) {
        STAILQ_REMOVE_HEAD(&transport->finished_transfers, entry);
        transfer->done(transfer, transfer->error);
    }
    return count;
}

void transfers_finish_piece(struct transport *transport, struct piece *piece, int error)
{
    struct transfer *transfer = piece->transfer;

    transfer->unfinished -= piece->length;
    if (error)
        transfer->error = error;
    if (transfer->unfinished == 0)
        report(transport, transfer);
    pool_put(&transport->piece_pool, piece);
}

struct piece *transfers_take_piece(struct endpoint *endpoint, size_t most)
{
    struct piece_list *waiting = &backlog_of(endpoint)->waiting;
    struct piece *rest = STAILQ_FIRST(waiting);

    if (rest->length <= most) {
        STAILQ_REMOVE_HEAD(waiting, entry);
        return rest;
    }

    struct piece *piece = pool_get(&endpoint->transport->piece_pool);
    if (!piece) {
        endpoint_give_up(endpoint, "out of memory.");
        return NULL;
    }
    *piece = (struct piece){.transfer = rest->transfer, .offset = rest->offset, .length = most};
    rest->offset += most;
    rest->length -= most;
    return piece;
}

static unsigned remote_adapter(const struct channel *channel)
{
    return path_remote(channel->endpoint, &channel->path)->adapter;
}

static uint64_t remote_key(const struct channel *channel, const struct transfer *transfer)
{
    return le64toh(transfer->handle.rkeys[remote_adapter(channel)]);
}

static const struct ibv_mr *local_memory(const struct channel *channel,
                                         const struct transfer *transfer)
{
    return transfer->region ? transfer->region->mrs[channel->adapter->index] : NULL;
}

static bool has_fresh_key(const struct channel *channel, const struct transfer *transfer)
{
    return remote_key(channel, transfer) >> 32 == channel->peer_generation;
}

static bool goes_inline(const struct channel *channel, const struct transfer *transfer)
{
    return transfer->kind == TRANSFER_PUT && transfer->length <= channel->max_inline;
}

static bool can_carry(const struct channel *channel, const struct transfer *transfer)
{
    return has_fresh_key(channel, transfer) &&
           (local_memory(channel, transfer) || goes_inline(channel, transfer)) &&
           (transfer->kind == TRANSFER_PUT || channel->max_reads > 0);
}

/*
 * A write is acknowledged while its data may still be crossing the target's bus. A later message
 * cannot pass it there, unless it comes through another adapter.
 */
static bool can_be_overtaken(const struct channel *channel)
{
    return remote_adapter(channel) != remote_adapter(channel->endpoint->stream) &&
           !channel->adapter->abilities.is_iwarp && channel->max_reads > 0;
}

static bool has_room(const struct channel *channel)
{
    const struct adapter *adapter = channel->adapter;

    /* Most slots are left to messages. */
    return channel_can_prove(channel) && channel->piece_count <= adapter->send_depth / 4 &&
           channel->piece_bytes <= LONGEST_PIECE &&
           (channel_free_slots(channel) > 1 || !can_be_overtaken(channel));
}

static uint64_t speed_of(const struct channel *channel)
{
    return path_speed(channel->endpoint, &channel->path);
}

static void post(struct channel *channel, struct piece *piece)
{
    static const struct {
        enum ibv_wr_opcode opcode;
        enum counter counter;
    } kinds[] = {
        [TRANSFER_PUT] = {IBV_WR_RDMA_WRITE, COUNTER_PUTS},
        [TRANSFER_GET] = {IBV_WR_RDMA_READ, COUNTER_GETS},
        [TRANSFER_FETCH_ADD] = {IBV_WR_ATOMIC_FETCH_AND_ADD, COUNTER_ATOMICS},
        [TRANSFER_COMPARE_SWAP] = {IBV_WR_ATOMIC_CMP_AND_SWP, COUNTER_ATOMICS},
    };
    const struct transfer *transfer = piece->transfer;
    const struct ibv_mr *memory = local_memory(channel, transfer);
    uint32_t rkey = remote_key(channel, transfer);
    bool reads_back = transfer->kind == TRANSFER_PUT && can_be_overtaken(channel);
    struct ibv_sge range = {(uintptr_t)transfer->local + piece->offset, piece->length,
                            memory ? memory->lkey : 0};
    struct ibv_send_wr request = {
        .sg_list = &range,
        .num_sge = 1,
        .opcode = kinds[transfer->kind].opcode,
        .send_flags = IBV_SEND_SIGNALED | (goes_inline(channel, transfer) ? IBV_SEND_INLINE : 0),
        .wr.rdma = {transfer->remote + piece->offset, rkey},
    };

    if (piece->result) {
        bool adds = transfer->kind == TRANSFER_FETCH_ADD;

        range.addr = (uintptr_t)piece->result->data;
        range.lkey = piece->result->region->mrs[channel->adapter->index]->lkey;
        request.wr.atomic.compare_add = adds ? transfer->operand : transfer->compare;
        request.wr.atomic.swap = transfer->operand;
        request.wr.atomic.rkey = rkey;
    }
    channel->endpoint->transport->counters[kinds[transfer->kind].counter]++;
    STAILQ_INSERT_TAIL(&channel->pieces, piece, entry);
    channel->piece_count++;
    channel->piece_bytes += piece->length;
    channel->adapter->piece_count++;
    channel_post(channel, &request);
    if (reads_back)
        channel_read_byte(channel, request.wr.rdma.remote_addr + piece->length - 1, rkey);
    piece->position =
        transfer->kind == TRANSFER_PUT ? channel_prove_delivery(channel) : channel->slots->posted;
}

static bool can_post(struct channel *channel)
{
    if (channel->adapter->piece_count < channel->adapter->max_pieces)
        return has_room(channel);
    /* Other peers' completions will make room, and they do not wake this one. */
    endpoint_watch(channel->endpoint);
    return false;
}

struct stripe {
    struct channel *channel; /* that would finish first */
    uint64_t total_speed;    /* of all that share the work */
    unsigned count, penalty;
};

static bool is_less_loaded(const struct channel *channel, const struct channel *other)
{
    uint64_t load = (channel->piece_bytes + 1) * speed_of(other);
    uint64_t other_load = (other->piece_bytes + 1) * speed_of(channel);

    if (has_room(channel) != has_room(other))
        return has_room(channel);
    return load == other_load ? channel == channel->endpoint->stream : load < other_load;
}

/* Links that are far, or held down after a flap, carry data only when there are no others. */
static struct stripe choose_stripe(const struct endpoint *endpoint, const struct transfer *transfer)
{
    struct stripe stripe = {.penalty = UINT32_MAX};
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry) {
        if (!link_is_ready(link) || !can_carry(link->channel, transfer))
            continue;

        unsigned penalty = 2 * link_is_held(link) + !path_is_near(endpoint, &link->path);
        if (penalty > stripe.penalty)
            continue;
        if (penalty < stripe.penalty)
            stripe = (struct stripe){.penalty = penalty};
        if (!stripe.channel || is_less_loaded(link->channel, stripe.channel))
            stripe.channel = link->channel;
        stripe.total_speed += speed_of(link->channel);
        stripe.count++;
    }
    return stripe;
}

static bool move_data(struct endpoint *endpoint, const struct transfer *transfer)
{
    struct stripe stripe = choose_stripe(endpoint, transfer);

    if (!stripe.channel)
        return remote_ask(endpoint);

    size_t most = stripe.count > 1 ? LONGEST_STRIPE : LONGEST_PIECE;
    most = MIN(most, stripe.channel->max_message);
    if (stripe.count > 1 && transfer->length >= STRIPE_FROM) {
        uint64_t round = MIN(transfer->length, stripe.count * most);
        uint64_t share = round * speed_of(stripe.channel) / stripe.total_speed;

        most = MIN(most, align_up(MAX(share, 1), STRIPE_ALIGNMENT));
    }

    struct piece *piece = can_post(stripe.channel) ? transfers_take_piece(endpoint, most) : NULL;
    if (piece)
        post(stripe.channel, piece);
    return piece;
}

static bool post_atomic(struct channel *channel)
{
    struct endpoint *endpoint = channel->endpoint;

    if (!atomic_can_be_issued(channel) || !can_post(channel))
        return false;

    struct buffer *result = buffer_get(endpoint->transport, &endpoint->transport->small_buffers);
    if (!result) {
        endpoint_watch(endpoint);
        return false;
    }

    struct piece *piece = transfers_take_piece(endpoint, SIZE_MAX);
    piece->result = result;
    post(channel, piece);
    return true;
}

/* An adapter's atomics are atomic only among themselves, so the target's choice binds everyone. */
static bool do_atomic(struct endpoint *endpoint, const struct transfer *transfer)
{
    uint64_t adapter = le64toh(transfer->handle.atomic_adapter);
    struct link *link;

    if (adapter == 0)
        return remote_ask(endpoint);
    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry) {
        struct channel *channel = link->channel;

        if (!link_is_ready(link) || remote_adapter(channel) != adapter - 1)
            continue;
        waiting_end_atomic(endpoint);
        /* The adapter was reopened, so every origin's key is stale and all use messages. */
        if (!has_fresh_key(channel, transfer))
            return remote_ask(endpoint);
        return post_atomic(channel);
    }
    if (waiting_start_atomic(endpoint, adapter - 1))
        connect_hurry(endpoint);
    return false;
}

void transfers_flush(struct endpoint *endpoint)
{
    const struct piece *piece;

    while (endpoint->stream && !endpoint_is_over(endpoint) &&
           (piece = STAILQ_FIRST(&backlog_of(endpoint)->waiting)))
        if (!(transfer_is_atomic(piece->transfer) ? do_atomic(endpoint, piece->transfer)
                                                  : move_data(endpoint, piece->transfer)))
            return;
}

bool transfer_start(struct endpoint *endpoint, struct transfer *transfer)
{
    struct transport *transport = endpoint->transport;

    transfer->unfinished = transfer->length;
    transfer->error = 0;
    if (transfer->length == 0) {
        report(transport, transfer);
        return true;
    }

    struct piece *piece = pool_get(&transport->piece_pool);
    if (!piece)
        return false;
    *piece = (struct piece){.transfer = transfer, .length = transfer->length};
    STAILQ_INSERT_TAIL(&backlog_of(endpoint)->waiting, piece, entry);
    endpoint_connect(endpoint, transfer->length >= STRIPE_FROM);
    if (endpoint_is_over(endpoint))
        endpoint_watch(endpoint);
    transfers_flush(endpoint);
    return true;
}

size_t transfer_inline_limit(const struct transport *transport)
{
    size_t limit = SIZE_MAX;

    for (unsigned i = 0; i < transport->adapter_count; i++)
        limit = MIN(limit, transport->adapters[i].abilities.max_inline);
    return limit;
}

static struct piece *take_oldest(struct channel *channel)
{
    struct piece *piece = STAILQ_FIRST(&channel->pieces);

    STAILQ_REMOVE_HEAD(&channel->pieces, entry);
    channel->piece_count--;
    channel->piece_bytes -= piece->length;
    channel->adapter->piece_count--;
    if (piece->result)
        buffer_put(piece->result);
    piece->result = NULL;
    return piece;
}

void transfers_complete(struct channel *channel)
{
    while (channel->piece_count > 0 &&
           channel_has_completed(channel, STAILQ_FIRST(&channel->pieces)->position)) {
        const struct piece *piece = STAILQ_FIRST(&channel->pieces);

        if (piece->result)
            atomic_copy_result(channel->adapter, piece->result->data, piece->transfer->local);
        transfers_finish_piece(channel->adapter->transport, take_oldest(channel), 0);
        contact_of(channel->endpoint)->odd_errors = 0;
    }
}

void transfers_take_back(struct channel *channel)
{
    struct endpoint *endpoint = channel->endpoint;

    while (channel->piece_count > 0) {
        struct piece *piece = take_oldest(channel);

        if (transfer_is_atomic(piece->transfer))
            endpoint_give_up(endpoint,
                             "a hardware atomic was in flight when the connection on %s failed, "
                             "and nothing can tell whether it took effect. With "
                             "btl_verbs_atomics=messages, atomics survive this.",
                             rail_name(channel->rail));
        STAILQ_INSERT_TAIL(&backlog_of(endpoint)->fenced, piece, entry);
        endpoint->transport->counters[COUNTER_REPLAYED]++;
    }
}

void transfers_replay(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    if (STAILQ_EMPTY(&backlog->fenced))
        return;
    STAILQ_CONCAT(&backlog->fenced, &backlog->waiting);
    STAILQ_CONCAT(&backlog->waiting, &backlog->fenced);
}

static struct piece *take_any(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    STAILQ_CONCAT(&backlog->waiting, &backlog->fenced);
    STAILQ_CONCAT(&backlog->waiting, &backlog->asked);
    backlog->asked_count = 0;
    return STAILQ_EMPTY(&backlog->waiting) ? NULL : transfers_take_piece(endpoint, SIZE_MAX);
}

void transfers_fail(struct endpoint *endpoint)
{
    for (struct piece *piece; (piece = take_any(endpoint));)
        transfers_finish_piece(endpoint->transport, piece, EHOSTUNREACH);
}

void transfers_discard(struct endpoint *endpoint)
{
    for (struct piece *piece; (piece = take_any(endpoint));)
        pool_put(&endpoint->transport->piece_pool, piece);
}
