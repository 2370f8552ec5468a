/* Reading CQEs as work completions. */
#include "common/direct/direct.h"

#include <string.h>

static enum ibv_wc_status status_of(uint8_t syndrome)
{
    switch (syndrome) {
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR:
        return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
        return IBV_WC_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:
        return IBV_WC_RNR_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR:
        return IBV_WC_BAD_RESP_ERR;
    case MLX5_CQE_SYNDROME_MW_BIND_ERR:
        return IBV_WC_MW_BIND_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR:
        return IBV_WC_LOC_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR:
        return IBV_WC_LOC_LEN_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR:
        return IBV_WC_LOC_PROT_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:
        return IBV_WC_LOC_QP_OP_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR:
        return IBV_WC_REM_ABORT_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
        return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
        return IBV_WC_REM_INV_REQ_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR:
        return IBV_WC_REM_OP_ERR;
    default:
        return IBV_WC_GENERAL_ERR;
    }
}

static enum ibv_wc_opcode send_opcode_of(const struct mlx5_cqe64 *cqe)
{
    switch (be32toh(cqe->sop_drop_qpn) >> 24) {
    case MLX5_OPCODE_RDMA_WRITE:
        return IBV_WC_RDMA_WRITE;
    case MLX5_OPCODE_RDMA_READ:
        return IBV_WC_RDMA_READ;
    case MLX5_OPCODE_ATOMIC_CS:
        return IBV_WC_COMP_SWAP;
    case MLX5_OPCODE_ATOMIC_FA:
        return IBV_WC_FETCH_ADD;
    default:
        return IBV_WC_SEND;
    }
}

/* A read's data never comes in the CQE: the kernel allows that only on a QP that signals all. */
static void read_send(const struct direct_qp *qp, const struct mlx5_cqe64 *cqe, struct ibv_wc *wc)
{
    wc->wr_id = qp->ids[be16toh(cqe->wqe_counter) & (qp->size / MLX5_SEND_WQE_BB - 1)];
    wc->opcode = send_opcode_of(cqe);
}

/* `qp` is NULL for XRC's receive QPs. */
static void read_receive(struct direct_cq *cq, const struct direct_qp *qp, struct mlx5_cqe64 *cqe,
                         struct ibv_wc *wc)
{
    const struct mlx5_wqe_data_seg *buffer;

    if (qp && qp->has_posted_receives) {
        uint32_t index = be16toh(cqe->wqe_counter) & (qp->receive_count - 1);

        wc->wr_id = qp->receive_ids[index];
        buffer = &qp->receives[index];
    } else {
        uint32_t index = direct_free_srq_wqe(&cq->srq, cqe);

        wc->wr_id = cq->srq.ids[index];
        buffer = &cq->srq.wqes[index].data;
    }
    wc->opcode = IBV_WC_RECV;
    wc->byte_len = be32toh(cqe->byte_cnt);

    const char *message = wc->status == IBV_WC_SUCCESS ? cqe_message(cqe) : NULL;
    if (message && wc->byte_len > be32toh(buffer->byte_count))
        wc->status = IBV_WC_LOC_LEN_ERR;
    else if (message)
        memcpy((void *)(uintptr_t)be64toh(buffer->addr), message, wc->byte_len);
}

/* Returns false for a CQE that none of our queues can have caused. */
static bool read_cqe(struct direct_cq *cq, struct mlx5_cqe64 *cqe, struct ibv_wc *wc)
{
    unsigned kind = cqe_kind(cqe);
    bool is_error = kind == MLX5_CQE_REQ_ERR || kind == MLX5_CQE_RESP_ERR;
    const struct direct_qp *qp = direct_find_qp(cq, wc->qp_num = cqe_qp_number(cqe));

    wc->status = is_error ? status_of(((struct mlx5_err_cqe *)cqe)->syndrome) : IBV_WC_SUCCESS;
    if (kind == MLX5_CQE_REQ || kind == MLX5_CQE_REQ_ERR) {
        if (qp)
            read_send(qp, cqe, wc);
        return qp;
    }
    if (kind > MLX5_CQE_RESP_SEND_INV && !is_error)
        return false;
    if (!cq->srq.wqes && !(qp && qp->has_posted_receives))
        return false;
    read_receive(cq, qp, cqe, wc);
    return true;
}

int direct_poll(struct direct_cq *cq, struct ibv_wc *wcs, int most)
{
    int count = 0;

    if (!cqe_is_written(cq->next, cq->owner))
        return 0;
    do {
        barrier_after_owner_bit();

        struct mlx5_cqe64 *cqe = direct_consume(cq);
        if (cqe_kind(cqe) != MLX5_CQE_INVALID)
            count = read_cqe(cq, cqe, &wcs[count]) ? count + 1 : -1;
    } while (count >= 0 && count < most && cqe_is_written(cq->next, cq->owner));
    direct_release(cq);
    return count;
}
