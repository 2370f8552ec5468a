#include "common/verbs/cq.h"

#include <errno.h>
#ifdef WITH_MLX5
#include <infiniband/mlx5dv.h>
#endif

#include "common/util.h"

enum cq_kind cq_best_kind(bool is_mlx5 UNUSED)
{
#if defined(WITH_DIRECT)
    return is_mlx5 ? CQ_DIRECT : CQ_PLAIN;
#elif defined(WITH_MLX5)
    return is_mlx5 ? CQ_LOCKLESS : CQ_PLAIN;
#else
    return CQ_PLAIN;
#endif
}

static struct ibv_cq_ex *create_mlx5_cq(const struct cq *cq UNUSED, unsigned entries UNUSED)
{
#ifdef WITH_MLX5
    struct ibv_cq_init_attr_ex wanted = {.cqe = entries,
                                         .wc_flags =
                                             IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM,
                                         .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                         .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
    struct mlx5dv_cq_init_attr own = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                      .cqe_size = cq->cqe_size};

    return mlx5dv_create_cq(cq->pd->context, &wanted, &own);
#else
    errno = EOPNOTSUPP;
    return NULL;
#endif
}

/*
 * The thread domain has a doorbell register of its own, which no other QP writes to. Before
 * rdma-core 60, a host without write-combining has no thread domains, and then does without.
 */
static bool open_domain(struct cq *cq, struct ibv_pd *pd)
{
    cq->td = ibv_alloc_td(pd->context, &(struct ibv_td_init_attr){0});
    if (cq->td)
        cq->pd = ibv_alloc_parent_domain(pd->context,
                                         &(struct ibv_parent_domain_init_attr){pd, .td = cq->td});
    else if (errno == EOPNOTSUPP)
        cq->pd = pd;
    return cq->pd;
}

static bool open_for_mlx5(struct cq *cq, struct ibv_pd *pd, unsigned entries, bool is_direct)
{
    if (!open_domain(cq, pd))
        return false;

    struct ibv_cq_ex *extended = create_mlx5_cq(cq, entries);
    if (!extended)
        return false;
    cq->verbs = ibv_cq_ex_to_cq(extended);
    if (is_direct && !direct_cq_attach(cq->verbs, cq->td))
        return false;
    cq->direct = direct_cq_of(cq->verbs);
    cq->extended = is_direct ? NULL : extended;
    return true;
}

bool cq_open(struct cq *cq, struct ibv_pd *pd, unsigned entries, enum cq_kind kind,
             unsigned cqe_size)
{
    if (kind == CQ_PLAIN) {
        *cq = (struct cq){.verbs = ibv_create_cq(pd->context, (int)entries, NULL, NULL, 0),
                          .pd = pd,
                          .cqe_size = SHORT_CQE};
        return cq->verbs;
    }
    *cq = (struct cq){.cqe_size = kind == CQ_DIRECT ? cqe_size : SHORT_CQE};
    if (open_for_mlx5(cq, pd, entries, kind == CQ_DIRECT))
        return true;

    int error = errno;
    cq_close(cq);
    errno = error;
    return false;
}

void cq_close(struct cq *cq)
{
    if (cq->verbs)
        ibv_destroy_cq(cq->verbs);
    if (cq->direct)
        direct_cq_free(cq->direct);
    if (cq->td && cq->pd)
        ibv_dealloc_pd(cq->pd);
    if (cq->td)
        ibv_dealloc_td(cq->td);
    *cq = (struct cq){0};
}

struct ibv_srq *cq_create_srq(const struct cq *cq, unsigned capacity, struct ibv_xrcd *xrcd)
{
    struct ibv_srq_init_attr plain = {.attr = {.max_wr = capacity, .max_sge = 1}};
    struct ibv_srq_init_attr_ex in_domain = {
        .attr = plain.attr,
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = cq->pd,
        .xrcd = xrcd,
        .cq = cq->verbs,
    };
    struct ibv_srq *srq =
        xrcd ? ibv_create_srq_ex(cq->pd->context, &in_domain) : ibv_create_srq(cq->pd, &plain);

    if (!srq || !cq->direct || direct_srq_attach(srq, cq->direct))
        return srq;

    int error = errno;
    ibv_destroy_srq(srq);
    errno = error;
    return NULL;
}

int cq_poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wcs, int most)
{
    int count = 0, error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});

    if (error)
        return error == ENOENT ? 0 : -1;
    do {
        struct ibv_wc *wc = &wcs[count++];

        wc->wr_id = cq->wr_id;
        wc->status = cq->status;
        if (likely(wc->status == IBV_WC_SUCCESS))
            wc->byte_len = ibv_wc_read_byte_len(cq);
        else
            wc->qp_num = ibv_wc_read_qp_num(cq);
    } while (count < most && !(error = ibv_next_poll(cq)));
    ibv_end_poll(cq);
    return error && error != ENOENT ? -1 : count;
}
