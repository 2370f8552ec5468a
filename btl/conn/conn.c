#include "btl/conn/conn.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/xrc_recv.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/handshake.h"
#include "btl/connect/rdmacm/rdmacm.h"
#include "btl/device/qp_reaper.h"
#include "btl/device/recv_queue.h"
#include "btl/message/eager_ring.h"
#include "btl/peer/path.h"
#include "btl/rma/transfer.h"

enum { MAX_READS = 16, PSN_MASK = 0xffffff };

/* A shared queue that belongs to an XRC domain serves no other queue pair. */
static struct recv_queue *shared_queue(const struct adapter *adapter)
{
    return adapter->uses_xrc ? NULL : adapter->shared_receives;
}

/* On failure, `qp` may be left for the caller to destroy. */
static bool create_qp(struct conn *conn, struct ibv_qp **qp)
{
    struct adapter *adapter = conn->adapter;
    struct recv_queue *shared = shared_queue(adapter);
    struct ibv_qp_init_attr wanted = {
        .qp_context = &conn->owner.mark,
        .send_cq = adapter->cq,
        .recv_cq = adapter->cq,
        .srq = shared ? shared->srq : NULL,
        .cap = {adapter->send_depth, shared ? 0 : adapter->receive_depth, 1, shared ? 0 : 1,
                adapter->abilities.max_inline},
        .qp_type = IBV_QPT_RC,
    };

    while (!(*qp = ibv_create_qp(adapter->pd, &wanted)))
        if (!transport_reclaim(adapter->transport))
            return false;
    conn->max_inline = MIN(wanted.cap.max_inline_data, adapter->abilities.max_inline);
    errno = qp_init(*qp, conn->rail->number, conn->rail->port.pkey_index,
                    adapter->abilities.attributes.atomic_cap != IBV_ATOMIC_NONE);
    return errno == 0;
}

static bool create_queues(struct conn *conn)
{
    struct adapter *adapter = conn->adapter;

    if (path_local(conn->endpoint, &conn->path)->flags &
        path_remote(conn->endpoint, &conn->path)->flags & RAIL_XRC)
        return xrc_send_join(conn) && xrc_recv_create(conn);
    if (!create_qp(conn, &conn->qp))
        return false;
    if (!adapter->abilities.is_iwarp || !endpoint_is_self(conn->endpoint))
        conn->recv_qp = conn->qp;
    else if (!create_qp(conn, &conn->recv_qp))
        return false;
    return shared_queue(adapter) || (conn->private_receives = recv_queue_open(adapter, conn));
}

/* Returns false if the channel's own queue pair lives on. */
static bool destroy_queue_pairs(struct conn *conn)
{
    /* First, as the kernel holds on to the queue pair of a call. */
    if (conn->cm_conn)
        rdmacm_release(conn->cm_conn);
    if (conn->xrc.send_qp)
        xrc_recv_release(conn);
    else if (conn->recv_qp && conn->recv_qp != conn->qp)
        qp_destroy(conn->recv_qp);
    if (conn->xrc.send_qp)
        xrc_send_leave(conn);
    else if (conn->reap_later)
        qp_reaper_add(conn->rail, conn->qp);
    else if (conn->qp)
        return qp_destroy(conn->qp);
    return true;
}

static void free_conn(struct conn *conn)
{
    if (conn->private_receives)
        recv_queue_close(conn->private_receives);
    idmap_remove(&conn->adapter->transport->conn_keys, conn->key);
    free(conn);
}

struct conn *conn_open(struct rail_pair *pair, struct endpoint *endpoint, const struct path *path)
{
    struct transport *transport = endpoint->transport;
    struct rail *rail = &transport->rails[path->local_rail];
    struct conn *conn = adapter_start(rail->adapter)
                            ? aligned_alloc(CACHE_LINE, align_up(sizeof *conn, CACHE_LINE))
                            : NULL;

