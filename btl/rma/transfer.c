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
    LONGEST_FRAG = 4 * MIB,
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

void transfers_finish_frag(struct transport *transport, struct rdma_frag *frag, int error)
{
    struct transfer *transfer = frag->transfer;

    transfer->unfinished -= frag->length;
    if (error)
        transfer->error = error;
    if (transfer->unfinished == 0)
        report(transport, transfer);
    pool_put(&transport->frag_pool, frag);
}

struct rdma_frag *transfers_take_frag(struct endpoint *endpoint, size_t most)
{
    struct rdma_frag_list *waiting = &backlog_of(endpoint)->waiting;
    struct rdma_frag *rest = STAILQ_FIRST(waiting);

    if (rest->length <= most) {
        STAILQ_REMOVE_HEAD(waiting, entry);
        return rest;
    }

    struct rdma_frag *frag = pool_get(&endpoint->transport->frag_pool);
    if (!frag) {
        endpoint_give_up(endpoint, "out of memory.");
        return NULL;
    }
    *frag = (struct rdma_frag){.transfer = rest->transfer, .offset = rest->offset, .length = most};
    rest->offset += most;
    rest->length -= most;
    return frag;
}

static unsigned remote_adapter(const struct conn *conn)
{
    return path_remote(conn->endpoint, &conn->path)->adapter;
}

static uint64_t remote_key(const struct conn *conn, const struct transfer *transfer)
{
    return le64toh(transfer->handle.rkeys[remote_adapter(conn)]);
}

static const struct ibv_mr *local_memory(const struct conn *conn, const struct transfer *transfer)
{
    return transfer->region ? transfer->region->mrs[conn->adapter->index] : NULL;
}

static bool has_fresh_key(const struct conn *conn, const struct transfer *transfer)
{
    return remote_key(conn, transfer) >> 32 == conn->peer_generation;
}

static bool goes_inline(const struct conn *conn, const struct transfer *transfer)
{
    return transfer->kind == TRANSFER_PUT && transfer->length <= conn->max_inline;
}

static bool can_carry(const struct conn *conn, const struct transfer *transfer)
{
    return has_fresh_key(conn, transfer) &&
           (local_memory(conn, transfer) || goes_inline(conn, transfer)) &&
           (transfer->kind == TRANSFER_PUT || conn->max_reads > 0);
}

/*
 * A write is acknowledged while its data may still be crossing the target's bus. A later message
 * cannot pass it there, unless it comes through another adapter.
 */
static bool can_be_overtaken(const struct conn *conn)
{
    return remote_adapter(conn) != remote_adapter(conn->endpoint->primary_conn) &&
           !conn->adapter->abilities.is_iwarp && conn->max_reads > 0;
}

static bool has_room(const struct conn *conn)
{
    const struct adapter *adapter = conn->adapter;

    /* Most slots are left to messages. */
    return conn_can_flush(conn) && conn->frag_count <= adapter->send_depth / 4 &&
           conn->frag_bytes <= LONGEST_FRAG &&
           (conn_free_slots(conn) > 1 || !can_be_overtaken(conn));
}

static uint64_t speed_of(const struct conn *conn)
{
    return path_speed(conn->endpoint, &conn->path);
}

static void post(struct conn *conn, struct rdma_frag *frag)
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
    const struct transfer *transfer = frag->transfer;
    const struct ibv_mr *memory = local_memory(conn, transfer);
    uint32_t rkey = remote_key(conn, transfer);
    bool reads_back = transfer->kind == TRANSFER_PUT && can_be_overtaken(conn);
    struct ibv_sge range = {(uintptr_t)transfer->local + frag->offset, frag->length,
                            memory ? memory->lkey : 0};
    struct ibv_send_wr request = {
        .sg_list = &range,
        .num_sge = 1,
        .opcode = kinds[transfer->kind].opcode,
        .send_flags = IBV_SEND_SIGNALED | (goes_inline(conn, transfer) ? IBV_SEND_INLINE : 0),
        .wr.rdma = {transfer->remote + frag->offset, rkey},
    };

    if (frag->result) {
        bool adds = transfer->kind == TRANSFER_FETCH_ADD;

        range.addr = (uintptr_t)frag->result->data;
        range.lkey = frag->result->region->mrs[conn->adapter->index]->lkey;
        request.wr.atomic.compare_add = adds ? transfer->operand : transfer->compare;
        request.wr.atomic.swap = transfer->operand;
        request.wr.atomic.rkey = rkey;
    }
    conn->endpoint->transport->counters[kinds[transfer->kind].counter]++;
    STAILQ_INSERT_TAIL(&conn->frags, frag, entry);
    conn->frag_count++;
    conn->frag_bytes += frag->length;
    conn->adapter->frag_count++;
    conn_post(conn, &request);
    if (reads_back)
        conn_post_flush_read(conn, request.wr.rdma.remote_addr + frag->length - 1, rkey);
    frag->position = transfer->kind == TRANSFER_PUT ? conn_flush_writes(conn) : conn->slots->posted;
}

