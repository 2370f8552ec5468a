#include "btl/conn/xrc_send.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/conn_post.h"
#include "btl/conn/conn_qp.h"
#include "btl/conn/xrc_recv.h"
#include "btl/device/recv_queue.h"

static struct xrc_send_qp *send_qp_of(const struct conn *conn)
{
    return CONTAINER_OF(conn->queue, struct xrc_send_qp, queue);
}

static struct ibv_qp *create_with_most_inline(const struct adapter *adapter,
                                              struct ibv_qp_init_attr_ex *wanted)
{
    struct ibv_qp *qp;

    /* The header that XRC adds can leave less room than the probe of the device found. */
    while (!(qp = qp_create(adapter->cq.pd, wanted, adapter->abilities.names_operations)) &&
           errno == EINVAL && wanted->cap.max_inline_data > 0)
        wanted->cap.max_inline_data /= 2;
    return qp;
}

static bool create_qp(struct send_queue *queue, const struct conn *conn)
{
    struct adapter *adapter = conn->adapter;
    struct ibv_qp_init_attr_ex wanted = {
        .qp_context = &queue->owner.mark,
        .send_cq = adapter->cq.verbs,
        .cap = {.max_send_wr = queue->depth,
                .max_send_sge = 1,
                .max_inline_data = adapter->abilities.max_inline},
        .qp_type = IBV_QPT_XRC_SEND,
    };

    queue->qp = CREATE_RECLAIMING(adapter->transport, create_with_most_inline(adapter, &wanted));
    if (!queue->qp)
        return false;
    queue->max_inline = MIN(wanted.cap.max_inline_data, adapter->abilities.max_inline);
    errno = conn_init_qp(conn, queue->qp);
    return errno == 0;
}

static void free_send_qp(struct xrc_send_qp *send_qp)
{
    int error = errno;

    if (send_qp->queue.qp)
        qp_destroy(send_qp->queue.qp);
    lock_budget_count_qp(send_qp->adapter, send_qp->queue.depth, -1);
    LIST_REMOVE(send_qp, entry);
    free(send_qp);
    errno = error;
}

static struct xrc_send_qp *find_or_create(const struct conn *conn)
{
    struct adapter *adapter = conn->adapter;
    struct conn_table *table = conns_of(adapter->transport);
    uint64_t domain = conn->endpoint->address->domain;
    struct xrc_send_qp *send_qp;

    LIST_FOREACH (send_qp, &table->xrc_send_qps, entry)
        if (send_qp->state == XRC_SEND_OPEN && send_qp->domain == domain &&
            path_equal(&send_qp->home, &conn->path))
            return send_qp;
    if (!(send_qp = malloc(sizeof *send_qp)))
        return NULL;
    *send_qp = (struct xrc_send_qp){.adapter = adapter, .domain = domain, .home = conn->path};
    send_queue_init(&send_qp->queue, adapter);
    LIST_INSERT_HEAD(&table->xrc_send_qps, send_qp, entry);
    lock_budget_count_qp(adapter, send_qp->queue.depth, +1);
    if (create_qp(&send_qp->queue, conn))
        return send_qp;
    free_send_qp(send_qp);
    return NULL;
}

static bool xrc_open(struct conn *conn)
{
    struct xrc_send_qp *send_qp = find_or_create(conn);

    if (!send_qp)
        return false;
    conn_join_queue(conn, &send_qp->queue);
    return xrc_recv_create(conn);
}

static void xrc_add_params(const struct conn *conn, struct conn_params *params)
{
    params->is_xrc = true;
    params->xrc.srq = conn->adapter->shared_receives->srqn;
    params->xrc.recv_qpn = conn->recv_qp->qp_num;
    params->xrc.remote_recv_qpn = send_qp_of(conn)->remote_recv_qpn;
    params->xrc.path = send_qp_of(conn)->path;
}

void xrc_send_stop(struct xrc_send_qp *send_qp)
{
    struct conn *conn;

    if (send_qp->state == XRC_SEND_STOPPED)
        return;
    send_qp->queue.owner.mark.ignore_errors = true;
    send_qp->state =
        qp_enter(send_qp->queue.qp, IBV_QPS_ERR) == 0 ? XRC_SEND_STOPPED : XRC_SEND_STOPPING;
    LIST_FOREACH (conn, &send_qp->queue.conns, queue_entry)
        conn_fail_quietly(conn);
}

static void xrc_note_path(struct conn *conn)
{
    send_qp_of(conn)->path = conn->path;
}

static void xrc_note_fault(struct conn *conn)
{
    xrc_send_stop(send_qp_of(conn));
}

/* The peer's receive QP may be gone, and then the next connection would be refused too. */
static void xrc_note_refusal(struct conn *conn)
{
    struct xrc_send_qp *send_qp = send_qp_of(conn);

    send_qp->state = MAX(send_qp->state, XRC_SEND_FULL);
}

