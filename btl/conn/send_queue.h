/* The sending half of a reliable QP. An RC connection has its own; XRC connections share one. */
#ifndef BTL_CONN_SEND_QUEUE_H
#define BTL_CONN_SEND_QUEUE_H

#include "btl/core/sequence.h"
#include "btl/device/qp_owner.h"
#include "btl/wire/wire.h"

/* A QP's alternate path. Only connect/apm.c writes it. */
struct apm_state {
    bool is_loaded, is_armed, is_proposed;
    uint8_t arming_packets;
    struct conn *leader; /* of a shared QP: agrees on alternate paths for all; NULL until needed */
    uint64_t migrated_at;
    struct path path;
};

struct send_queue {
    struct ibv_qp *qp;
    /* Counts of WRs, which wrap. A slot is free once a CQE at or after its position is polled. */
    uint32_t posted, signaled, completed;
    uint32_t depth, max_inline, psn;
    /* A post has failed. No later WR is posted, or its CQE would pass for that of the lost one. */
    bool is_broken;
    bool is_chaining; /* between conn_begin_chain and conn_end_chain */
    struct qp_owner owner;
    struct conn *fast_conn; /* the only one whose fast path may be open; or NULL */
    LIST_HEAD(, conn) conns;
    struct apm_state apm;
};

static inline uint32_t send_queue_free_slots(const struct send_queue *queue)
{
    return queue->depth - (queue->posted - queue->completed);
}

/* Whether something may be waiting for slots: a put can need two. */
static inline bool send_queue_is_crowded(const struct send_queue *queue)
{
    return send_queue_free_slots(queue) <= 1;
}

/* How many more WRs may go unsignaled. The limit means that a full queue has a CQE coming. */
static inline uint32_t send_queue_unsignaled_left(const struct send_queue *queue)
{
    return (queue->depth - 1) / 2 - (queue->posted - queue->signaled);
}

/* A WR's position is what `posted` was just after its post. */
static inline bool send_queue_has_completed(const struct send_queue *queue, uint32_t position)
{
    return !sequence_is_after(position, queue->completed);
}

/* For a position that may be so old that the counts have wrapped since. */
static inline bool send_queue_is_outstanding(const struct send_queue *queue, uint32_t position)
{
    return sequence_is_within(position, queue->completed, queue->posted);
}

#endif
