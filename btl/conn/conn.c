/* A connection's life: opening and connecting, marking a fault, closing and draining. */
#include "btl/conn/conn.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/conn_post.h"
#include "btl/conn/conn_qp.h"
#include "btl/device/recv_queue.h"
#include "btl/peer/path.h"
#include "btl/peer/schedule.h"

enum { MAX_REMOTE_OP_ERRORS = 16 };

void conn_table_init(struct transport *transport)
{
    struct conn_table *table = conns_of(transport);

    table->key_mask = async_random(transport->base);
    TAILQ_INIT(&table->draining);
    idmap_init(&table->keys, UINT32_MAX);
}

size_t conn_table_fini(struct transport *transport)
{
    return idmap_fini(&conns_of(transport)->keys);
}

struct conn *conn_find(const struct endpoint *endpoint, uint32_t key_on_wire)
{
    struct conn *conn = conn_named(conns_of(endpoint->transport), key_on_wire);

    return conn && conn->endpoint == endpoint ? conn : NULL;
}

/* Returns false if a QP lives on. */
static bool free_conn(struct conn *conn)
{
    if (conn->queue)
        LIST_REMOVE(conn, queue_entry);
    if (conn->queue && conn->queue->fast_conn == conn)
        conn->queue->fast_conn = NULL;

    bool is_gone = conn->type->destroy(conn);
    if (conn->private_receives)
        recv_queue_close(conn->private_receives);
    buffers_put(&conn->copies);
    idmap_remove(&conns_of(conn->adapter->transport)->keys, conn->key);
    free(conn);
    return is_gone;
}

struct conn *conn_open(struct rail_pair *pair, struct endpoint *endpoint, const struct path *path)
{
    struct transport *transport = endpoint->transport;
    struct rail *rail = rail_at(transport, path->local_rail);
    bool is_xrc = path_local(endpoint, path)->flags & path_remote(endpoint, path)->flags & RAIL_XRC;
    struct conn *conn = adapter_start(rail->adapter)
                            ? aligned_alloc(CACHE_LINE, align_up(sizeof *conn, CACHE_LINE))
                            : NULL;

    if (!conn)
        return NULL;
    *conn = (struct conn){
        .rail = rail,
        .type = is_xrc ? &xrc_conn_type : &rc_conn_type,
        .endpoint = endpoint,
        .adapter = rail->adapter,
        .key = idmap_insert(&conns_of(transport)->keys, conn),
        .mtu = rail->published->address.mtu,
        .max_reads = MIN(rail->adapter->abilities.attributes.max_qp_init_rd_atom, MAX_READS),
        .lane = path->lane,
        .pair = pair,
        .path = *path};
    STAILQ_INIT(&conn->rdma.frags);
    errno = ENOMEM;
    if (!conn->key || !conn->type->open(conn)) {
        int error = errno;

        free_conn(conn);
        errno = error;
        return NULL;
    }
    adapter_count_conn(conn->adapter, +1);
    return conn;
}

void conn_limit_mtu(struct conn *conn, enum ibv_mtu mtu)
{
    ASSERT(conn->state == CONN_OFFERED);
    conn->mtu = MIN(conn->mtu, mtu);
}

static struct flush_address flush_address_of(const struct adapter *adapter)
{
    const struct region *own = adapter->flush_mr;

    if (!adapter->abilities.is_iwarp)
        return (struct flush_address){0};
    return (struct flush_address){(uintptr_t)own->address, own->mrs[adapter->index]->rkey};
}

struct conn_params conn_params_of(const struct conn *conn, uint32_t epoch)
{
    struct conn_params params = {.epoch = epoch,
                                 .key = conn->key ^ conns_of(conn->adapter->transport)->key_mask,
                                 .qpn = conn->queue->qp->qp_num,
                                 .psn = conn->queue->psn,
                                 .generation = conn->adapter->generation,
                                 .mtu = conn->mtu,
                                 .max_reads = reads_accepted(conn->adapter),
                                 .flush_mr = flush_address_of(conn->adapter)};

    if (conn->type->add_params)
        conn->type->add_params(conn, &params);
    return params;
}

static void index_by_recv_qpn(struct conn *conn)
{
    struct conn_table *table = conns_of(conn->adapter->transport);

    LIST_INSERT_HEAD(&table->by_recv_qpn[conn->recv_qp->qp_num % QPN_BUCKETS], conn, qpn_entry);
}

