/* Posted receive buffers: an adapter's SRQ or, where it has none, a connection's own queue. */
#ifndef BTL_DEVICE_RECV_QUEUE_H
#define BTL_DEVICE_RECV_QUEUE_H

#include "btl/device/adapter.h"
#include "btl/device/post.h"

struct recv_slot {
    struct recv_wr wr;
    char *data;
    struct region *region; /* set in the first slot of each allocation */
};

struct recv_queue {
    struct recv_wr *spent; /* wait to be posted again */
    unsigned spent_count, batch, size;
    struct adapter *adapter;
    struct ibv_srq *srq;
    uint32_t srqn;     /* by which XRC senders name the SRQ */
    struct ibv_qp *qp; /* of a connection's own queue */
    uint32_t key;      /* of that connection, for the WR ids; 0 for an SRQ */
    struct recv_slot slots[];
};

/* An SRQ if `qp` is NULL and `key` is 0. Returns NULL with errno set. */
struct recv_queue *recv_queue_open(struct adapter *adapter, struct ibv_qp *qp, uint32_t key);
/* No QP uses the queue any more. */
void recv_queue_close(struct recv_queue *queue);

/* These three return 0, or the errno of a post, after which the queue is beyond use. */

/* The SRQ has run low: it grows if that helps. */
int recv_queue_handle_limit(struct recv_queue *queue);
int recv_queue_repost(struct recv_queue *queue);

/* Reposts in batches, which saves doorbells. */
static inline int recv_queue_recycle(struct recv_queue *queue, struct recv_slot *slot)
{
    recv_wr_chain(&queue->spent, &slot->wr);
    return ++queue->spent_count >= queue->batch ? recv_queue_repost(queue) : 0;
}

#endif
