#include "btl/device/recv_queue.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/connect/handshake.h"

enum { GROWTH = 32 };

static int post(struct recv_queue *queue)
{
    struct ibv_recv_wr *requests = queue->spent, *bad;

    queue->spent = NULL;
    queue->spent_count = 0;
    return queue->srq ? ibv_post_srq_recv(queue->srq, requests, &bad)
                      : ibv_post_recv(queue->conn->recv_qp, requests, &bad);
}

void recv_queue_repost(struct recv_queue *queue)
{
    int error = post(queue);

    if (error && queue->srq)
        adapter_fail(queue->adapter, "its shared receive queue refused buffers");
    else if (error)
        conn_fail(queue->conn, "the receive queue refused buffers");
}

static bool add_buffers(struct recv_queue *queue, unsigned count)
{
    struct adapter *adapter = queue->adapter;
    struct region *region =
        region_allocate(adapter->transport, BUFFER_LEAD + count * LARGE_BUFFER_SIZE,
                        IBV_ACCESS_LOCAL_WRITE, adapter);
    uint32_t key = queue->conn ? queue->conn->key : 0;

    if (!region)
        return false;
    for (unsigned i = 0; i < count; i++) {
        struct recv_slot *receive = &queue->receives[queue->size];
        char *data = (char *)region->address + BUFFER_LEAD + i * LARGE_BUFFER_SIZE;

        *receive = (struct recv_slot){
            .request = {wr_id_make(WR_RECV, key, queue->size), queue->spent, &receive->range, 1},
            .range = {(uintptr_t)data, LARGE_BUFFER_SIZE, region->mrs[adapter->index]->lkey},
            .data = data,
            .region = i == 0 ? region : NULL,
        };
        queue->spent = &receive->request;
        queue->size++;
    }
    return true;
}

/* A device without the limit event keeps the size that it started with. */
static void arm_limit(struct recv_queue *queue)
{
    struct ibv_srq_attr attributes = {.srq_limit = queue->size / 4};

    if (queue->size < queue->adapter->receive_ceiling)
        ibv_modify_srq(queue->srq, &attributes, IBV_SRQ_LIMIT);
}

static struct ibv_srq *create_shared(const struct adapter *adapter)
{
    struct ibv_srq_init_attr plain = {.attr = {.max_wr = adapter->receive_ceiling, .max_sge = 1}};
    struct ibv_srq_init_attr_ex in_domain = {
        .attr = plain.attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = adapter->pd,
        .xrcd = adapter->xrc_domain,
        .cq = adapter->cq,
    };

    return adapter->uses_xrc ? ibv_create_srq_ex(adapter->context, &in_domain)
                             : ibv_create_srq(adapter->pd, &plain);
}

static bool fill(struct recv_queue *queue)
{
    struct adapter *adapter = queue->adapter;

    while (!queue->conn && !(queue->srq = create_shared(adapter)))
        if (!transport_reclaim(adapter->transport))
            return false;
    if (queue->srq && adapter->uses_xrc && (errno = ibv_get_srq_num(queue->srq, &queue->number)))
        return false;
    return add_buffers(queue, adapter->receive_depth) && (errno = post(queue)) == 0;
}

struct recv_queue *recv_queue_open(struct adapter *adapter, struct conn *conn)
{
    struct recv_queue *queue =
        malloc(sizeof *queue + adapter->receive_ceiling * sizeof(struct recv_slot));

    if (!queue)
        return NULL;
    *queue = (struct recv_queue){
        .adapter = adapter, .conn = conn, .batch = MAX(adapter->receive_depth / 4, 1)};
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
        if (queue->receives[i].region)
            region_close(queue->adapter->transport, queue->receives[i].region);
    free(queue);
}

void recv_queue_handle_limit(struct recv_queue *queue)
{
    const struct adapter *adapter = queue->adapter;
    /* Credits bound what each peer has in flight, so few peers gain nothing from many buffers. */
    unsigned useful = adapter->receive_depth + GROWTH * (MAX(adapter->conn_count, 1) - 1);
    unsigned wanted = MIN(MIN(2 * queue->size, useful), adapter->receive_ceiling);

    if (wanted > queue->size && add_buffers(queue, wanted - queue->size))
        recv_queue_repost(queue);
    arm_limit(queue);
}