static const char *ring_obstacle(const struct conn *conn, bool places_in_order)
{
    /* A shared QP would outlive the ring that it writes to. */
    if (conn->type->shares_qps)
        return "XRC is in use";
    return device_ring_obstacle(&conn->adapter->abilities, places_in_order,
                                &conn->adapter->transport->config);
}

const char *conn_ring_obstacle(const struct conn *conn)
{
    return conn->may_have_ring ? NULL : ring_obstacle(conn, false);
}

/* The promise of order is for one QP. Asking for it is a firmware command, so it comes last. */
static bool may_have_ring(const struct conn *conn)
{
    return !ring_obstacle(conn, false) ||
           (!ring_obstacle(conn, true) && qp_places_in_order(conn->queue->qp));
}

int conn_connect(struct conn *conn, const struct path *path, const struct conn_params *peer,
                 uint8_t timeout)
{
    const struct endpoint *endpoint = conn->endpoint;

    ASSERT(conn->state == CONN_OFFERED && path->local_rail == conn->rail->index);
    if (peer->is_xrc != (conn->type == &xrc_conn_type))
        return EPROTO;
    conn->path = *path;
    conn->timeout = timeout;

    struct qp_connect_attr attr = conn_qp_attr(conn, path, peer);
    int error = conn->type->connect(conn, peer, &attr);
    if (error)
        return error;
    conn->state = CONN_ACCEPTED;
    conn->mtu = attr.mtu;
    conn->sl = attr.path.sl;
    conn->traffic_class = attr.path.grh.traffic_class;
    conn->max_reads = attr.reads_out;
    conn->peer_key = htole32(peer->key);
    conn->peer_flush_mr = peer->flush_mr;
    conn->peer_generation = peer->generation;
    conn->max_message =
        MIN(path_local(endpoint, path)->max_message, path_remote(endpoint, path)->max_message);
    conn->window = MIN(path_remote(endpoint, path)->window, MAX_WINDOW);
    conn->may_have_ring = may_have_ring(conn);
    conn_set_remote_ring(conn, (struct remote_ring){0});
    index_by_recv_qpn(conn);
    return 0;
}

int conn_reconnect(struct conn *conn, const struct conn_params *peer)
{
    ASSERT(conn->state == CONN_ACCEPTED);

    int error = conn->type->reconnect ? conn->type->reconnect(conn, peer) : 0;
    LIST_REMOVE(conn, qpn_entry);
    index_by_recv_qpn(conn);
    return error;
}

/* Atomics take the first connection that will do, and a further lane can be dead unnoticed. */
static void insert_ready(struct conn_set *set, struct conn *conn)
{
    struct conn **place = &SLIST_FIRST(&set->ready);

    while (conn->lane > 0 && *place)
        place = &SLIST_NEXT(*place, ready_entry);
    SLIST_NEXT(conn, ready_entry) = *place;
    *place = conn;
}

void conn_set_ready(struct conn *conn, uint64_t held_until)
{
    struct transport *transport = conn->adapter->transport;
    struct conn_table *table = conns_of(transport);
    struct conn_set *set = conn_set_of(conn->endpoint);

    ASSERT(conn->state == CONN_ACCEPTED);
    conn->state = CONN_READY;
    conn->held_until = held_until;
    insert_ready(set, conn);
    set->was_connected = true;
    table->has_used_rc |= conn->type == &rc_conn_type;
    table->has_used_xrc |= conn->type == &xrc_conn_type;
    rail_count_conn(conn->rail, +1);
    transport_count(transport, COUNTER_CONNECTIONS);
    if (conn->connector_state)
        conn->rail->connector->note_ready(conn);
}

void conn_set_leaving(struct conn *conn, bool is_leaving)
{
    struct conn_set *set = conn_set_of(conn->endpoint);

    ASSERT(conn->state == CONN_READY);
    if (is_leaving && !conn->retire.is_leaving)
        SLIST_REMOVE(&set->ready, conn, conn, ready_entry);
    else if (!is_leaving && conn->retire.is_leaving)
        SLIST_INSERT_HEAD(&set->ready, conn, ready_entry);
    conn->retire.is_leaving = is_leaving;
}

void conn_set_path(struct conn *conn, const struct path *path)
{
    struct rail *rail = rail_at(conn->adapter->transport, path->local_rail);

    ASSERT(rail->adapter == conn->adapter);
    if (conn->state == CONN_READY) {
        rail_count_conn(conn->rail, -1);
        rail_count_conn(rail, +1);
    }
    conn->rail = rail;
    conn->path = *path;
    if (conn->type->note_path)
        conn->type->note_path(conn);
}