    if (!conn)
        return NULL;
    *conn = (struct conn){
        .rail = rail,
        .endpoint = endpoint,
        .adapter = rail->adapter,
        .key = idmap_insert(&transport->conn_keys, conn),
        .psn = async_random(transport->base) & PSN_MASK,
        .mtu = rail->published->address.mtu,
        .max_reads = MIN(rail->adapter->abilities.attributes.max_qp_init_rd_atom, MAX_READS),
        .slots = &conn->own_slots,
        .alternate = &conn->own_alternate,
        .pair = pair,
        .path = *path};
    STAILQ_INIT(&conn->frags);
    errno = ENOMEM;
    if (!conn->key || !create_queues(conn)) {
        int error = errno;

        destroy_queue_pairs(conn);
        free_conn(conn);
        errno = error;
        return NULL;
    }
    adapter_count_conn(conn->adapter, +1);
    transport->counters[COUNTER_QUEUE_PAIRS] += !conn->xrc.send_qp;
    return conn;
}

static uint8_t reads_accepted(const struct conn *conn)
{
    return MIN(conn->adapter->abilities.attributes.max_qp_rd_atom, MAX_READS);
}

static struct flush_address flush_mr_of(const struct adapter *adapter)
{
    const struct region *own = adapter->flush_mr;

    if (!adapter->abilities.is_iwarp)
        return (struct flush_address){0};
    return (struct flush_address){(uintptr_t)own->address, own->mrs[adapter->index]->rkey};
}

struct conn_params conn_params_of(const struct conn *conn, uint32_t epoch)
{
    struct conn_params params = {.epoch = epoch,
                                 .key = conn->key ^ conn->adapter->transport->key_mask,
                                 .qpn = conn->qp->qp_num,
                                 .psn = conn->psn,
                                 .generation = conn->adapter->generation,
                                 .mtu = conn->mtu,
                                 .max_reads = reads_accepted(conn),
                                 .has_alternate = conn->own_alternate.is_loaded ||
                                                  conn->own_alternate.is_proposed,
                                 .alternate = conn->own_alternate.path,
                                 .flush_mr = flush_mr_of(conn->adapter)};

    if (conn->xrc.send_qp)
        xrc_complete_params(conn, &params);
    return params;
}

struct qp_connect_attr conn_qp_attr(const struct conn *conn, const struct path *path,
                                    const struct conn_params *peer)
{
    return (struct qp_connect_attr){
        .path = path_attributes(conn->endpoint, path),
        .remote_qpn = peer->qpn,
        .remote_psn = peer->psn,
        .local_psn = conn->psn,
        .mtu = MIN(conn->mtu, peer->mtu),
        .reads_out = MIN(conn->max_reads, peer->max_reads),
        .reads_in = reads_accepted(conn),
        .timeout = conn->timeout,
        .min_rnr_timer = conn->adapter->transport->config.min_rnr_timer,
    };
}

int conn_connect(struct conn *conn, const struct path *path, const struct conn_params *peer,
                 uint8_t timeout)
{
    const struct endpoint *endpoint = conn->endpoint;

    if (peer->is_xrc != (conn->xrc.send_qp != NULL))
        return EPROTO;
    conn->path = *path;
    conn->timeout = timeout;

    struct qp_connect_attr pair = conn_qp_attr(conn, path, peer);
    int error = peer->is_xrc ? xrc_send_connect(conn, peer, &pair)
                             : conn->rail->connector->connect(conn, &pair);
    if (error)
        return error;
    conn->state = CONN_ACCEPTED;
    conn->mtu = pair.mtu;
    conn->max_reads = pair.reads_out;
    conn->peer_key = htole32(peer->key);
    conn->peer_flush_mr = peer->flush_mr;
    conn->peer_generation = peer->generation;
    conn->max_message =
        MIN(path_local(endpoint, path)->max_message, path_remote(endpoint, path)->max_message);
    /* A trunk would outlive the ring that it writes to. */
    conn->may_have_ring = !peer->is_xrc && ring_is_safe_on(conn);
    conn_prepare_fast_path(conn);
    return 0;
}

