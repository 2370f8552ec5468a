/* Posted receive buffers: an adapter's SRQ or, where it has none, a connection's own queue. */
#ifndef BTL_DEVICE_RECV_QUEUE_H
#define BTL_DEVICE_RECV_QUEUE_H

#include "btl/device/adapter.h"
#include "common/verbs/post.h"

struct recv_slot {
    struct recv_wr wr;
    char *data;
    struct region *region; /* set in the first slot of each allocation */
    uint64_t batch;        /* the one that it was last posted in */
};

struct recv_queue {
    struct recv_wr *spent; /* wait to be posted again */
    unsigned spent_count, size;
    uint64_t batches, batch_in_use; /* how many were posted, and that of the latest CQE's slot */
    struct adapter *adapter;
    struct ibv_srq *srq;
    uint32_t srqn;     /* by which XRC senders name the SRQ */
    struct ibv_qp *qp; /* of a connection's own queue */
    uint32_t key;      /* of that connection, for the WR ids; 0 for an SRQ */
    unsigned senders;  /* peers with a connection that uses the SRQ */
    uint64_t closed_conns;
    struct recv_slot slots[];
};

/* An SRQ if `qp` is NULL and `key` is 0. Returns NULL with errno set. */
struct recv_queue *recv_queue_open(struct adapter *adapter, struct ibv_qp *qp, uint32_t key);
/* No QP uses the queue any more. */
void recv_queue_close(struct recv_queue *queue);

/*
 * A connection starts or stops using the SRQ. A sender's first brings receives for its window,
 * since this process may be outside MPI when they are needed. An SRQ beyond use fails its adapter.
 */
void recv_queue_add_conn(struct recv_queue *queue, bool is_senders_only);
void recv_queue_remove_conn(struct recv_queue *queue, bool is_senders_only);

/* These two return 0, or the errno of a post, after which the queue is beyond use. */
int recv_queue_repost(struct recv_queue *queue);

/* Reposts in batches, which saves doorbells. */
static inline int recv_queue_recycle(struct recv_queue *queue, struct recv_slot *slot)
{
    queue->batch_in_use = slot->batch;
    slot->batch = queue->batches;
    recv_wr_chain(&queue->spent, &slot->wr);
    return ++queue->spent_count >= RECEIVE_BATCH ? recv_queue_repost(queue) : 0;
}

#endif
