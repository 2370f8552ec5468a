#include "btl/conn/xrc_send.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/xrc_recv.h"
#include "btl/connect/path_search.h"
#include "btl/device/recv_queue.h"
#include "btl/peer/path.h"

#define WATCH_INTERVAL (500 * MILLISECOND)
enum { MOST_STUCK_ROUNDS = 4 };

static bool create_qp(struct xrc_send_qp *send_qp, const struct rail *rail)
{
    struct adapter *adapter = send_qp->adapter;
    struct ibv_qp_init_attr_ex wanted = {
        .qp_context = &send_qp->owner.mark,
        .send_cq = adapter->cq,
        .cap = {.max_send_wr = adapter->send_depth,
                .max_send_sge = 1,
                .max_inline_data = adapter->abilities.max_inline},
        .qp_type = IBV_QPT_XRC_SEND,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = adapter->pd,
    };

    while (!(send_qp->qp = ibv_create_qp_ex(adapter->context, &wanted))) {
        /* The header that XRC adds can leave less room than the probe found. */
        if (errno == EINVAL && wanted.cap.max_inline_data > 0)
            wanted.cap.max_inline_data /= 2;
        else if (!transport_reclaim(adapter->transport))
            return false;
    }
    send_qp->max_inline = MIN(wanted.cap.max_inline_data, adapter->abilities.max_inline);
    errno = qp_init(send_qp->qp, rail->number, rail->port.pkey_index, false);
    return errno == 0;
}

static void free_xrc_send(struct xrc_send_qp *send_qp)
{
    int error = errno;

    if (send_qp->qp)
        qp_destroy(send_qp->qp);
    send_qp->adapter->transport->counters[COUNTER_QUEUE_PAIRS]--;
    LIST_REMOVE(send_qp, entry);
    free(send_qp);
    errno = error;
}

static struct xrc_send_qp *find_or_create(const struct conn *conn)
{
    struct adapter *adapter = conn->adapter;
    uint64_t domain = peer_of(conn->endpoint)->address->domain;
    struct xrc_send_qp *send_qp;

    LIST_FOREACH (send_qp, &adapter->xrc_send_qps, entry)
        if (!send_qp->is_closed && send_qp->domain == domain &&
            path_equal(&send_qp->home, &conn->path))
            return send_qp;
    if (!(send_qp = malloc(sizeof *send_qp)))
        return NULL;
    *send_qp = (struct xrc_send_qp){.owner.kind = OWNER_XRC_SEND,
                                    .adapter = adapter,
                                    .domain = domain,
                                    .home = conn->path,
                                    .psn = conn->psn};
    LIST_INSERT_HEAD(&adapter->xrc_send_qps, send_qp, entry);
    adapter->transport->counters[COUNTER_QUEUE_PAIRS]++;
    if (create_qp(send_qp, conn->rail))
        return send_qp;
    free_xrc_send(send_qp);
    return NULL;
}

bool xrc_send_join(struct conn *conn)
{
    struct xrc_send_qp *send_qp = find_or_create(conn);

    if (!send_qp)
        return false;
    LIST_INSERT_HEAD(&send_qp->conns, conn, xrc.entry);
    conn->xrc.send_qp = send_qp;
    conn->xrc.last_posted = conn->xrc.last_signaled = send_qp->slots.completed;
    conn->qp = send_qp->qp;
    conn->psn = send_qp->psn;
    conn->max_inline = send_qp->max_inline;
    conn->slots = &send_qp->slots;
    conn->alternate = &send_qp->alternate;
    return true;
}

void xrc_complete_params(const struct conn *conn, struct conn_params *params)
{
    params->is_xrc = true;
    params->xrc.srq = conn->adapter->shared_receives->number;
    params->xrc.recv_qp = conn->recv_qp->qp_num;
    params->xrc.remote_recv_qpn = conn->xrc.send_qp->remote_recv_qpn;
    params->xrc.path = conn->xrc.send_qp->path;
}

int xrc_send_connect(struct conn *conn, const struct conn_params *peer,
                     struct qp_connect_attr *pair)
{
    struct xrc_send_qp *send_qp = conn->xrc.send_qp;
    int error = send_qp->is_stopped ? ECONNRESET : xrc_recv_connect(conn, peer);

    if (!error && !send_qp->remote_recv_qpn) {
        pair->remote_qpn = peer->xrc.recv_qp;
        if ((error = qp_connect(send_qp->qp, pair)))
            xrc_send_stop(send_qp);
        send_qp->remote_recv_qpn = peer->xrc.recv_qp;
        send_qp->path = conn->path;
    }
    /* No refusal will come from ourselves to say that the target is gone. */
    send_qp->is_closed |= error && endpoint_is_self(conn->endpoint);
    if (error)
        return error;
    conn->xrc.peer_srq = peer->xrc.srq;
    conn->path = send_qp->path;
    conn->rail = &conn->adapter->transport->rails[send_qp->path.local_rail];
    return 0;
}

void xrc_send_wake(struct xrc_send_qp *send_qp)
{
    struct conn *conn;

    LIST_FOREACH (conn, &send_qp->conns, xrc.entry)
        endpoint_schedule(conn->endpoint);
}

