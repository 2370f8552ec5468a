/* The direct path's view of the adapter's queues, and the steps that are inlined into progress. */
#ifndef COMMON_DIRECT_QUEUES_H
#define COMMON_DIRECT_QUEUES_H

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "common/direct/barriers.h"
#include "common/util.h"

enum {
    DIRECT_NUMBER_MASK = 0xffffff, /* of a QP's number, and of a CQ's consumer index */
    DIRECT_CONSUMER_RECORD = 0,
    DIRECT_RQ_HINTS = 256,
};

/* A register for doorbells and BlueFlame, whose two buffers are written in turn. */
struct doorbell {
    uintptr_t next, toggle; /* XOR with `toggle` leads from one buffer to the other */
    uint32_t longest_copy;  /* in bytes; 0 without BlueFlame */
    char *base;
};

struct direct_qp {
    char *wqes;
    uint32_t size;   /* of the send queue in bytes, a power of two */
    uint16_t posted; /* in blocks of 64 bytes */
    __be32 *records;
    struct direct_cq *cq;
    uint32_t number;
    enum ibv_qp_type type;
    struct direct_qp *next; /* in its bucket */

    /* The QP's own receive queue, if it has one. */
    struct mlx5_wqe_data_seg *receives;
    uint32_t receive_count, receives_posted;
    uint64_t *receive_ids;
    bool has_posted_receives;

    uint64_t ids[]; /* by a WQE's first block */
};

struct direct_srq_wqe {
    struct mlx5_wqe_srq_next_seg link;
    struct mlx5_wqe_data_seg data;
};

/* The free WQEs are a list from `head` to `tail`. The last is never posted, so its link is ours. */
struct direct_srq {
    struct direct_srq_wqe *wqes;
    uint64_t *ids;
    __be32 *record;
    uint32_t head, tail, posted;
};

struct direct_cq {
    struct mlx5_cqe64 *next; /* of a CQE of 128 bytes, the second half */
    uint8_t owner;           /* what its owner bit is once the adapter has written it */
    bool has_thread_domain;
    uint32_t consumed, stride;
    char *first, *end;
    __be32 *records;
    struct direct_srq srq;
    struct doorbell doorbell;
    struct direct_qp **buckets; /* by QP number */
    uint32_t bucket_count, qp_count;
    /* How many QPs with receives of their own have each last byte in their number. */
    uint32_t rq_hints[DIRECT_RQ_HINTS];
};

/* These three return NULL for a queue of plain verbs. */
static ALWAYS_INLINE struct direct_cq *direct_cq_of(const struct ibv_cq *cq)
{
    return cq->cq_context;
}

static ALWAYS_INLINE struct direct_srq *direct_srq_of(const struct ibv_srq *srq)
{
    return srq->srq_context;
}

static ALWAYS_INLINE struct direct_qp *direct_find_qp(const struct direct_cq *cq, uint32_t number)
{
    struct direct_qp *qp = cq->buckets[number & (cq->bucket_count - 1)];

    while (qp && qp->number != number)
        qp = qp->next;
    return qp;
}

static ALWAYS_INLINE struct direct_qp *direct_qp_of(const struct ibv_qp *qp)
{
    const struct direct_cq *cq = qp->send_cq ? direct_cq_of(qp->send_cq) : NULL;

    return cq ? direct_find_qp(cq, qp->qp_num) : NULL;
}

static ALWAYS_INLINE bool cqe_is_written(const struct mlx5_cqe64 *cqe, uint8_t owner)
{
    return !((__atomic_load_n(&cqe->op_own, __ATOMIC_RELAXED) ^ owner) & MLX5_CQE_OWNER_MASK);
}

static ALWAYS_INLINE unsigned cqe_kind(const struct mlx5_cqe64 *cqe)
{
    return cqe->op_own >> 4;
}

static ALWAYS_INLINE uint32_t cqe_qp_number(const struct mlx5_cqe64 *cqe)
{
    return be32toh(cqe->sop_drop_qpn) & DIRECT_NUMBER_MASK;
}

/* A short message lies at the start of the 64 bytes, or in the 64 before them. NULL: in neither. */
static ALWAYS_INLINE char *cqe_message(struct mlx5_cqe64 *cqe)
{
    if (cqe->op_own & MLX5_INLINE_SCATTER_32)
        return (char *)cqe;
    return cqe->op_own & MLX5_INLINE_SCATTER_64 ? (char *)(cqe - 1) : NULL;
}

static ALWAYS_INLINE void cqe_step(const struct direct_cq *cq, struct mlx5_cqe64 **cqe,
                                   uint8_t *owner)
{
    char *next = (char *)*cqe + cq->stride;

    if (unlikely(next == cq->end)) {
        next = cq->first;
        *owner ^= MLX5_CQE_OWNER_MASK;
    }
    *cqe = (struct mlx5_cqe64 *)next;
}

static ALWAYS_INLINE struct mlx5_cqe64 *direct_consume(struct direct_cq *cq)
{
    struct mlx5_cqe64 *cqe = cq->next;

    cqe_step(cq, &cq->next, &cq->owner);
    cq->consumed++;
    return cqe;
}

/* Lets the adapter use the consumed CQEs again. */
static ALWAYS_INLINE void direct_release(struct direct_cq *cq)
{
    barrier_before_record();
    cq->records[DIRECT_CONSUMER_RECORD] = htobe32(cq->consumed & DIRECT_NUMBER_MASK);
}

/* Returns the index of the CQE's WQE, which is free from now on. */
static ALWAYS_INLINE uint32_t direct_free_srq_wqe(struct direct_srq *srq,
                                                  const struct mlx5_cqe64 *cqe)
{
    srq->wqes[srq->tail].link.next_wqe_index = cqe->wqe_counter;
    return srq->tail = be16toh(cqe->wqe_counter);
}

static ALWAYS_INLINE enum cq_front direct_front(const struct direct_cq *cq)
{
    const struct mlx5_cqe64 *cqe = cq->next;

    /* A long CQE's message lies in the line before, which is thus fetched at the same time. */
    __builtin_prefetch((const void *)((uintptr_t)cqe - sizeof *cqe));
    if (!cqe_is_written(cqe, cq->owner))
        return CQ_IS_EMPTY;
    barrier_after_owner_bit();
    return cqe_kind(cqe) == MLX5_CQE_RESP_SEND &&
                   cq->rq_hints[cqe_qp_number(cqe) % DIRECT_RQ_HINTS] == 0
               ? CQ_HAS_ARRIVAL
               : CQ_NEEDS_POLL;
}

/* After CQ_HAS_ARRIVAL. Data in the CQE lasts until direct_release. */
static ALWAYS_INLINE struct arrival direct_take_arrival(struct direct_cq *cq)
{
    struct mlx5_cqe64 *cqe = direct_consume(cq);

    return (struct arrival){cq->srq.ids[direct_free_srq_wqe(&cq->srq, cqe)], cqe_message(cqe),
                            be32toh(cqe->byte_cnt)};
}

#endif