static bool can_post(struct conn *conn)
{
    if (conn->adapter->frag_count < conn->adapter->max_frags)
        return has_room(conn);
    /* Other peers' completions will make room, and they do not wake this one. */
    endpoint_request_tick(conn->endpoint);
    return false;
}

struct stripe {
    struct conn *conn;    /* that would finish first */
    uint64_t total_speed; /* of all that share the work */
    unsigned count, penalty;
};

static bool is_less_loaded(const struct conn *conn, const struct conn *other)
{
    uint64_t load = (conn->frag_bytes + 1) * speed_of(other);
    uint64_t other_load = (other->frag_bytes + 1) * speed_of(conn);

    if (has_room(conn) != has_room(other))
        return has_room(conn);
    return load == other_load ? conn == conn->endpoint->primary_conn : load < other_load;
}

/* Links that are far, or held down after a flap, carry data only when there are no others. */
static struct stripe choose_stripe(const struct endpoint *endpoint, const struct transfer *transfer)
{
    struct stripe stripe = {.penalty = UINT32_MAX};
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        if (!rail_pair_is_ready(pair) || !can_carry(pair->conn, transfer))
            continue;

        unsigned penalty = 2 * rail_pair_is_held(pair) + !path_is_near(endpoint, &pair->path);
        if (penalty > stripe.penalty)
            continue;
        if (penalty < stripe.penalty)
            stripe = (struct stripe){.penalty = penalty};
        if (!stripe.conn || is_less_loaded(pair->conn, stripe.conn))
            stripe.conn = pair->conn;
        stripe.total_speed += speed_of(pair->conn);
        stripe.count++;
    }
    return stripe;
}

static bool move_data(struct endpoint *endpoint, const struct transfer *transfer)
{
    struct stripe stripe = choose_stripe(endpoint, transfer);

    if (!stripe.conn)
        return emulate_request(endpoint);

    size_t most = stripe.count > 1 ? LONGEST_STRIPE : LONGEST_FRAG;
    most = MIN(most, stripe.conn->max_message);
    if (stripe.count > 1 && transfer->length >= STRIPE_FROM) {
        uint64_t round = MIN(transfer->length, stripe.count * most);
        uint64_t share = round * speed_of(stripe.conn) / stripe.total_speed;

        most = MIN(most, align_up(MAX(share, 1), STRIPE_ALIGNMENT));
    }

    struct rdma_frag *frag = can_post(stripe.conn) ? transfers_take_frag(endpoint, most) : NULL;
    if (frag)
        post(stripe.conn, frag);
    return frag;
}

static bool post_atomic(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;

    if (!atomic_can_be_issued(conn) || !can_post(conn))
        return false;

    struct send_buffer *result =
        buffer_get(endpoint->transport, &endpoint->transport->small_buffers);
    if (!result) {
        endpoint_request_tick(endpoint);
        return false;
    }

    struct rdma_frag *frag = transfers_take_frag(endpoint, SIZE_MAX);
    frag->result = result;
    post(conn, frag);
    return true;
}

