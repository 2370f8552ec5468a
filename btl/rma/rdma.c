#include "btl/rma/rdma.h"

#include "btl/message/stream.h"
#include "btl/peer/path.h"
#include "btl/rma/atomic.h"
#include "btl/rma/emulate.h"

enum {
    STRIPE_ALIGNMENT = 4 * KIB,
    /* Short enough that a faster rail takes its share. */
    LONGEST_STRIPE = MIB,
    /* Messages wait behind two fragments at most: one under way, and one to keep the wire busy. */
    LONGEST_FRAG = 4 * MIB,
};

static unsigned remote_adapter(const struct conn *conn)
{
    return path_remote(conn->endpoint, &conn->path)->adapter;
}

/* The adapter's generation above the rkey. */
static uint64_t remote_key(const struct conn *conn, const struct transfer *transfer)
{
    return le64toh(transfer->handle.rkeys[remote_adapter(conn)]);
}

static const struct ibv_mr *local_mr(const struct conn *conn, const struct transfer *transfer)
{
    return transfer->region ? transfer->region->mrs[conn->adapter->index] : NULL;
}

static bool has_fresh_key(const struct conn *conn, const struct transfer *transfer)
{
    return remote_key(conn, transfer) >> 32 == conn->peer_generation;
}

static bool goes_inline(const struct conn *conn, const struct transfer *transfer)
{
    return transfer->kind == TRANSFER_PUT && transfer->length <= conn->queue->max_inline;
}

static bool can_carry(const struct conn *conn, const struct transfer *transfer)
{
    return has_fresh_key(conn, transfer) &&
           (local_mr(conn, transfer) || goes_inline(conn, transfer)) &&
           (transfer->kind == TRANSFER_PUT || conn->max_reads > 0);
}

/*
 * A write is acknowledged while its data may still be crossing the target's bus. A later message
 * cannot pass the data there, unless the message comes through another adapter.
 */
static bool can_be_overtaken(const struct conn *conn)
{
    const struct conn *primary = primary_conn_of(conn->endpoint);

    return conn != primary && remote_adapter(conn) != remote_adapter(primary) &&
           !conn->adapter->abilities.is_iwarp && conn->max_reads > 0;
}

static bool has_room(const struct conn *conn)
{
    /* Most slots are left to messages. */
    return conn_can_flush(conn) && conn->rdma.count <= conn->queue->depth / 4 &&
           conn->rdma.bytes <= LONGEST_FRAG &&
           (conn_free_slots(conn) > 1 || !can_be_overtaken(conn));
}

static struct wr_remote remote_of(const struct conn *conn, const struct rdma_frag *frag)
{
    return (struct wr_remote){frag->transfer->remote + frag->offset,
                              remote_key(conn, frag->transfer)};
}

static void post_data(struct conn *conn, struct rdma_frag *frag)
{
    const struct transfer *transfer = frag->transfer;
    const struct ibv_mr *mr = local_mr(conn, transfer);
    struct wr_remote remote = remote_of(conn, frag);
    struct ibv_sge local = {(uintptr_t)transfer->local + frag->offset, frag->length,
                            mr ? mr->lkey : 0};

    if (transfer->kind == TRANSFER_GET) {
        transport_count(conn->adapter->transport, COUNTER_GETS);
        conn_post_rdma(conn, IBV_WR_RDMA_READ, local, remote, IBV_SEND_SIGNALED);
        frag->position = conn->last_posted;
        transfers_add_posted(&conn->rdma, conn->adapter, frag);
        return;
    }
    transport_count(conn->adapter->transport, COUNTER_PUTS);

    bool reads_back = can_be_overtaken(conn);
    if (reads_back)
        conn_begin_chain(conn);
    conn_post_rdma(conn, IBV_WR_RDMA_WRITE, local, remote,
                   IBV_SEND_SIGNALED | (goes_inline(conn, transfer) ? IBV_SEND_INLINE : 0));
    if (reads_back) {
        conn_post_flush_read(conn,
                             (struct wr_remote){remote.address + frag->length - 1, remote.rkey});
        conn_end_chain(conn);
    }
    frag->position = conn_flush_writes(conn);
    transfers_add_posted(&conn->rdma, conn->adapter, frag);
}

struct stripe {
    struct conn *conn;    /* that would finish first */
    uint64_t total_speed; /* of all connections that share the work */
    unsigned count, penalty;
};

