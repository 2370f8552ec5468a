#include "btl/connect/xrc_stall.h"

#include "btl/conn/xrc_send.h"
#include "btl/message/send.h"
#include "btl/rma/transfer.h"

enum { MOST_STUCK_ROUNDS = 4 };

static bool is_waiting(const struct conn *conn)
{
    bool wants_slot =
        send_queue_is_crowded(conn->queue) &&
        (send_has_queued(conn->endpoint) || backlog_of(conn->endpoint)->is_replaying ||
         transfers_are_waiting(conn->endpoint));

    return conn_is_usable(conn) &&
           (wants_slot || send_queue_is_outstanding(conn->queue, conn->last_posted));
}

static void check(struct xrc_send_qp *send_qp)
{
    const struct send_queue *queue = &send_qp->queue;
    struct conn *conn, *unacknowledged = NULL;
    unsigned waiting = 0;

    LIST_FOREACH (conn, &queue->conns, queue_entry) {
        if (!is_waiting(conn))
            continue;
        waiting++;
        if (send_unacked_count(conn->endpoint) > 0)
            unacknowledged = conn;
    }
    if (waiting < 2 || queue->completed != send_qp->stall.completed_seen) {
        send_qp->stall.stuck_rounds = 0;
    } else if (send_queue_is_outstanding(queue, queue->signaled)) {
        if (++send_qp->stall.stuck_rounds >= MOST_STUCK_ROUNDS)
            xrc_send_stop(send_qp);
    } else if (unacknowledged) {
        /* Only a signaled WR can show whether the queue moves. */
        conn_post_empty_write(unacknowledged);
    }
    send_qp->stall.completed_seen = queue->completed;
}

void xrc_stalls_check(struct transport *transport)
{
    struct xrc_send_qp *send_qp;

    LIST_FOREACH (send_qp, &conns_of(transport)->xrc_send_qps, entry)
        if (send_qp->state < XRC_SEND_STOPPING && adapter_is_open(send_qp->adapter))
            check(send_qp);
}
