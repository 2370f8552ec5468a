/*
 * Posting on a connection, and what its send CQEs set free. The caller has made sure of a free
 * slot. A post that fails only marks the connection, and counts as posted: the repair replays its
 * work.
 */
#ifndef BTL_CONN_CONN_POST_H
#define BTL_CONN_CONN_POST_H

#include "btl/conn/conn.h"
#include "btl/core/wr_id.h"

void conn_post_failed(struct conn *conn);

static ALWAYS_INLINE struct wr_head conn_take_slot(struct conn *conn, struct ibv_sge local,
                                                   unsigned flags)
{
    struct send_queue *queue = conn->queue;

    ASSERT(conn->state != CONN_OFFERED && send_queue_free_slots(queue) > 0);
    ASSERT(!(flags & IBV_SEND_INLINE) || local.length <= queue->max_inline);
    if (send_queue_unsignaled_left(queue) == 0)
        flags |= IBV_SEND_SIGNALED;
    conn->last_posted = ++queue->posted;
    if (flags & IBV_SEND_SIGNALED)
        conn->last_signaled = queue->signaled = queue->posted;
    rail_count_bytes(conn->rail, local.length);
    /* The fast path had counted on this slot. */
    if (queue->fast_conn)
        queue->fast_conn->fast.length_limit = 0;
    return (struct wr_head){
        queue->qp,
        wr_id_make(WR_SEND, conn->key, queue->posted),
        local,
        flags,
        conn->remote_srqn,
        unlikely(queue->is_chaining) ? &conns_of(conn->adapter->transport)->chain : NULL};
}

/* These two are inlined for the general send. `flags` has IBV_SEND_SIGNALED and IBV_SEND_INLINE. */
static ALWAYS_INLINE void conn_post_send(struct conn *conn, struct ibv_sge local, unsigned flags)
{
    struct wr_head head = conn_take_slot(conn, local, flags);

    if (conn->queue->is_broken || post_send(&head) != 0)
        conn_post_failed(conn);
}

static ALWAYS_INLINE void conn_post_rdma(struct conn *conn, enum ibv_wr_opcode opcode,
                                         struct ibv_sge local, struct wr_remote remote,
                                         unsigned flags)
{
    struct wr_head head = conn_take_slot(conn, local, flags);

    conn->reads += opcode == IBV_WR_RDMA_READ && conn->adapter->abilities.is_iwarp;
    if (conn->queue->is_broken || post_rdma(&head, opcode, remote) != 0)
        conn_post_failed(conn);
}

/*
 * The WRs between these two share a doorbell, and are not on their way until the second. So nothing
 * between them may complete a send, call the client, or use conn_post_copy.
 */
static inline void conn_begin_chain(struct conn *conn)
{
    ASSERT(conns_of(conn->adapter->transport)->chain.count == 0);
    conn->queue->is_chaining = true;
}

void conn_end_chain(struct conn *conn);

/* Sends bytes that the caller does not keep. Returns false if there is no room just now. */
bool conn_post_copy(struct conn *conn, const void *bytes, uint32_t length, unsigned flags);
/* A signaled write of no bytes, which needs no rkey and no receive at the peer. */
void conn_post_empty_write(struct conn *conn);
/* A read of one byte, whose CQE shows that the writes before it are in the peer's memory. */
void conn_post_flush_read(struct conn *conn, struct wr_remote byte);
/* A WR that the peer's adapter answers alone. The caller has checked conn_can_flush. */
void conn_post_probe(struct conn *conn);
/* After a signaled WR: gives the position whose completion shows that the peer has that WR. */
uint32_t conn_flush_writes(struct conn *conn);

/* For a CQE without an error. */
void conn_complete_send(struct conn *conn, const struct ibv_wc *wc);

/* A ring without slots means none. */
void conn_set_remote_ring(struct conn *conn, struct remote_ring ring);

/* How many WRs may be posted now: none on a connection that has failed. */
static inline uint32_t conn_free_slots(const struct conn *conn)
{
    return conn->has_failed ? 0 : send_queue_free_slots(conn->queue);
}

/*
 * Whether there is room for a WR and for conn_flush_writes. Soft-iWARP answers no read while one of
 * its own waits for its turn, so two ends with too many reads would wait for ever.
 */
static inline bool conn_can_flush(const struct conn *conn)
{
    return conn->adapter->abilities.is_iwarp
               ? conn_free_slots(conn) > 1 && conn->reads < conn->max_reads
               : conn_free_slots(conn) > 0;
}

static inline bool conn_has_completed(const struct conn *conn, uint32_t position)
{
    return send_queue_has_completed(conn->queue, position);
}

/* A message ends where its ring slot does, so the reader knows where to find the trailer. */
static ALWAYS_INLINE uint64_t conn_ring_address(const struct conn *conn, uint32_t sequence,
                                                uint32_t length)
{
    return conn->ring.first_slot_end + (sequence & conn->ring.mask) * conn->ring.slot_size - length;
}

/*
 * Just after a post: lets the fast path post until the next other post on the send queue. Returns
 * how many WRs it may.
 */
static inline uint32_t conn_open_fast_path(struct conn *conn)
{
    if (conn->has_failed || conn->fast.open_limit == 0)
        return 0;
    ASSERT(conn->last_posted == conn->queue->posted);
    conn->fast.length_limit = conn->fast.open_limit;
    conn->queue->fast_conn = conn;
    return MIN(conn_free_slots(conn), send_queue_unsignaled_left(conn->queue));
}

static inline bool conn_fast_path_is_open(const struct conn *conn)
{
    return conn->fast.length_limit > 0;
}

/* The fast path, in two steps, between which the caller may finish writing the data. */
static ALWAYS_INLINE void conn_aim_fast(struct conn *conn, const void *data, uint32_t length,
                                        uint32_t sequence)
{
    ASSERT(conn_is_usable(conn) && conn->queue->fast_conn == conn);
    ASSERT(conn_free_slots(conn) > 0 && send_queue_unsignaled_left(conn->queue) > 0);
    prebuilt_wr_aim(&conn->fast.wr, data, length, conn_ring_address(conn, sequence, length));
    conn->queue->posted = ++conn->last_posted;
    rail_count_bytes(conn->rail, length);
    ++*conn->fast.counter;
}

static ALWAYS_INLINE void conn_post_fast(struct conn *conn)
{
    if (unlikely(post_prebuilt(conn->queue->qp, &conn->fast.wr) != 0))
        conn_post_failed(conn);
}

#endif
