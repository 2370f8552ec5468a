/* Writing WQEs, and ringing the doorbell for them. */
#include "common/direct/direct.h"

#include <emmintrin.h>
#include <string.h>

#include "common/assert.h"

enum {
    BLOCK = MLX5_SEND_WQE_BB,
    SEGMENT = 16,
    INLINE_HEADER = sizeof(struct mlx5_wqe_inl_data_seg),
    ATOMIC_SIZE = 8,
};

/* Where the next WQE goes. The compiler could not tell that writing one leaves the QP as it is. */
struct place {
    char *wqe;
    size_t offset;
    uint16_t index;
};

static ALWAYS_INLINE struct place next_place(const struct direct_qp *qp)
{
    size_t offset = (uint32_t)qp->posted * BLOCK & (qp->size - 1);

    return (struct place){qp->wqes + offset, offset, qp->posted};
}

static ALWAYS_INLINE uint8_t opcode_of(enum ibv_wr_opcode opcode)
{
    static const uint8_t opcodes[] = {[IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
                                      [IBV_WR_SEND] = MLX5_OPCODE_SEND,
                                      [IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
                                      [IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
                                      [IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA};

    ASSERT(opcode < ARRAY_LENGTH(opcodes) && opcodes[opcode]);
    return opcodes[opcode];
}

static ALWAYS_INLINE void write_pointer(struct mlx5_wqe_data_seg *segment,
                                        const struct ibv_sge *local)
{
    mlx5dv_set_data_seg(segment, local->length, local->lkey, local->addr);
}

static ALWAYS_INLINE void write_remote(void *segment, uint64_t address, uint32_t rkey)
{
    *(struct mlx5_wqe_raddr_seg *)segment =
        (struct mlx5_wqe_raddr_seg){htobe64(address), htobe32(rkey), 0};
}

static NOINLINE void write_address_vector(struct mlx5_wqe_av *vector, const struct ibv_send_wr *wr)
{
    struct mlx5dv_ah found = {0};

    mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {wr->wr.ud.ah, &found}}, MLX5DV_OBJ_AH);
    *vector = *found.av;
    vector->dqp_dct = htobe32(wr->wr.ud.remote_qpn | MLX5_EXTENDED_UD_AV);
    vector->key.qkey.qkey = htobe32(wr->wr.ud.remote_qkey);
}

/*
 * Writes the segments between the control segment and the data, and returns where they end. They
 * lie in the WQE's first block, so they never wrap.
 */
static ALWAYS_INLINE uint32_t write_addressing(char *wqe, const struct ibv_send_wr *wr,
                                               enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
    uint32_t size = sizeof(struct mlx5_wqe_ctrl_seg);

    if (unlikely(type == IBV_QPT_UD)) {
        write_address_vector((struct mlx5_wqe_av *)(wqe + size), wr);
        return size + sizeof(struct mlx5_wqe_datagram_seg);
    }
    if (type == IBV_QPT_XRC_SEND) {
        *(__be32 *)(wqe + size) = htobe32(wr->qp_type.xrc.remote_srqn);
        size += SEGMENT;
    }
    if (opcode == IBV_WR_SEND)
        return size;
    if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ) {
        write_remote(wqe + size, wr->wr.rdma.remote_addr, wr->wr.rdma.rkey);
        return size + SEGMENT;
    }

    struct mlx5_wqe_atomic_seg *operands = (struct mlx5_wqe_atomic_seg *)(wqe + size + SEGMENT);
    write_remote(wqe + size, wr->wr.atomic.remote_addr, wr->wr.atomic.rkey);
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        operands->swap_add = htobe64(wr->wr.atomic.swap);
        operands->compare = htobe64(wr->wr.atomic.compare_add);
    } else {
        operands->swap_add = htobe64(wr->wr.atomic.compare_add);
    }
    return size + 2 * SEGMENT;
}

