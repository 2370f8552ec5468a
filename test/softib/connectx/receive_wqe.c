/* Receive WQEs. They have no doorbell: the adapter reads the record when a message arrives. */
#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "test/softib/model/receive.h"

enum { MAX_SEGMENTS = MAX_RECEIVE_WQE / sizeof(struct mlx5_wqe_data_seg) };

/* A receive's wr_id is what its CQE must say: its count in a ring, or its slot in an SRQ. */
void receive_wqe_take(struct receive_queue *queue)
{
    struct client_rq *rq = &queue->client;
    const struct client_queue *memory = &rq->queue;
    union {
        struct mlx5_wqe_srq_next_seg link; /* in an SRQ, this takes the first segment's place */
        struct mlx5_wqe_data_seg segments[MAX_SEGMENTS];
    } wqe;
    struct ibv_sge entries[MAX_SEGMENTS];
    struct ibv_recv_wr wr = {.wr_id = rq->linked ? rq->next_slot : rq->taken, .sg_list = entries};
    __be32 record;

    if (!client_read(memory, &record, memory->record, sizeof(record)))
        return;
    rq->announced = be32toh(record);
    if (queue->posted.length || rq->announced == rq->taken ||
        !client_read(memory, &wqe, memory->buffer + wr.wr_id % memory->count * memory->stride,
                     memory->stride))
        return;
    for (size_t i = rq->linked; i < memory->stride / sizeof(wqe.segments[0]); i++) {
        const struct mlx5_wqe_data_seg *segment = &wqe.segments[i];

        if (be32toh(segment->lkey) == MLX5_INVALID_LKEY)
            break;
        entries[wr.num_sge++] = (struct ibv_sge){
            be64toh(segment->addr), be32toh(segment->byte_count), be32toh(segment->lkey)};
    }
    rq->taken++;
    if (rq->linked)
        rq->next_slot = be16toh(wqe.link.next_wqe_index);
    receive_post(queue, "receive WQE", &wr);
}
