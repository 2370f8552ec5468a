/* What RC and XRC have in common in setting up a connection's QPs. */
#ifndef BTL_CONN_CONN_QP_H
#define BTL_CONN_CONN_QP_H

#include "btl/conn/conn.h"
#include "btl/peer/path.h"

enum { MAX_READS = 16 };

/* How many of the peer's reads and atomics may be under way on one QP. */
static inline uint8_t reads_accepted(const struct adapter *adapter)
{
    return MIN(adapter->abilities.attributes.max_qp_rd_atom, MAX_READS);
}

/* The QP is still to be created. */
static inline void send_queue_init(struct send_queue *queue, struct adapter *adapter)
{
    *queue = (struct send_queue){.depth = lock_budget_send_depth(adapter),
                                 .psn = async_random(adapter->transport->base) & PSN_MASK,
                                 .owner.kind = OWNER_SEND_QUEUE};
}

static inline void conn_join_queue(struct conn *conn, struct send_queue *queue)
{
    conn->queue = queue;
    conn->last_posted = conn->last_signaled = queue->completed;
    LIST_INSERT_HEAD(&queue->conns, conn, queue_entry);
}

/* Takes a new QP of the connection's to INIT. Returns 0 or an errno. */
static inline int conn_init_qp(const struct conn *conn, struct ibv_qp *qp)
{
    return qp_init(qp, conn->rail->number, conn->rail->port.pkey_index, false);
}

/* What a QP of the connection's is connected with, to reach the peer's QP over `path`. */
static inline struct qp_connect_attr conn_qp_attr(const struct conn *conn, const struct path *path,
                                                  const struct conn_params *peer)
{
    return (struct qp_connect_attr){
        .path = path_ah_attr(conn->endpoint, path),
        .remote_qpn = peer->qpn,
        .remote_psn = peer->psn,
        .local_psn = conn->queue->psn,
        .mtu = MIN(conn->mtu, peer->mtu),
        .reads_out = MIN(conn->max_reads, peer->max_reads),
        .reads_in = reads_accepted(conn->adapter),
        .timeout = conn->timeout,
        .min_rnr_timer = conn->adapter->transport->config.min_rnr_timer,
    };
}

#endif