/* Writes the control segment of a WQE of `size` bytes, and counts the WQE as posted. */
static ALWAYS_INLINE void finish_wqe(struct direct_qp *qp, struct place place, size_t size,
                                     const struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
                                     unsigned flags)
{
    __be64 *control = (__be64 *)place.wqe;
    uint64_t segments = (size + SEGMENT - 1) / SEGMENT;

    control[0] = htobe64((uint64_t)place.index << 40 | (uint64_t)opcode_of(opcode) << 32 |
                         qp->number << 8 | segments);
    control[1] = htobe64(flags & IBV_SEND_SIGNALED ? (uint64_t)MLX5_WQE_CTRL_CQ_UPDATE << 32 : 0);
    qp->ids[place.offset / BLOCK] = wr->wr_id;
    qp->posted = place.index + (size + BLOCK - 1) / BLOCK;
}

/*
 * The adapter takes a register's 8-byte words whole and in order, so no library may choose the
 * stores. libmlx5 stores one word at a time, and UCX two, as here.
 */
static ALWAYS_INLINE void copy_block(uintptr_t to, const char *from)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < BLOCK; at += sizeof(__m128i))
        *(volatile __m128i *)(to + at) = *(const __m128i *)(from + at);
}

/*
 * Announces all that is posted, of which `wqe` is the last. If `size` is not 0 and fits, the WQE
 * itself goes into the register, which saves the adapter from fetching it.
 */
static ALWAYS_INLINE void ring_doorbell(struct direct_qp *qp, const char *wqe, size_t size,
                                        bool may_wrap)
{
    struct doorbell *doorbell = &qp->cq->doorbell;
    __be32 *record = &qp->records[MLX5_SND_DBR], count = htobe32(qp->posted);
    uintptr_t to = doorbell->next, end = to + size;

    doorbell->next = to ^ doorbell->toggle;
    barrier_before_record();
    *record = count;
    barrier_around_doorbell();
    if (likely(size > 0 && size <= doorbell->longest_copy)) {
        do {
            copy_block(to, wqe);
            wqe += BLOCK;
            if (may_wrap && wqe == qp->wqes + qp->size)
                wqe = qp->wqes;
        } while ((to += BLOCK) < end);
    } else {
        *(volatile __be64 *)to = *(const __be64 *)wqe;
    }
    barrier_around_doorbell();
}

static ALWAYS_INLINE void write_inline_header(char *segment, uint32_t length)
{
    ((struct mlx5_wqe_inl_data_seg *)segment)->byte_count = htobe32(length | MLX5_INLINE_SEG);
}

static NOINLINE void write_inline(const struct direct_qp *qp, uint32_t offset,
                                  const struct ibv_sge *local)
{
    const char *data = (const char *)(uintptr_t)local->addr;
    uint32_t before_end = MIN(local->length, qp->size - offset - INLINE_HEADER);

    write_inline_header(qp->wqes + offset, local->length);
    memcpy(qp->wqes + offset + INLINE_HEADER, data, before_end);
    if (unlikely(before_end < local->length))
        memcpy(qp->wqes, data + before_end, local->length - before_end);
}

/* Returns the WQE's size in bytes. */
static ALWAYS_INLINE uint32_t write_wqe(struct direct_qp *qp, struct place place,
                                        const struct ibv_send_wr *wr)
{
    uint32_t size = write_addressing(place.wqe, wr, qp->type, wr->opcode);
    uint32_t data_offset = (place.offset + size) & (qp->size - 1);

    ASSERT(wr->num_sge == 0 || (wr->num_sge == 1 && wr->sg_list->length > 0));
    ASSERT(wr->opcode < IBV_WR_ATOMIC_CMP_AND_SWP || wr->sg_list->length == ATOMIC_SIZE);
    if (wr->num_sge > 0 && wr->send_flags & IBV_SEND_INLINE) {
        write_inline(qp, data_offset, wr->sg_list);
        size += INLINE_HEADER + wr->sg_list->length;
    } else if (wr->num_sge > 0) {
        write_pointer((struct mlx5_wqe_data_seg *)(qp->wqes + data_offset), wr->sg_list);
        size += SEGMENT;
    }
    finish_wqe(qp, place, size, wr, wr->opcode, wr->send_flags);
    return size;
}

void direct_post_send(struct direct_qp *qp, const struct ibv_send_wr *chain)
{
    const struct ibv_send_wr *wr = chain;
    struct place place;
    uint32_t size;

    do {
        place = next_place(qp);
        size = write_wqe(qp, place, wr);
    } while ((wr = wr->next));
    /* As in libmlx5, BlueFlame is only for a lone WQE with more than its control segment. */
    ring_doorbell(qp, place.wqe, chain->next || size <= SEGMENT ? 0 : size, true);
}