/* The usable connections on the same path that were opened for large transfers. */
static unsigned count_lanes(const struct conn *conn)
{
    const struct conn *each;
    unsigned count = 0;

    SLIST_FOREACH (each, &conn_set_of(conn->endpoint)->ready, ready_entry) {
        if (each->lane > 0 && conn_is_usable(each) && path_equal(&each->path, &conn->path))
            count++;
    }
    return count;
}

/* A path's lanes share its speed. */
static uint64_t speed_of(const struct conn *conn)
{
    uint32_t sharers = conn->lane ? count_lanes(conn) : 1;

    return MAX(path_speed(conn->endpoint, &conn->path) / MAX(sharers, 1), 1);
}

static bool is_less_loaded(const struct conn *conn, const struct conn *other)
{
    uint64_t load = (conn->rdma.bytes + 1) * speed_of(other);
    uint64_t other_load = (other->rdma.bytes + 1) * speed_of(conn);

    if (has_room(conn) != has_room(other))
        return has_room(conn);
    return load == other_load ? conn == primary_conn_of(conn->endpoint) : load < other_load;
}

/*
 * Data goes over the connections with the least penalty. One that is held down after a flap has the
 * most, then a spare. Where a path has lanes, large transfers take those, and short ones the first.
 */
static unsigned penalty_of(const struct conn *conn, const struct transfer *transfer)
{
    bool wants_lane = transfer->length >= STRIPE_FROM && count_lanes(conn) > 0;

    return 8 * conn_is_held(conn) + 2 * path_role(conn->endpoint, &conn->path) +
           (wants_lane != (conn->lane > 0));
}

static struct stripe choose_stripe(const struct endpoint *endpoint, const struct transfer *transfer)
{
    struct stripe stripe = {.penalty = UINT32_MAX};
    const struct conn *first = SLIST_FIRST(&conn_set_of(endpoint)->ready);
    struct conn *conn;

    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry) {
        if (!conn_is_usable(conn) || !can_carry(conn, transfer))
            continue;
        if (conn == first && !SLIST_NEXT(conn, ready_entry))
            return (struct stripe){conn, .count = 1};

        unsigned penalty = penalty_of(conn, transfer);
        if (penalty > stripe.penalty)
            continue;
        if (penalty < stripe.penalty)
            stripe = (struct stripe){.penalty = penalty};
        if (!stripe.conn || is_less_loaded(conn, stripe.conn))
            stripe.conn = conn;
        stripe.total_speed += speed_of(conn);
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

    struct rdma_frag *frag =
        transfers_have_room_on(endpoint, stripe.conn->adapter) && has_room(stripe.conn)
            ? transfers_take_frag(endpoint, most)
            : NULL;
    if (frag)
        post_data(stripe.conn, frag);
    return frag;
}

/* An adapter's atomics are atomic only among themselves, so the target's choice binds everyone. */
static bool do_atomic(struct endpoint *endpoint, const struct transfer *transfer)
{
    uint64_t adapter = le64toh(transfer->handle.atomic_adapter);
    struct conn *conn;

    /* No adapter takes an unaligned atomic, so every origin sends that word's as messages. */
    if (adapter == 0 || transfer->remote % sizeof(uint64_t) != 0)
        return emulate_request(endpoint);
    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry) {
        if (!conn_is_usable(conn) || remote_adapter(conn) != adapter - 1)
            continue;
        transfers_note_blocked(endpoint, 0);
        /* The adapter was reopened, so every origin's rkey is stale and all use messages. */
        return has_fresh_key(conn, transfer) ? atomic_post_next(conn) : emulate_request(endpoint);
    }
    transfers_note_blocked(endpoint, adapter);
    return false;
}

void rdma_flush(struct endpoint *endpoint)
{
    const struct conn *primary = primary_conn_of(endpoint);
    const struct rdma_frag *frag;

    while (primary && conn_is_usable(primary) && !endpoint_is_over(endpoint) &&
           (frag = STAILQ_FIRST(&transfers_of(endpoint)->waiting)))
        if (!(transfer_is_atomic(frag->transfer) ? do_atomic(endpoint, frag->transfer)
                                                 : move_data(endpoint, frag->transfer)))
            return;
}

unsigned rdma_blocked_on(const struct endpoint *endpoint)
{
    unsigned adapter = transfers_of(endpoint)->blocked_on_adapter;

    return adapter ? adapter : atomics_blocked_on(endpoint);
}