/* An adapter's atomics are atomic only among themselves, so the target's choice binds everyone. */
static bool do_atomic(struct endpoint *endpoint, const struct transfer *transfer)
{
    uint64_t adapter = le64toh(transfer->handle.atomic_adapter);
    struct rail_pair *pair;

    if (adapter == 0)
        return emulate_request(endpoint);
    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        struct conn *conn = pair->conn;

        if (!rail_pair_is_ready(pair) || remote_adapter(conn) != adapter - 1)
            continue;
        outage_end_atomic(endpoint);
        /* The adapter was reopened, so every origin's key is stale and all use messages. */
        if (!has_fresh_key(conn, transfer))
            return emulate_request(endpoint);
        return post_atomic(conn);
    }
    if (outage_start_atomic(endpoint, adapter - 1))
        path_search_restart(endpoint);
    return false;
}

void transfers_flush(struct endpoint *endpoint)
{
    const struct rdma_frag *frag;

    while (endpoint->primary_conn && !endpoint_is_over(endpoint) &&
           (frag = STAILQ_FIRST(&backlog_of(endpoint)->waiting)))
        if (!(transfer_is_atomic(frag->transfer) ? do_atomic(endpoint, frag->transfer)
                                                 : move_data(endpoint, frag->transfer)))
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

    struct rdma_frag *frag = pool_get(&transport->frag_pool);
    if (!frag)
        return false;
    *frag = (struct rdma_frag){.transfer = transfer, .length = transfer->length};
    STAILQ_INSERT_TAIL(&backlog_of(endpoint)->waiting, frag, entry);
    endpoint_connect(endpoint, transfer->length >= STRIPE_FROM);
    if (endpoint_is_over(endpoint))
        endpoint_request_tick(endpoint);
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

static struct rdma_frag *take_oldest(struct conn *conn)
{
    struct rdma_frag *frag = STAILQ_FIRST(&conn->frags);

    STAILQ_REMOVE_HEAD(&conn->frags, entry);
    conn->frag_count--;
    conn->frag_bytes -= frag->length;
    conn->adapter->frag_count--;
    if (frag->result)
        buffer_put(frag->result);
    frag->result = NULL;
    return frag;
}

void transfers_complete(struct conn *conn)
{
    while (conn->frag_count > 0 && conn_has_completed(conn, STAILQ_FIRST(&conn->frags)->position)) {
        const struct rdma_frag *frag = STAILQ_FIRST(&conn->frags);

        if (frag->result)
            atomic_copy_result(conn->adapter, frag->result->data, frag->transfer->local);
        transfers_finish_frag(conn->adapter->transport, take_oldest(conn), 0);
        contact_of(conn->endpoint)->remote_op_errors = 0;
    }
}

void transfers_take_back(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;

    while (conn->frag_count > 0) {
        struct rdma_frag *frag = take_oldest(conn);

        if (transfer_is_atomic(frag->transfer))
            endpoint_give_up(endpoint,
                             "a hardware atomic was in flight when the connection on %s failed, "
                             "and nothing can tell whether it took effect. With "
                             "btl_verbs_atomics=messages, atomics survive this.",
                             rail_name(conn->rail));
        STAILQ_INSERT_TAIL(&backlog_of(endpoint)->awaiting_stop, frag, entry);
        endpoint->transport->counters[COUNTER_REPLAYED]++;
    }
}

void transfers_replay(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    if (STAILQ_EMPTY(&backlog->awaiting_stop))
        return;
    STAILQ_CONCAT(&backlog->awaiting_stop, &backlog->waiting);
    STAILQ_CONCAT(&backlog->waiting, &backlog->awaiting_stop);
}

static struct rdma_frag *take_any(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    STAILQ_CONCAT(&backlog->waiting, &backlog->awaiting_stop);
    STAILQ_CONCAT(&backlog->waiting, &backlog->awaiting_reply);
    backlog->awaiting_reply_count = 0;
    return STAILQ_EMPTY(&backlog->waiting) ? NULL : transfers_take_frag(endpoint, SIZE_MAX);
}

void transfers_fail(struct endpoint *endpoint)
{
    for (struct rdma_frag *frag; (frag = take_any(endpoint));)
        transfers_finish_frag(endpoint->transport, frag, EHOSTUNREACH);
}

void transfers_discard(struct endpoint *endpoint)
{
    for (struct rdma_frag *frag; (frag = take_any(endpoint));)
        pool_put(&endpoint->transport->frag_pool, frag);
}
