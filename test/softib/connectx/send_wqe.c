/*
 * From send WQEs to the model's requests. After its control segment a WQE has the address vector
 * (UD) or the SRQ number (XRC), then the remote address, the operands of an atomic, and the data.
 */
#include <endian.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "test/softib/model/report.h"
#include "test/softib/model/transport.h"

#define CALL "send WQE"

enum { SIZE_MASK = 0x3f, INLINE_LENGTH_MASK = 0x3ff, GRH_PRESENT = 1 << 30 };

/* A WQE on its way to becoming a work request. */
struct decoder {
    const struct qp *qp;
    const struct send_wqe *wqe;
    size_t offset;
    struct ibv_send_wr wr;
    struct address_handle ah;
    struct ibv_sge
        entries[MAX_SEND_WQE / WQE_SEGMENT + 1]; /* one more, for data that wraps round */
};

unsigned send_wqes_count(struct qp *qp)
{
    struct client_sq *sq = &qp->client;
    __be32 record[2];

    if (!sq->queue.count)
        return 0;
    sq->unreadable = !client_read(&sq->queue, record, sq->queue.record, sizeof(record));
    sq->announced = sq->unreadable ? sq->taken : be32toh(record[MLX5_SND_DBR]);
    return (uint16_t)(sq->announced - sq->taken);
}

/* Finds `length` bytes from `offset` in the WQE at `index`, which may wrap round the queue's end.
 */
static void locate(const struct client_queue *queue, uint16_t index, size_t offset, size_t length,
                   struct span *span)
{
    size_t size = (size_t)queue->count * WQE_BLOCK;
    size_t start = ((size_t)index * WQE_BLOCK + offset) % size;

    span_init(span, queue->pid);
    span_append(span, queue->buffer + start, MIN(length, size - start));
    if (span->length < length)
        span_append(span, queue->buffer, length - span->length);
}

bool send_wqe_read(const struct qp *qp, uint16_t index, struct send_wqe *wqe)
{
    const struct client_sq *sq = &qp->client;
    const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe->bytes;
    size_t blocks = MIN((uint16_t)(sq->announced - index), sq->queue.count);
    size_t length = MIN(blocks * WQE_BLOCK, sizeof(wqe->bytes));
    struct span ours, theirs;

    span_wrap(&ours, wqe->bytes, length);
    locate(&sq->queue, index, 0, length, &theirs);
    if (!length || span_copy(&ours, 0, &theirs, 0, length) != 0)
        return false;
    wqe->index = index;
    wqe->size = (size_t)(be32toh(control->qpn_ds) & SIZE_MASK) * WQE_SEGMENT;
    wqe->blocks = wqe->size <= length ? howmany(wqe->size, WQE_BLOCK) : 0;
    return true;
}

/* Returns NULL if the WQE ends too soon. */
static const void *take_segment(struct decoder *decoder, size_t size)
{
    const char *segment = decoder->wqe->bytes + decoder->offset;

    decoder->offset += size;
    return decoder->offset <= decoder->wqe->size ? segment : NULL;
}

