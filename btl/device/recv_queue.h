/* Posted receive buffers: an adapter's shared queue or, where it has none, a channel's own. */
#ifndef BTL_DEVICE_RECV_QUEUE_H
#define BTL_DEVICE_RECV_QUEUE_H

#include "btl/core/context.h"

struct conn;

struct recv_slot {
    struct ibv_recv_wr request;
    struct ibv_sge range;
    char *data;
    struct region *region; /* set in the first receive of each allocation */
};

struct recv_queue {
    struct ibv_recv_wr *spent;
    unsigned spent_count, batch, size;
    struct adapter *adapter;
    struct ibv_srq *srq;
    uint32_t number; /* by which XRC senders name it */
    struct conn *conn;
    struct recv_slot receives[];
};

/* Shared if `channel` is NULL. Returns NULL with errno set. */
struct recv_queue *recv_queue_open(struct adapter *adapter, struct conn *conn);
/* No queue pair uses it any more. */
void recv_queue_close(struct recv_queue *queue);
void recv_queue_handle_limit(struct recv_queue *queue);
void recv_queue_repost(struct recv_queue *queue);

/* Reposts in batches, which saves doorbells. */
static inline void recv_queue_recycle(struct recv_queue *queue, struct recv_slot *receive)
{
    receive->request.next = queue->spent;
    queue->spent = &receive->request;
    if (++queue->spent_count >= queue->batch)
        recv_queue_repost(queue);
}

#endif