void xrc_send_stop(struct xrc_send_qp *send_qp)
{
    if (send_qp->is_halted)
        return;
    send_qp->owner.mark.ignore_errors = send_qp->is_closed = send_qp->is_stopped = true;
    send_qp->is_halted = qp_enter(send_qp->qp, IBV_QPS_ERR) == 0;
    xrc_send_wake(send_qp);
}

struct conn *xrc_send_leader(struct xrc_send_qp *send_qp)
{
    for (struct conn *conn = LIST_FIRST(&send_qp->conns); conn && !send_qp->leader;
         conn = LIST_NEXT(conn, xrc.entry))
        if (conn->state == CONN_READY)
            send_qp->leader = conn;
    return send_qp->leader;
}

/* A channel can be idle for so long that its positions wrap, so this is not a comparison. */
static bool is_outstanding(const struct xrc_send_qp *send_qp, uint32_t position)
{
    return send_qp->slots.posted - position < send_qp->slots.posted - send_qp->slots.completed;
}

/* An empty write, whose completion tells that all before it have finished. */
static void post_marker(struct conn *conn)
{
    struct ibv_send_wr write = {.sg_list = &(struct ibv_sge){0},
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_SIGNALED};

    conn_post(conn, &write);
}

void xrc_send_start_leaving(struct conn *conn)
{
    struct xrc_send_qp *send_qp = conn->xrc.send_qp;
    const struct endpoint *endpoint = conn->endpoint;

    conn->xrc.holds_buffers = endpoint->primary_conn == conn &&
                              endpoint->unacked_end != &endpoint->unacked &&
                              is_outstanding(send_qp, conn->xrc.last_posted);
    if (send_qp->leader == conn) {
        send_qp->leader = NULL;
        send_qp->alternate.is_proposed = false;
        if (xrc_send_leader(send_qp))
            path_search_schedule(send_qp->leader->endpoint);
    }
    /* Our keys die with the adapter, and a request that still used one would look like a bug. */
    if (!adapter_is_open(conn->adapter))
        qp_enter(conn->recv_qp, IBV_QPS_ERR);
    /* The acknowledgement of a replayed message does not show that the adapter has read it. */
    if (conn->xrc.holds_buffers && backlog_of(endpoint)->is_replaying)
        xrc_send_stop(send_qp);
}

bool xrc_send_may_leave(struct conn *conn, bool is_late)
{
    struct xrc_send_qp *send_qp = conn->xrc.send_qp;
    uint32_t last = conn->xrc.holds_buffers ? conn->xrc.last_posted : conn->xrc.last_signaled;

    if (!send_qp->is_stopped && !is_outstanding(send_qp, last))
        return true;
    /* Its time may have passed while we were outside MPI, so a marker gets a while of its own. */
    if (!send_qp->is_stopped && last != conn->xrc.last_signaled && conn_free_slots(conn) > 0) {
        conn->destroy_at = transport_now(conn->adapter->transport) + DRAIN_LIMIT;
        post_marker(conn);
    } else if (is_late || send_qp->is_stopped) {
        xrc_send_stop(send_qp);
        if (is_late && !send_qp->is_halted)
            adapter_fail(conn->adapter, "a queue pair cannot be stopped");
    }
    return send_qp->is_halted;
}

void xrc_send_leave(struct conn *conn)
{
    struct xrc_send_qp *send_qp = conn->xrc.send_qp;

    LIST_REMOVE(conn, xrc.entry);
    if (LIST_EMPTY(&send_qp->conns))
        free_xrc_send(send_qp);
}

/*
 * A rank that is outside MPI runs out of receives, and then holds up all that is behind it on the
 * trunk. Stopping the trunk frees the others; the sleeper's channel is repaired when it wakes.
 */
static void watch(struct xrc_send_qp *send_qp)
{
    struct conn *conn, *unacknowledged = NULL;
    unsigned waiting = 0;

    LIST_FOREACH (conn, &send_qp->conns, xrc.entry) {
        bool wants_slot =
            conn_is_crowded(conn) &&
            (conn->endpoint->stalled || !STAILQ_EMPTY(&backlog_of(conn->endpoint)->waiting));

        if (conn->state != CONN_READY ||
            !(wants_slot || is_outstanding(send_qp, conn->xrc.last_posted)))
            continue;
        waiting++;
        if (conn->endpoint->acknowledged != conn->endpoint->next_sequence)
            unacknowledged = conn;
    }
    if (waiting < 2 || send_qp->slots.completed != send_qp->completed_seen) {
        send_qp->stuck_rounds = 0;
    } else if (is_outstanding(send_qp, send_qp->slots.signaled)) {
        if (++send_qp->stuck_rounds >= MOST_STUCK_ROUNDS)
            xrc_send_stop(send_qp);
    } else if (unacknowledged) {
        post_marker(unacknowledged);
    }
    send_qp->completed_seen = send_qp->slots.completed;
}

void xrc_stalls_tick(struct adapter *adapter)
{
    struct xrc_send_qp *send_qp;

    if (LIST_EMPTY(&adapter->xrc_send_qps) ||
        transport_now(adapter->transport) < adapter->xrc_stalls_due_at)
        return;
    adapter->xrc_stalls_due_at = transport_now(adapter->transport) + WATCH_INTERVAL;
    LIST_FOREACH (send_qp, &adapter->xrc_send_qps, entry)
        if (!send_qp->is_stopped)
            watch(send_qp);
}
