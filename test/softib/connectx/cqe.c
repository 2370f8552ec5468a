/* From the model's completions to CQEs, and the events that announce them. */
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "test/softib/model/event.h"
#include "test/softib/model/qp.h"

enum { COUNTER_MASK = 0xffffff, SEQUENCE_SHIFT = 28, SEQUENCE_MASK = 3, GRH_SHIFT = 28 };

/* The longer of the two sizes. A CQ of short CQEs has only the second half. */
struct long_cqe {
    char payload[MAX_CQE_PAYLOAD];
    union {
        struct mlx5_cqe64 fields;
        struct mlx5_err_cqe error;
        char short_payload[MAX_CQE_PAYLOAD / 2];
    };
};

static bool read_record(const struct cq *cq, size_t word, uint32_t *value)
{
    const struct client_queue *queue = &cq->client.queue;
    __be32 stored = 0;
    bool alive = client_read(queue, &stored, queue->record + word * sizeof(stored), sizeof(stored));

    *value = be32toh(stored);
    return alive;
}

static uint32_t count_unconsumed(const struct cq *cq)
{
    uint32_t consumed;

    if (cq->client.ignores_overrun || !read_record(cq, CQ_RECORD_CONSUMED, &consumed))
        return 0;
    return (cq->client.produced - consumed) & COUNTER_MASK;
}

bool cqe_would_overrun(const struct cq *cq)
{
    return count_unconsumed(cq) >= cq->client.queue.count;
}

void cqe_offer_room(const struct qp *qp, uint64_t length, struct span *buffer)
{
    struct client_cq *cq;

    if (!qp->receives.client.scatters)
        return;
    cq = &((struct cq *)at(qp->recv_cq))->client;
    cq->payload_length = length <= cq->queue.stride / 2 ? length : 0;
    if (cq->payload_length)
        span_wrap(buffer, cq->payload, length);
}

static uint8_t syndrome_of(enum ibv_wc_status status)
{
    static const uint8_t syndromes[IBV_WC_GENERAL_ERR] = {
        [IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
        [IBV_WC_LOC_QP_OP_ERR] = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
        [IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
        [IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
        [IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
        [IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
        [IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
        [IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
        [IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
    };

    return syndromes[status];
}

/* Returns the kind of the CQE. */
static unsigned describe_message(struct mlx5_cqe64 *fields, const struct ibv_wc *wc)
{
    bool has_immediate = wc->wc_flags & IBV_WC_WITH_IMM;

    fields->imm_inval_pkey = has_immediate ? wc->imm_data : htobe32(wc->pkey_index);
    fields->slid = htobe16(wc->slid);
    fields->ml_path = wc->dlid_path_bits;
    fields->flags_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? 1U << GRH_SHIFT : 0) |
                                 (uint32_t)wc->sl << 24 | wc->src_qp);
    if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
        return MLX5_CQE_RESP_WR_IMM;
    return has_immediate ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
}

/* Returns the flag that says where the message is. */
static unsigned add_payload(struct long_cqe *cqe, const struct client_cq *cq)
{
    bool is_short = cq->payload_length <= sizeof(cqe->short_payload);

    memcpy(is_short ? cqe->short_payload : cqe->payload, cq->payload, cq->payload_length);
    fabric->stats.scattered++;
    return is_short ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
}

/* The client polls the last byte, whose lowest bit is the parity of the lap, so that goes last. */
static void append(struct client_cq *cq, struct long_cqe *cqe, unsigned kind)
{
    const struct client_queue *queue = &cq->queue;
    struct span ours, theirs;

    cqe->fields.op_own |= kind << 4 | cq->produced / queue->count % 2;
    span_wrap(&ours, (char *)(cqe + 1) - queue->stride, queue->stride - 1);
    span_append(&ours, &cqe->fields.op_own, 1);
    span_init(&theirs, queue->pid);
    span_append(&theirs, queue->buffer + (size_t)(cq->produced % queue->count) * queue->stride,
                queue->stride);
    span_copy(&theirs, 0, &ours, 0, queue->stride);
    cq->produced++;
}

void cqe_write(struct cq *cq, const struct qp *qp, const struct srq *srq, const struct ibv_wc *wc,
               bool is_receive, bool solicited)
{
    const struct client_queue *owner = srq ? &srq->receives.client.queue : &qp->client.queue;
    struct long_cqe cqe = {0};
    unsigned kind;

    cqe.fields.srqn_uidx = htobe32(owner->user_index);
    cqe.fields.sop_drop_qpn = htobe32((uint32_t)(wc->wr_id >> 16) << 24 | qp->object.number);
    cqe.fields.wqe_counter = htobe16((uint16_t)wc->wr_id);
    if (wc->status != IBV_WC_SUCCESS) {
        kind = is_receive ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR;
        cqe.error.syndrome = syndrome_of(wc->status);
    } else {
        kind = is_receive ? describe_message(&cqe.fields, wc) : MLX5_CQE_REQ;
        cqe.fields.byte_cnt = htobe32(wc->byte_len);
        if (is_receive && wc->opcode == IBV_WC_RECV && qp->receives.client.scatters &&
            cq->client.payload_length)
            cqe.fields.op_own = add_payload(&cqe, &cq->client);
    }
    append(&cq->client, &cqe, kind);
    if (solicited)
        cq->client.solicited = cq->client.produced;
    cqe_notify(cq);
}

bool cqe_switch_buffer(struct cq *cq, char *buffer, uint32_t count)
{
    if (count_unconsumed(cq) >= MIN(count, cq->client.queue.count))
        return false;
    append(&cq->client, &(struct long_cqe){0}, MLX5_CQE_RESIZE_CQ);
    cq->client.queue.buffer = buffer;
    cq->client.queue.count = count;
    return true;
}

/* An arming counts only if its sequence number shows that the client has read our last event. */
void cqe_notify(struct cq *cq)
{
    struct client_cq *client = &cq->client;
    uint32_t arming, unseen;

    if (!cq->channel || !client->queue.buffer || !read_record(cq, CQ_RECORD_ARMING, &arming) ||
        arming == NEVER_ARMED || ((arming >> SEQUENCE_SHIFT ^ client->notices) & SEQUENCE_MASK))
        return;
    unseen = (client->produced - arming) & COUNTER_MASK;
    if (!unseen ||
        ((arming & MLX5_CQ_DB_REQ_NOT_SOL) && client->produced - client->solicited >= unseen))
        return;
    client->notices++;
    mailbox_post(at(cq->channel), &cq->object, 0, 0);
}