void conn_prepare_fast_path(struct conn *conn)
{
    struct transport *transport = conn->adapter->transport;
    uint32_t room = MIN(conn->max_inline, (uint32_t)SMALL_BUFFER_SIZE);

    if (conn->ring.slot_size)
        room = MIN(room, conn->ring.slot_size);
    conn->fast_payload = room < wire_length(1) || conn->xrc.send_qp
                             ? 0
                             : (room - sizeof(struct trailer)) & ~(WIRE_ALIGNMENT - 1);
    conn->fast_request = (struct ibv_send_wr){
        .wr_id = wr_id_make(WR_SEND, conn->key, 0),
        .sg_list = &conn->fast_range,
        .num_sge = 1,
        .opcode = conn->ring.slot_size ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
        .send_flags = IBV_SEND_INLINE,
        .wr.rdma.rkey = conn->ring.rkey,
    };
    conn->fast_counter =
        conn->ring.slot_size ? &transport->inline_ring_sends : &transport->counters[COUNTER_INLINE];
    conn->endpoint->fast_sends_left = 0;
}

static void stop_queue_pairs(struct conn *conn, bool was_connected)
{
    /* Where the queue pair cannot be stopped, only destroying it is a fence. */
    if (qp_enter(conn->qp, IBV_QPS_ERR) != 0 || conn->private_receives || !was_connected)
        conn->destroy_at = 0;
    else
        conn->reap_later = conn->rail->port.is_ethernet;
    if (conn->recv_qp != conn->qp)
        qp_enter(conn->recv_qp, IBV_QPS_ERR);
}

void conn_close(struct conn *conn)
{
    struct transport *transport = conn->adapter->transport;
    bool was_connected = conn->state != CONN_OFFERED;

    conn->state = CONN_DRAINING;
    conn->owner.mark.ignore_errors = true;
    conn->destroy_at = transport_now(transport) + DRAIN_LIMIT;
    contact_of(conn->endpoint)->draining++;
    TAILQ_INSERT_TAIL(&transport->draining, conn, draining_entry);
    if (conn->xrc.send_qp)
        xrc_send_start_leaving(conn);
    else
        stop_queue_pairs(conn, was_connected);
}

static void destroy(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct adapter *adapter = conn->adapter;

    TAILQ_REMOVE(&adapter->transport->draining, conn, draining_entry);
    if (!conn->xrc.send_qp)
        adapter->transport->counters[COUNTER_QUEUE_PAIRS]--;
    else if (conn->frag_count > 0)
        repair_send_xrc_stop(conn);
    /* Then only closing the adapter is a fence. */
    if (!destroy_queue_pairs(conn))
        adapter_fail(adapter, "a queue pair cannot be destroyed");
    if (endpoint->ring && endpoint->ring->conn == conn)
        ring_close(endpoint);
    transfers_take_back(conn);
    buffers_put(&conn->notes);
    free_conn(conn);
    adapter_count_conn(adapter, -1);
    contact_of(endpoint)->draining--;
    endpoint_schedule(endpoint);
}

bool conns_mark_drained(struct adapter *adapter)
{
    struct conn *conn;
    bool any = false;

    TAILQ_FOREACH (conn, &adapter->transport->draining, draining_entry) {
        if (conn->adapter != adapter)
            continue;

        bool is_late = transport_now(adapter->transport) >= conn->destroy_at;
        conn->is_drained = conn->xrc.send_qp ? xrc_send_may_leave(conn, is_late)
                                             : is_late && !rdmacm_is_connecting(conn->cm_conn);
        any |= conn->is_drained;
    }
    return any;
}

void conns_destroy_closed(struct adapter *adapter, bool all)
{
    for (struct conn *conn = TAILQ_FIRST(&adapter->transport->draining), *next; conn; conn = next) {
        next = TAILQ_NEXT(conn, draining_entry);
        if (conn->adapter == adapter && (all || conn->is_drained))
            destroy(conn);
    }
}

struct conn *conn_find(const struct endpoint *endpoint, uint32_t key)
{
    struct conn *conn = conn_named(endpoint->transport, key);

    return conn && conn->endpoint == endpoint ? conn : NULL;
}