static bool decode_opcode(unsigned opcode, enum ibv_wr_opcode *verbs_opcode)
{
    static const uint8_t opcodes[] = {
        [IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = MLX5_OPCODE_RDMA_WRITE_IMM,
        [IBV_WR_SEND] = MLX5_OPCODE_SEND,
        [IBV_WR_SEND_WITH_IMM] = MLX5_OPCODE_SEND_IMM,
        [IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA,
    };
    const uint8_t *found = memchr(opcodes, (int)opcode, sizeof(opcodes));

    if (found)
        *verbs_opcode = found - opcodes;
    return found;
}

/* The short form of an address vector is its first segment, and has no GRH. */
static bool decode_address_vector(struct decoder *decoder)
{
    const struct qp *qp = decoder->qp;
    const struct mlx5_wqe_av *segment = take_segment(decoder, WQE_SEGMENT);
    struct mlx5_wqe_av av = {0};
    struct ibv_ah_attr address;
    uint32_t grh;
    bool extended = segment && (be32toh(segment->dqp_dct) & MLX5_EXTENDED_UD_AV);

    if (!segment || (extended && !take_segment(decoder, sizeof(av) - WQE_SEGMENT)))
        return false;
    memcpy(&av, segment, extended ? sizeof(av) : WQE_SEGMENT);
    grh = be32toh(av.grh_gid_fl);
    address = (struct ibv_ah_attr){
        .grh.sgid_index = grh >> 20 & 0xff,
        .dlid = be16toh(av.rlid),
        .sl = (av.stat_rate_sl & 0xf) >> fabric->profile.roce,
        .src_path_bits = av.fl_mlid & 0x7f,
        .is_global = fabric->profile.roce || (grh & GRH_PRESENT),
        .port_num = qp->connection.primary.address.port_num,
    };
    memcpy(address.grh.dgid.raw, av.rgid, sizeof(av.rgid));
    decoder->wr.wr.ud.remote_qpn = be32toh(av.dqp_dct) & NUMBER_MASK;
    decoder->wr.wr.ud.remote_qkey = be32toh(av.key.qkey.qkey);
    decoder->ah.object.pd = qp->object.pd;
    /* The other errors are of an address that cannot be reached now. The datagram is then lost. */
    return path_set_address(&decoder->ah.path, CALL, qp->object.adapter, &address) != EINVAL;
}

static bool decode_destination(struct decoder *decoder)
{
    const __be32 *srq_number;

    if (decoder->qp->type == IBV_QPT_UD)
        return decode_address_vector(decoder);
    if (decoder->qp->type != IBV_QPT_XRC_SEND)
        return true;
    srq_number = take_segment(decoder, WQE_SEGMENT);
    if (srq_number)
        decoder->wr.qp_type.xrc.remote_srqn = be32toh(*srq_number);
    return srq_number;
}

static bool decode_remote_memory(struct decoder *decoder)
{
    struct ibv_send_wr *wr = &decoder->wr;
    const struct mlx5_wqe_raddr_seg *remote = take_segment(decoder, sizeof(*remote));
    const struct mlx5_wqe_atomic_seg *operands;

    if (!remote)
        return false;
    if (!is_atomic(wr->opcode)) {
        wr->wr.rdma.remote_addr = be64toh(remote->raddr);
        wr->wr.rdma.rkey = be32toh(remote->rkey);
        return true;
    }
    operands = take_segment(decoder, sizeof(*operands));
    if (!operands)
        return false;
    wr->wr.atomic.remote_addr = be64toh(remote->raddr);
    wr->wr.atomic.rkey = be32toh(remote->rkey);
    wr->wr.atomic.swap = be64toh(operands->swap_add);
    wr->wr.atomic.compare_add =
        be64toh(wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? operands->compare : operands->swap_add);
    return true;
}

/* Inline data stays in the send queue, and is read from there for each attempt. */
static bool decode_inline_data(struct decoder *decoder, size_t length)
{
    size_t start = decoder->offset + sizeof(struct mlx5_wqe_inl_data_seg);
    struct span data;

    if (is_fetch(decoder->wr.opcode) ||
        !take_segment(decoder,
                      align_up(sizeof(struct mlx5_wqe_inl_data_seg) + length, WQE_SEGMENT)))
        return false;
    locate(&decoder->qp->client.queue, decoder->wqe->index, start, length, &data);
    for (int i = 0; i < data.count; i++)
        decoder->entries[decoder->wr.num_sge++] = (struct ibv_sge){
            (uintptr_t)data.parts[i].iov_base, data.parts[i].iov_len, SEND_QUEUE_LKEY};
    return true;
}

static bool decode_data(struct decoder *decoder)
{
    while (decoder->offset < decoder->wqe->size) {
        const struct mlx5_wqe_data_seg *segment =
            (const void *)(decoder->wqe->bytes + decoder->offset);
        uint32_t length = be32toh(segment->byte_count), lkey = be32toh(segment->lkey);

        if (length & MLX5_INLINE_SEG) {
            if (!decode_inline_data(decoder, length & INLINE_LENGTH_MASK))
                return false;
            continue;
        }
        /* A client that names the model's own key gets one that is never valid. */
        decoder->entries[decoder->wr.num_sge++] =
            (struct ibv_sge){be64toh(segment->addr), length, lkey == SEND_QUEUE_LKEY ? 0 : lkey};
        decoder->offset += sizeof(*segment);
    }
    return true;
}

static unsigned decode_flags(uint8_t flags)
{
    return (flags & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
           (flags & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0) |
           (flags & MLX5_WQE_CTRL_FENCE ? IBV_SEND_FENCE : 0);
}

/* A request's wr_id is what its CQE must say: the WQE's opcode, above the WQE's index. */
static void post(struct qp *qp, const struct send_wqe *wqe)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe->bytes;
    uint32_t first_word = be32toh(control->opmod_idx_opcode), qpn = qp->object.number;
    unsigned opcode = first_word & 0xff;
    struct decoder decoder = {.qp = qp, .wqe = wqe, .offset = sizeof(*control)};
    struct ibv_send_wr *wr = &decoder.wr;
    enum ibv_wc_status status = IBV_WC_LOC_QP_OP_ERR;

    wr->wr_id = opcode << 16 | wqe->index;
    wr->send_flags = decode_flags(control->fm_ce_se);
    wr->imm_data = control->imm;
    wr->sg_list = decoder.entries;
    if (!wqe->blocks || (uint16_t)(first_word >> 8) != wqe->index ||
        be32toh(control->qpn_ds) >> 8 != qpn)
        misuse(CALL, "QP %#x: the control segment of WQE %u has a wrong index, QP number or size",
               qpn, wqe->index);
    else if (opcode == MLX5_OPCODE_NOP)
        status = IBV_WC_SUCCESS;
    else if (!decode_opcode(opcode, &wr->opcode))
        misuse(CALL, "QP %#x: WQE %u has opcode %#x, which softib lacks", qpn, wqe->index, opcode);
    else if (!decode_destination(&decoder) ||
             (!is_send(wr->opcode) && !decode_remote_memory(&decoder)) || !decode_data(&decoder))
        misuse(CALL, "QP %#x: the segments of WQE %u do not fit its size or opcode", qpn,
               wqe->index);
    else if (send_post(qp, wr, &decoder.ah) == 0)
        return;
    send_post_local(qp, wr, status);
}

void send_wqes_take(struct qp *qp)
{
    struct client_sq *sq = &qp->client;
    struct send_wqe wqe;

    sq->unrung_since = 0;
    if ((uint16_t)(sq->announced - sq->taken) > sq->queue.count) {
        misuse(CALL, "QP %#x: the doorbell record has more new blocks than the send queue's %u",
               qp->object.number, sq->queue.count);
        sq->taken = sq->announced;
        qp_fail(qp, IBV_EVENT_QP_FATAL);
    }
    while (send_wqe_read(qp, sq->taken, &wqe)) {
        /* After a WQE of no known size, the start of the next cannot be found. */
        sq->taken = wqe.blocks ? sq->taken + wqe.blocks : sq->announced;
        fabric->stats.long_wqes += wqe.blocks > 1;
        post(qp, &wqe);
    }
}
