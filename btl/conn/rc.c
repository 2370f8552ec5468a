/* A connection over an RC QP of its own. */
#include <errno.h>

#include "btl/conn/conn_qp.h"
#include "btl/device/recv_queue.h"

/* An SRQ that belongs to an XRC domain serves no RC QP. */
static struct ibv_srq *srq_of(const struct adapter *adapter)
{
    return adapter->shared_receives && !adapter->uses_xrc ? adapter->shared_receives->srq : NULL;
}

/* On failure, `qp` may be left for rc_destroy. */
static bool create_qp(struct conn *conn, struct ibv_qp **qp)
{
    struct adapter *adapter = conn->adapter;
    struct ibv_srq *srq = srq_of(adapter);
    struct ibv_qp_init_attr_ex wanted = {
        .qp_context = &conn->queue->owner.mark,
        .send_cq = adapter->cq.verbs,
        .recv_cq = adapter->cq.verbs,
        .srq = srq,
        .cap = {conn->queue->depth, srq ? 0 : adapter->sizes.receive_depth, 1, srq ? 0 : 1,
                adapter->abilities.max_inline},
        .qp_type = IBV_QPT_RC,
    };

    *qp = CREATE_RECLAIMING(adapter->transport, qp_create(adapter->cq.pd, &wanted,
                                                          adapter->abilities.names_operations));
    if (!*qp)
        return false;
    conn->queue->max_inline = MIN(wanted.cap.max_inline_data, adapter->abilities.max_inline);
    errno = conn_init_qp(conn, *qp);
    return errno == 0;
}

static bool rc_open(struct conn *conn)
{
    struct adapter *adapter = conn->adapter;

    send_queue_init(&conn->own_queue, adapter);
    conn_join_queue(conn, &conn->own_queue);

    bool is_made = create_qp(conn, &conn->queue->qp);
    lock_budget_count_qp(adapter, conn->queue->depth, conn->queue->qp != NULL);
    if (!is_made)
        return false;
    /* An iWARP QP is one end of a TCP connection, so it cannot be connected to itself. */
    if (!adapter->abilities.is_iwarp || !endpoint_is_self(conn->endpoint))
        conn->recv_qp = conn->queue->qp;
    else if (!create_qp(conn, &conn->recv_qp))
        return false;
    return srq_of(adapter) ||
           (conn->private_receives = recv_queue_open(adapter, conn->recv_qp, conn->key));
}

static int rc_connect(struct conn *conn, const struct conn_params *peer UNUSED,
                      struct qp_connect_attr *attr)
{
    return conn->rail->connector->connect(conn, attr);
}

static void rc_close(struct conn *conn, bool was_connected, enum conn_buffers buffers UNUSED)
{
    struct send_queue *queue = conn->queue;

    queue->owner.mark.ignore_errors = true;
    /*
     * A QP that cannot be stopped must be destroyed at once. So may one that has no SRQ, or was
     * never connected, since it holds no receives that other connections need.
     */
    if (qp_enter(queue->qp, IBV_QPS_ERR) != 0 || conn->private_receives || !was_connected)
        conn->is_quiet = true;
    else
        conn->rc.reap_later = conn->rail->port.is_ethernet;
    if (conn->recv_qp != queue->qp)
        qp_enter(conn->recv_qp, IBV_QPS_ERR);
}

static bool rc_is_drained(struct conn *conn, bool is_late)
{
    return (conn->is_quiet || is_late) &&
           (!conn->connector_state || conn->rail->connector->may_release(conn));
}

static bool rc_destroy(struct conn *conn)
{
    struct ibv_qp *qp = conn->own_queue.qp;

    /* First, as the kernel holds on to the QP of an rdma_cm id. */
    if (conn->connector_state)
        conn->rail->connector->release(conn);
    if (conn->recv_qp && conn->recv_qp != qp)
        qp_destroy(conn->recv_qp);
    if (!qp)
        return true;
    lock_budget_count_qp(conn->adapter, conn->own_queue.depth, -1);
    if (!conn->rc.reap_later)
        return qp_destroy(qp);
    qp_reaper_add(conn->rail, qp);
    return true;
}

static void rc_add_params(const struct conn *conn, struct conn_params *params)
{
    const struct apm_state *apm = &conn->queue->apm;

    params->has_alternate = apm->is_loaded || apm->is_proposed;
    params->alternate = apm->path;
}

const struct conn_type rc_conn_type = {
    .open = rc_open,
    .connect = rc_connect,
    .close = rc_close,
    .is_drained = rc_is_drained,
    .destroy = rc_destroy,
    .add_params = rc_add_params,
};
