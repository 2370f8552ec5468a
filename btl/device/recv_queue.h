/* Posted receive buffers: an adapter's shared queue or, where it has none, a channel's own. */
#ifndef BTL_DEVICE_RECV_QUEUE_H
#define BTL_DEVICE_RECV_QUEUE_H

#include "btl/core/context.h"

struct channel;

struct receive {
    struct ibv_recv_wr request;
    struct ibv_sge range;
    char *data;
    struct region *region; /* set in the first receive of each allocation */
};

struct receive_queue {
    struct ibv_recv_wr *spent;
    unsigned spent_count, batch, size;
    struct adapter *adapter;
    struct ibv_srq *srq;
    uint32_t number; /* by which XRC senders name it */
    struct channel *channel;
    struct receive receives[];
};

/* Shared if `channel` is NULL. Returns NULL with errno set. */
struct receive_queue *receive_queue_open(struct adapter *adapter, struct channel *channel);
/* No queue pair uses it any more. */
void receive_queue_close(struct receive_queue *queue);
void receive_queue_handle_limit(struct receive_queue *queue);
void receive_queue_repost(struct receive_queue *queue);

/* Reposts in batches, which saves doorbells. */
static inline void receive_queue_recycle(struct receive_queue *queue, struct receive *receive)
{
    receive->request.next = queue->spent;
    queue->spent = &receive->request;
    if (++queue->spent_count >= queue->batch)
        receive_queue_repost(queue);
}

#endif