/* Connects both directions, as far as other connections have not. */
static int xrc_connect(struct conn *conn, const struct conn_params *peer,
                       struct qp_connect_attr *attr)
{
    struct xrc_send_qp *send_qp = send_qp_of(conn);
    int error = send_qp->state >= XRC_SEND_STOPPING ? ECONNRESET : xrc_recv_connect(conn, peer);

    if (!error && !send_qp->remote_recv_qpn) {
        attr->remote_qpn = send_qp->remote_recv_qpn = peer->xrc.recv_qpn;
        send_qp->path = conn->path;
        if ((error = qp_connect(send_qp->queue.qp, attr)))
            xrc_send_stop(send_qp);
    }
    /* A process sends itself no REFUSE to say that the receive QP is gone. */
    if (error && endpoint_is_self(conn->endpoint))
        xrc_note_refusal(conn);
    if (error)
        return error;
    conn->remote_srqn = peer->xrc.srq;
    conn_set_path(conn, &send_qp->path);
    return 0;
}

/* The peer's send QP may have been connected to another receive QP since the peer first asked. */
static int xrc_reconnect(struct conn *conn, const struct conn_params *peer)
{
    return peer->xrc.remote_recv_qpn ? xrc_recv_connect(conn, peer) : 0;
}

/* The peer has yet to learn which receive QP our send QP is connected to. */
static bool xrc_must_ask_again(const struct conn *conn, const struct conn_params *peer)
{
    uint32_t connected_to = send_qp_of(conn)->remote_recv_qpn;

    return connected_to && connected_to != peer->xrc.recv_qpn;
}

/* A rank that leaves, or reopens its adapter, causes these on its neighbours' shared QP. */
static bool xrc_is_routine_error(enum ibv_wc_status status)
{
    return status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR ||
           status == IBV_WC_WR_FLUSH_ERR;
}

static void xrc_close(struct conn *conn, bool was_connected UNUSED, enum conn_buffers buffers)
{
    conn->xrc.holds_buffers =
        buffers != BUFFERS_NONE && send_queue_is_outstanding(conn->queue, conn->last_posted);
    /* Our rkeys die with the adapter, and a request that still used one would look like a bug. */
    if (!adapter_is_open(conn->adapter))
        qp_enter(conn->recv_qp, IBV_QPS_ERR);
    if (conn->xrc.holds_buffers && buffers == BUFFERS_REPLAYED)
        xrc_send_stop(send_qp_of(conn));
}

/* Waiting past the deadline for a connection's WRs stops the QP for all. */
static bool xrc_is_drained(struct conn *conn, bool is_late)
{
    struct xrc_send_qp *send_qp = send_qp_of(conn);
    bool runs = send_qp->state < XRC_SEND_STOPPING;
    uint32_t last = conn->xrc.holds_buffers ? conn->last_posted : conn->last_signaled;

    if (runs && !send_queue_is_outstanding(conn->queue, last))
        return true;
    if (runs && last != conn->last_signaled && send_queue_free_slots(conn->queue) > 0) {
        /* The deadline may have passed outside MPI. Restart it, so that the write can complete. */
        conn->drain_until = transport_now(conn->adapter->transport) + DRAIN_LIMIT;
        conn_post_empty_write(conn);
    } else if (is_late || !runs) {
        xrc_send_stop(send_qp);
        if (is_late && send_qp->state != XRC_SEND_STOPPED)
            adapter_fail(conn->adapter, "a queue pair cannot be stopped");
    }
    return send_qp->state == XRC_SEND_STOPPED;
}

/* Closing a connection stops no QP at the peer, where a late packet could still be placed. */
static void xrc_describe_stop(const struct conn *conn, struct control *stop)
{
    *stop =
        (struct control){.type = CONTROL_XRC_STOP,
                         .xrc_stop = {path_remote(conn->endpoint, &conn->path)->adapter,
                                      conn->queue->qp->qp_num, send_qp_of(conn)->remote_recv_qpn}};
}

static bool xrc_destroy(struct conn *conn)
{
    xrc_recv_release(conn);
    if (conn->queue && LIST_EMPTY(&conn->queue->conns))
        free_send_qp(send_qp_of(conn));
    return true;
}

const struct conn_type xrc_conn_type = {
    .shares_qps = true,
    .open = xrc_open,
    .connect = xrc_connect,
    .close = xrc_close,
    .is_drained = xrc_is_drained,
    .destroy = xrc_destroy,
    .add_params = xrc_add_params,
    .reconnect = xrc_reconnect,
    .must_ask_again = xrc_must_ask_again,
    .note_refusal = xrc_note_refusal,
    .note_path = xrc_note_path,
    .note_fault = xrc_note_fault,
    .is_routine_error = xrc_is_routine_error,
    .describe_stop = xrc_describe_stop,
};
