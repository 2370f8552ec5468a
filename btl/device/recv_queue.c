#include "btl/device/recv_queue.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/core/wr_id.h"
#include "btl/device/send_buffer.h"

enum { GROWTH_PER_CONN = 32 };

int recv_queue_repost(struct recv_queue *queue)
{
    struct recv_wr *chain = queue->spent;

    ASSERT(chain);
    queue->spent = NULL;
    queue->spent_count = 0;
    return queue->srq ? post_srq_recvs(queue->srq, chain) : post_recvs(queue->qp, chain);
}

static bool add_buffers(struct recv_queue *queue, unsigned count)
{
    struct adapter *adapter = queue->adapter;
    struct region *region =
        region_allocate(adapter->transport, BUFFER_LEAD + count * LARGE_BUFFER_SIZE,
                        IBV_ACCESS_LOCAL_WRITE, adapter);

    ASSERT(queue->size + count <= adapter->receive_ceiling);
    if (!region)
        return false;
    for (unsigned i = 0; i < count; i++, queue->size++) {
        struct recv_slot *slot = &queue->slots[queue->size];

        slot->data = (char *)region->address + BUFFER_LEAD + i * LARGE_BUFFER_SIZE;
        slot->region = i == 0 ? region : NULL;
        recv_wr_init(&slot->wr, wr_id_make(WR_RECV, queue->key, queue->size),
                     region_sge(region, adapter, slot->data, LARGE_BUFFER_SIZE));
        recv_wr_chain(&queue->spent, &slot->wr);
    }
    return true;
}

/* On a device without the limit event, the SRQ keeps the size that it started with. */
static void arm_limit(struct recv_queue *queue)
{
    struct ibv_srq_attr attributes = {.srq_limit = queue->size / 4};

    if (queue->size < queue->adapter->receive_ceiling)
        ibv_modify_srq(queue->srq, &attributes, IBV_SRQ_LIMIT);
}

static struct ibv_srq *create_srq(const struct adapter *adapter)
{
    struct ibv_srq_init_attr plain = {.attr = {.max_wr = adapter->receive_ceiling, .max_sge = 1}};
    struct ibv_srq_init_attr_ex in_domain = {
        .attr = plain.attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = adapter->pd,
        .xrcd = adapter->xrc_domain.xrcd,
        .cq = adapter->cq,
    };

    return adapter->uses_xrc ? ibv_create_srq_ex(adapter->context, &in_domain)
                             : ibv_create_srq(adapter->pd, &plain);
}

static bool fill(struct recv_queue *queue)
{
    struct adapter *adapter = queue->adapter;

    if (!queue->qp && !(queue->srq = CREATE_RECLAIMING(adapter->transport, create_srq(adapter))))
        return false;
    if (queue->srq && adapter->uses_xrc && (errno = ibv_get_srq_num(queue->srq, &queue->srqn)))
        return false;
    return add_buffers(queue, adapter->receive_depth) && (errno = recv_queue_repost(queue)) == 0;
}

struct recv_queue *recv_queue_open(struct adapter *adapter, struct ibv_qp *qp, uint32_t key)
{
    struct recv_queue *queue =
        malloc(sizeof *queue + adapter->receive_ceiling * sizeof(struct recv_slot));

    ASSERT(!qp == !key);
    if (!queue)
        return NULL;
    *queue = (struct recv_queue){
        .adapter = adapter, .qp = qp, .key = key, .batch = MAX(adapter->receive_depth / 4, 1)};
    if (!fill(queue)) {
        int error = errno;

        recv_queue_close(queue);
        errno = error;
        return NULL;
    }
    if (queue->srq)
        arm_limit(queue);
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

int recv_queue_handle_limit(struct recv_queue *queue)
{
    const struct adapter *adapter = queue->adapter;
    /* Credits bound what each peer has in flight, so few peers gain nothing from many buffers. */
    unsigned useful = adapter->receive_depth + GROWTH_PER_CONN * (MAX(adapter->conn_count, 1) - 1);
    unsigned wanted = MIN(MIN(2 * queue->size, useful), adapter->receive_ceiling);
    bool has_grown = wanted > queue->size && add_buffers(queue, wanted - queue->size);
    int error = has_grown ? recv_queue_repost(queue) : 0;

    arm_limit(queue);
    return error;
}
