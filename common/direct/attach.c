/* Taking queues over from libmlx5, and ending or resetting them. */
#include "common/direct/direct.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BUCKETS = 16 };

static bool refuse(int error)
{
    errno = error;
    return false;
}

bool direct_cq_attach(struct ibv_cq *verbs, bool has_thread_domain)
{
    struct mlx5dv_cq found = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {verbs, &found}}, MLX5DV_OBJ_CQ);

    if (error)
        return refuse(error);

    struct direct_cq *cq = malloc(sizeof *cq);
    struct direct_qp **buckets = calloc(FIRST_BUCKETS, sizeof(struct direct_qp *));
    if (!cq || !buckets) {
        free(cq);
        free(buckets);
        return refuse(ENOMEM);
    }

    char *first = (char *)found.buf + found.cqe_size - sizeof(struct mlx5_cqe64);
    *cq = (struct direct_cq){.next = (struct mlx5_cqe64 *)first,
                             .has_thread_domain = has_thread_domain,
                             .stride = found.cqe_size,
                             .first = first,
                             .end = first + (size_t)found.cqe_cnt * found.cqe_size,
                             .records = found.dbrec,
                             .buckets = buckets,
                             .bucket_count = FIRST_BUCKETS};
    /* As if left from an earlier lap, so that the owner bit alone tells a new CQE. */
    for (char *cqe = cq->first; cqe != cq->end; cqe += cq->stride)
        ((struct mlx5_cqe64 *)cqe)->op_own |= MLX5_CQE_OWNER_MASK;
    verbs->cq_context = cq;
    return true;
}

void direct_cq_free(struct direct_cq *cq)
{
    /* These are QPs that the device refused to destroy. */
    for (uint32_t i = 0; i < cq->bucket_count; i++) {
        for (struct direct_qp *qp; (qp = cq->buckets[i]);) {
            cq->buckets[i] = qp->next;
            free(qp);
        }
    }
    free(cq->srq.ids);
    free(cq->buckets);
    free(cq);
}

bool direct_srq_attach(struct ibv_srq *srq, struct direct_cq *cq)
{
    struct mlx5dv_srq found = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {srq, &found}}, MLX5DV_OBJ_SRQ);

    if (error || found.stride != sizeof(struct direct_srq_wqe))
        return refuse(error ? error : EOPNOTSUPP);

    /* A new SRQ's list has all its WQEs in order. */
    uint64_t *ids = reallocarray(cq->srq.ids, found.tail + 1, sizeof *ids);
    if (!ids)
        return false;
    cq->srq = (struct direct_srq){found.buf, ids, found.dbrec, found.head, found.tail, 0};
    srq->srq_context = &cq->srq;
    return true;
}

static void add_to_bucket(struct direct_qp **buckets, uint32_t count, struct direct_qp *qp)
{
    struct direct_qp **bucket = &buckets[qp->number & (count - 1)];

    qp->next = *bucket;
    *bucket = qp;
}

/* Without the memory, lookups only take longer. */
static void double_buckets(struct direct_cq *cq)
{
    uint32_t count = 2 * cq->bucket_count;
    struct direct_qp **buckets = calloc(count, sizeof(struct direct_qp *));

    if (!buckets)
        return;
    for (uint32_t i = 0; i < cq->bucket_count; i++) {
        for (struct direct_qp *qp; (qp = cq->buckets[i]);) {
            cq->buckets[i] = qp->next;
            add_to_bucket(buckets, count, qp);
        }
    }
    free(cq->buckets);
    cq->buckets = buckets;
    cq->bucket_count = count;
}

/* libmlx5 reads this variable as it posts, so mlx5dv does not show it. */
static bool blueflame_is_forbidden(void)
{
    const char *value = getenv("MLX5_SHUT_UP_BF");

    return value && strcmp(value, "0") != 0;
}

bool direct_qp_attach(struct ibv_qp *verbs)
{
    struct direct_cq *cq = direct_cq_of(verbs->send_cq);
    struct mlx5dv_qp found = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {verbs, &found}}, MLX5DV_OBJ_QP);

    if (error)
        return refuse(error);
    /* libmlx5 may share the register with other QPs, which only a plain doorbell can bear. */
    if (!cq->has_thread_domain && found.bf.size > 0)
        return refuse(EOPNOTSUPP);
    if (!cq->doorbell.base)
        cq->doorbell =
            (struct doorbell){(uintptr_t)found.bf.reg,
                              (uintptr_t)found.bf.reg ^ ((uintptr_t)found.bf.reg + found.bf.size),
                              blueflame_is_forbidden() ? 0 : found.bf.size, found.bf.reg};
    if (found.bf.reg != cq->doorbell.base || found.sq.stride != MLX5_SEND_WQE_BB ||
        (found.rq.wqe_cnt > 0 && found.rq.stride != sizeof(struct mlx5_wqe_data_seg)))
        return refuse(EOPNOTSUPP);

    struct direct_qp *qp =
        malloc(sizeof *qp + (found.sq.wqe_cnt + found.rq.wqe_cnt) * sizeof *qp->ids);
    if (!qp)
        return false;
    *qp = (struct direct_qp){.wqes = found.sq.buf,
                             .size = found.sq.wqe_cnt * MLX5_SEND_WQE_BB,
                             .records = found.dbrec,
                             .cq = cq,
                             .number = verbs->qp_num,
                             .type = verbs->qp_type,
                             .receives = found.rq.buf,
                             .receive_count = found.rq.wqe_cnt,
                             .receive_ids = qp->ids + found.sq.wqe_cnt};
    if (++cq->qp_count > cq->bucket_count)
        double_buckets(cq);
    add_to_bucket(cq->buckets, cq->bucket_count, qp);
    return true;
}

/*
 * libmlx5 leaves a CQ alone once mlx5dv has shown it. The QP's CQEs are voided in place, since the
 * caller may be in the middle of a message that lies in the CQE before them.
 */
static void void_cqes(const struct direct_qp *qp)
{
    struct direct_cq *cq = qp->cq;
    uint8_t owner = cq->owner;

    for (struct mlx5_cqe64 *cqe = cq->next; cqe_is_written(cqe, owner);
         cqe_step(cq, &cqe, &owner)) {
        barrier_after_owner_bit();

        unsigned kind = cqe_kind(cqe);
        if (kind == MLX5_CQE_INVALID || cqe_qp_number(cqe) != qp->number)
            continue;
        if (kind != MLX5_CQE_REQ && kind != MLX5_CQE_REQ_ERR && !qp->has_posted_receives)
            direct_free_srq_wqe(&cq->srq, cqe);
        cqe->op_own = MLX5_CQE_INVALID << 4 | owner;
    }
}

void direct_qp_reset(struct direct_qp *qp)
{
    void_cqes(qp);
    qp->cq->rq_hints[qp->number % DIRECT_RQ_HINTS] -= qp->has_posted_receives;
    qp->has_posted_receives = false;
    qp->posted = qp->receives_posted = 0;
}

void direct_qp_free(struct direct_qp *qp)
{
    struct direct_cq *cq = qp->cq;
    struct direct_qp **link = &cq->buckets[qp->number & (cq->bucket_count - 1)];

    direct_qp_reset(qp);
    while (*link != qp)
        link = &(*link)->next;
    *link = qp->next;
    cq->qp_count--;
    free(qp);
}