void conn_fail_quietly(struct conn *conn)
{
    conn->has_failed = true;
    conn->fast.length_limit = 0;
    endpoint_schedule(conn->endpoint);
}

void conn_fail(struct conn *conn, const char *cause)
{
    if (!conn->has_failed) {
        conn->fault = cause;
        rail_suspect(conn->rail);
        conn_fail_quietly(conn);
    }
    if (conn->type->note_fault)
        conn->type->note_fault(conn);
}

void conn_complete_error(struct conn *conn, enum ibv_wc_status status)
{
    struct endpoint *endpoint = conn->endpoint;
    /* These should be bugs too, but Soft-RoCE gives one now and then on a busy healthy path. */
    bool is_remote_op_error = status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;

    if (conn->type->is_routine_error && conn->type->is_routine_error(status)) {
        conn->type->note_fault(conn);
        return;
    }
    if (status_is_bug(status) ||
        (is_remote_op_error && ++conn_set_of(endpoint)->remote_op_errors > MAX_REMOTE_OP_ERRORS))
        endpoint_give_up_on_status(endpoint, rail_name(conn->rail), status);
    if (status == IBV_WC_RETRY_EXC_ERR && conn->state == CONN_READY)
        conn->timed_out_at = transport_now(endpoint->transport);
    conn_fail(conn, ibv_wc_status_str(status));
}

void conns_complete_recv_error(struct adapter *adapter, const struct ibv_wc *wc)
{
    struct conn *conn;

    LIST_FOREACH (conn, &conns_of(adapter->transport)->by_recv_qpn[wc->qp_num % QPN_BUCKETS],
                  qpn_entry)
        if (conn->adapter == adapter && conn->recv_qp->qp_num == wc->qp_num)
            conn_complete_error(conn, wc->status);
}

void send_queue_fail(struct send_queue *queue, const char *cause)
{
    struct conn *conn, *chosen = LIST_FIRST(&queue->conns);

    /* One connection takes the blame, so the user gets one notice for a shared QP. */
    LIST_FOREACH (conn, &queue->conns, queue_entry)
        if (conn->state == CONN_READY)
            chosen = conn;
    ASSERT(chosen);
    conn_fail(chosen, cause);
}

void send_queue_note_last_wqe(struct send_queue *queue)
{
    struct conn *conn;

    LIST_FOREACH (conn, &queue->conns, queue_entry)
        conn->is_quiet = conn->recv_qp == queue->qp;
}

void conn_close(struct conn *conn, enum conn_buffers buffers)
{
    struct transport *transport = conn->adapter->transport;
    struct conn_set *set = conn_set_of(conn->endpoint);
    bool was_connected = conn->state != CONN_OFFERED;

    ASSERT(conn->state != CONN_DRAINING);
    if (conn->state == CONN_READY) {
        conn_set_leaving(conn, true);
        rail_count_conn(conn->rail, -1);
    }
    if (was_connected)
        LIST_REMOVE(conn, qpn_entry);
    conn->state = CONN_DRAINING;
    conn->has_failed = true;
    conn->fast.length_limit = 0;
    conn->drain_until = transport_now(transport) + DRAIN_LIMIT;
    set->draining++;
    set->draining_shared += conn->type->shares_qps;
    TAILQ_INSERT_TAIL(&conns_of(transport)->draining, conn, draining_entry);
    conn->type->close(conn, was_connected, buffers);
}

bool conns_mark_drained(struct adapter *adapter)
{
    struct conn *conn;
    bool any = false;

    TAILQ_FOREACH (conn, &conns_of(adapter->transport)->draining, draining_entry) {
        if (conn->adapter != adapter)
            continue;
        conn->is_drained =
            conn->type->is_drained(conn, transport_now(adapter->transport) >= conn->drain_until);
        any |= conn->is_drained;
    }
    return any;
}

void conn_destroy(struct conn *conn)
{
    struct adapter *adapter = conn->adapter;
    struct conn_set *set = conn_set_of(conn->endpoint);

    ASSERT(conn->state == CONN_DRAINING && conn->rdma.count == 0);
    TAILQ_REMOVE(&conns_of(adapter->transport)->draining, conn, draining_entry);
    set->draining--;
    set->draining_shared -= conn->type->shares_qps;
    /* A QP that lives on could still place data. Closing its adapter is the only way to stop it. */
    if (!free_conn(conn))
        adapter_fail(adapter, "a queue pair cannot be destroyed");
    adapter_count_conn(adapter, -1);
}