static NOINLINE int post_across_end(const struct prebuilt_wr *prebuilt)
{
    direct_post_send(prebuilt->direct, &prebuilt->wr);
    return 0;
}

static ALWAYS_INLINE int post_prebuilt_as(struct ibv_send_wr *wr, enum ibv_qp_type type,
                                          enum ibv_wr_opcode opcode)
{
    const struct prebuilt_wr *prebuilt = CONTAINER_OF(wr, struct prebuilt_wr, wr);
    struct direct_qp *qp = prebuilt->direct;
    const char *data = (const char *)(uintptr_t)prebuilt->local.addr;
    size_t length = prebuilt->local.length;
    struct place place = next_place(qp);
    size_t head = write_addressing(place.wqe, wr, type, opcode) + INLINE_HEADER;

    ASSERT(length >= SHORTEST_PREBUILT);
    if (unlikely(place.offset + head + length > qp->size))
        return post_across_end(prebuilt);
    write_inline_header(place.wqe + head - INLINE_HEADER, length);
    /* The pieces may overlap, so that none goes beyond the data. */
    for (ptrdiff_t at = (ptrdiff_t)length - SEGMENT; at > 0; at -= SEGMENT)
        memcpy(place.wqe + head + at, data + at, SEGMENT);
    memcpy(place.wqe + head, data, SEGMENT);
    finish_wqe(qp, place, head + length, wr, opcode, 0);
    ring_doorbell(qp, place.wqe, head + length, false);
    return 0;
}

static int post_rc_send(struct ibv_qp *qp UNUSED, struct ibv_send_wr *wr,
                        struct ibv_send_wr **bad UNUSED)
{
    return post_prebuilt_as(wr, IBV_QPT_RC, IBV_WR_SEND);
}

static int post_rc_write(struct ibv_qp *qp UNUSED, struct ibv_send_wr *wr,
                         struct ibv_send_wr **bad UNUSED)
{
    return post_prebuilt_as(wr, IBV_QPT_RC, IBV_WR_RDMA_WRITE);
}

static int post_xrc_send(struct ibv_qp *qp UNUSED, struct ibv_send_wr *wr,
                         struct ibv_send_wr **bad UNUSED)
{
    return post_prebuilt_as(wr, IBV_QPT_XRC_SEND, IBV_WR_SEND);
}

void direct_prebuild(struct prebuilt_wr *prebuilt)
{
    bool is_send = prebuilt->wr.opcode == IBV_WR_SEND;

    ASSERT(is_send || prebuilt->direct->type == IBV_QPT_RC);
    prebuilt->post = prebuilt->direct->type == IBV_QPT_XRC_SEND ? post_xrc_send
                     : is_send                                  ? post_rc_send
                                                                : post_rc_write;
}

void direct_post_recv(struct direct_qp *qp, const struct ibv_recv_wr *chain)
{
    qp->cq->rq_hints[qp->number % DIRECT_RQ_HINTS] += !qp->has_posted_receives;
    qp->has_posted_receives = true;
    for (const struct ibv_recv_wr *wr = chain; wr; wr = wr->next) {
        uint32_t index = qp->receives_posted++ & (qp->receive_count - 1);

        qp->receive_ids[index] = wr->wr_id;
        write_pointer(&qp->receives[index], wr->sg_list);
    }
    barrier_before_record();
    qp->records[MLX5_RCV_DBR] = htobe32((uint16_t)qp->receives_posted);
}

void direct_post_srq_recv(struct direct_srq *srq, const struct ibv_recv_wr *chain)
{
    struct direct_srq_wqe *wqes = srq->wqes;
    uint64_t *ids = srq->ids;
    uint32_t head = srq->head, posted = srq->posted;

    for (const struct ibv_recv_wr *wr = chain; wr; wr = wr->next, posted++) {
        ASSERT(head != srq->tail);
        ids[head] = wr->wr_id;
        write_pointer(&wqes[head].data, wr->sg_list);
        head = be16toh(wqes[head].link.next_wqe_index);
    }
    srq->head = head;
    srq->posted = posted;
    barrier_before_record();
    /* libmlx5 counts in 16 bits. */
    *srq->record = htobe32((uint16_t)posted);
}
