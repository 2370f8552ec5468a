#include "btl/device/recv_queue.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/core/wr_id.h"
#include "btl/device/lock_budget.h"
#include "btl/device/send_buffer.h"

int recv_queue_repost(struct recv_queue *queue)
{
    struct recv_wr *chain = queue->spent;

    ASSERT(chain);
    queue->spent = NULL;
    queue->spent_count = 0;
    queue->batches++;
    return queue->srq ? post_srq_recvs(queue->srq, chain) : post_recvs(queue->qp, chain);
}

static bool add_buffers(struct recv_queue *queue, unsigned count)
{
    struct adapter *adapter = queue->adapter;
    struct region *region =
        region_allocate(adapter->transport, BUFFER_LEAD + count * LARGE_BUFFER_SIZE,
                        IBV_ACCESS_LOCAL_WRITE, adapter);

    ASSERT(queue->size + count <= adapter->sizes.receive_capacity);
    if (!region)
        return false;
    for (unsigned i = 0; i < count; i++, queue->size++) {
        struct recv_slot *slot = &queue->slots[queue->size];

        slot->data = (char *)region->address + BUFFER_LEAD + i * LARGE_BUFFER_SIZE;
        slot->batch = queue->batches;
        slot->region = i == 0 ? region : NULL;
        recv_wr_init(&slot->wr, wr_id_make(WR_RECV, queue->key, queue->size),
                     region_sge(region, adapter, slot->data, LARGE_BUFFER_SIZE));
        recv_wr_chain(&queue->spent, &slot->wr);
    }
    return true;
}

static struct ibv_srq *create_srq(const struct adapter *adapter)
{
    return cq_create_srq(&adapter->cq, adapter->sizes.receive_capacity,
                         adapter->uses_xrc ? adapter->xrc_domain.xrcd : NULL);
}

static bool fill(struct recv_queue *queue)
{
    struct adapter *adapter = queue->adapter;

    if (!queue->qp && !(queue->srq = CREATE_RECLAIMING(adapter->transport, create_srq(adapter))))
        return false;
    if (queue->srq && adapter->uses_xrc && (errno = ibv_get_srq_num(queue->srq, &queue->srqn)))
        return false;
    return add_buffers(queue, adapter->sizes.receive_depth) &&
           (errno = recv_queue_repost(queue)) == 0;
}

struct recv_queue *recv_queue_open(struct adapter *adapter, struct ibv_qp *qp, uint32_t key)
{
    unsigned slots = qp ? adapter->sizes.receive_depth : adapter->sizes.receive_capacity;
    struct recv_queue *queue = malloc(sizeof *queue + slots * sizeof(struct recv_slot));

    ASSERT(!qp == !key);
    if (!queue)
        return NULL;
    *queue = (struct recv_queue){.adapter = adapter, .qp = qp, .key = key};
    if (!fill(queue)) {
        int error = errno;

        recv_queue_close(queue);
        errno = error;
        return NULL;
    }
    return queue;
}

void recv_queue_close(struct recv_queue *queue)
{
    if (queue->srq)
        ibv_destroy_srq(queue->srq);
    for (unsigned i = 0; i < queue->size; i++)
        if (queue->slots[i].region)
            region_close(queue->adapter->transport, queue->slots[i].region);
    free(queue);
}

/*
 * bnxt_re does not report the receive that a QP was filling when it was stopped. Such a slot shows
 * by staying behind those posted after it. It could also be in use still, so it is never reposted.
 */
static unsigned count_lost(const struct recv_queue *queue)
{
    unsigned count = 0;

    for (unsigned i = 0; i < queue->size && count < queue->closed_conns; i++)
        count += queue->slots[i].batch < queue->batch_in_use;
    return count;
}

void recv_queue_add_conn(struct recv_queue *queue, bool is_senders_only)
{
    struct adapter *adapter = queue->adapter;
    const struct queue_sizes *sizes = &adapter->sizes;

    queue->senders += is_senders_only;

    unsigned lost = count_lost(queue);
    unsigned needed = MIN(receives_for(queue->senders, sizes->window), sizes->receive_ceiling);
    unsigned wanted = MIN(needed + lost, sizes->receive_capacity);
    if (wanted > queue->size &&
        lock_budget_fit_buffers(adapter, (uint64_t)(wanted - queue->size) * LARGE_BUFFER_SIZE) &&
        add_buffers(queue, wanted - queue->size) && recv_queue_repost(queue) != 0)
        adapter_fail(adapter, "its shared receive queue refused buffers");
    if (queue->size - lost < sizes->receive_depth / 2)
        adapter_fail(adapter, "its shared receive queue has lost its buffers");
}

void recv_queue_remove_conn(struct recv_queue *queue, bool is_senders_only)
{
    ASSERT(queue->senders >= is_senders_only);
    queue->senders -= is_senders_only;
    queue->closed_conns++;
}
