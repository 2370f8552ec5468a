#include "btl/conn/conn_post.h"

#include <string.h>

#include "btl/peer/schedule.h"

void conn_post_failed(struct conn *conn)
{
    conn->queue->is_broken = true;
    conn_fail(conn, "the send queue refused a request");
}

void conn_end_chain(struct conn *conn)
{
    conn->queue->is_chaining = false;
    if (chain_post(&conns_of(conn->adapter->transport)->chain, conn->queue->qp) != 0)
        conn_post_failed(conn);
}

bool conn_post_copy(struct conn *conn, const void *bytes, uint32_t length, unsigned flags)
{
    struct transport *transport = conn->adapter->transport;

    ASSERT(length <= SMALL_BUFFER_SIZE && !conn->queue->is_chaining);
    if (!conn_is_usable(conn) || conn_free_slots(conn) == 0)
        return false;
    if (length <= conn->queue->max_inline) {
        conn_post_send(conn, (struct ibv_sge){(uintptr_t)bytes, length, 0},
                       flags | IBV_SEND_INLINE);
        return true;
    }

    struct send_buffer *copy = buffer_get(transport, &devices_of(transport)->small_buffers);
    if (!copy)
        return false;
    memcpy(copy->data, bytes, length);
    conn_post_send(conn, region_sge(copy->region, conn->adapter, copy->data, length),
                   IBV_SEND_SIGNALED);
    copy->position = conn->last_posted;
    copy->next = conn->copies;
    conn->copies = copy;
    return true;
}

void conn_post_empty_write(struct conn *conn)
{
    conn_post_rdma(conn, IBV_WR_RDMA_WRITE, (struct ibv_sge){0}, (struct wr_remote){0},
                   IBV_SEND_SIGNALED);
}

void conn_post_flush_read(struct conn *conn, struct wr_remote byte)
{
    const struct region *own = conn->adapter->flush_mr;

    conn_post_rdma(conn, IBV_WR_RDMA_READ,
                   region_sge(own, conn->adapter, (char *)own->address + 1, 1), byte,
                   IBV_SEND_SIGNALED);
}

/*
 * On iWARP, a send's or write's CQE means only that the WR has left; a read's follows the peer's
 * answer. The read is of one byte: a busy Soft-iWARP answers an empty one with another WR's buffer.
 */
static void read_peer_flush_mr(struct conn *conn)
{
    conn_post_flush_read(conn,
                         (struct wr_remote){conn->peer_flush_mr.address, conn->peer_flush_mr.key});
}

uint32_t conn_flush_writes(struct conn *conn)
{
    ASSERT(conn->last_signaled == conn->last_posted);
    if (conn->adapter->abilities.is_iwarp)
        read_peer_flush_mr(conn);
    return conn->last_posted;
}

void conn_post_probe(struct conn *conn)
{
    if (conn->adapter->abilities.is_iwarp)
        read_peer_flush_mr(conn);
    else
        conn_post_empty_write(conn);
}

/* Soft-iWARP completes a WR as it leaves, ahead of earlier reads that await their answers. */
static uint32_t completed_in_order(struct conn *conn, uint32_t position, bool is_read)
{
    if (sequence_is_after(position, conn->newest_completion))
        conn->newest_completion = position;
    conn->reads -= is_read;
    if (conn->reads == 0)
        return conn->newest_completion;
    return is_read ? position : conn->queue->completed;
}

/* Any peer on a full queue may be waiting for the slots that one peer's CQE sets free. */
static void wake_all(const struct send_queue *queue)
{
    struct conn *conn;

    LIST_FOREACH (conn, &queue->conns, queue_entry)
        endpoint_schedule(conn->endpoint);
}

void conn_complete_send(struct conn *conn, const struct ibv_wc *wc)
{
    struct send_queue *queue = conn->queue;
    struct send_buffer **copy = &conn->copies;
    uint32_t position =
        queue->completed + ((wr_id_index(wc->wr_id) - queue->completed) & WR_INDEX_MASK);

    if (send_queue_is_crowded(queue))
        wake_all(queue);
    if (conn->adapter->abilities.is_iwarp)
        position = completed_in_order(conn, position, wc->opcode == IBV_WC_RDMA_READ);
    ASSERT(!sequence_is_after(position, queue->posted));
    queue->completed = position;
    while (*copy && !conn_has_completed(conn, (*copy)->position))
        copy = &(*copy)->next;
    buffers_put(copy);
}

void conn_set_remote_ring(struct conn *conn, struct remote_ring ring)
{
    struct transport *transport = conn->adapter->transport;
    struct fast_path *fast = &conn->fast;
    uint32_t room = MIN(conn->queue->max_inline, (uint32_t)SMALL_BUFFER_SIZE);

    conn->ring = ring;
    if (ring.slot_size)
        room = MIN(room, ring.slot_size);
    fast->length_limit = 0;
    fast->open_limit =
        room < wire_length(1) ? 0 : ((room - sizeof(struct trailer)) & ~(WIRE_ALIGNMENT - 1)) + 1;
    fast->buffers = &devices_of(transport)->small_buffers;
    fast->counter =
        ring.slot_size ? &transport->fast_ring_sends : &transport->counters[COUNTER_INLINE];
    prebuilt_wr_init(&fast->wr,
                     &(struct wr_head){conn->queue->qp, wr_id_make(WR_SEND, conn->key, 0),
                                       .remote_srqn = conn->remote_srqn},
                     ring.slot_size ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, ring.rkey);
}
