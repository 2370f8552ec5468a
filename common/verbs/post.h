/*
 * Posting WRs and polling CQEs. The product does so only through this header, which chooses between
 * plain verbs and the direct path. Each post returns 0 or an errno.
 */
#ifndef COMMON_VERBS_POST_H
#define COMMON_VERBS_POST_H

#include "common/util.h"
#include "common/verbs/cq.h"

/* Posts a chain of WRs, with one doorbell. */
static ALWAYS_INLINE int post_wrs(struct ibv_qp *qp, struct ibv_send_wr *first)
{
    struct direct_qp *direct = direct_qp_of(qp);
    struct ibv_send_wr *bad;

    if (!direct)
        return ibv_post_send(qp, first, &bad);
    direct_post_send(direct, first);
    return 0;
}

enum { LONGEST_CHAIN = 16 };

/* WRs for one QP that are ready together, and wait for chain_post. Inline data must last as long.
 */
struct wr_chain {
    unsigned count;
    struct ibv_send_wr wrs[LONGEST_CHAIN];
    struct ibv_sge locals[LONGEST_CHAIN];
};

/* A chain that is full is posted first. */
int chain_add(struct wr_chain *chain, struct ibv_qp *qp, const struct ibv_send_wr *wr);
/* Leaves the chain empty. */
int chain_post(struct wr_chain *chain, struct ibv_qp *qp);

/* What every send WR has. */
struct wr_head {
    struct ibv_qp *qp;
    uint64_t id;
    struct ibv_sge local;   /* a length of 0 means no data */
    unsigned flags;         /* IBV_SEND_SIGNALED, IBV_SEND_INLINE */
    uint32_t remote_srqn;   /* with XRC */
    struct wr_chain *chain; /* to add the WR to; NULL posts it at once */
};

/* Memory of the peer's. */
struct wr_remote {
    uint64_t address;
    uint32_t rkey;
};

/* Callers set only what their opcode reads: clearing a WR costs as much as the rest of a post. */
static ALWAYS_INLINE int post_with_head(struct wr_head *head, enum ibv_wr_opcode opcode,
                                        struct ibv_send_wr *wr)
{
    wr->wr_id = head->id;
    wr->next = NULL;
    wr->sg_list = &head->local;
    wr->num_sge = head->local.length > 0;
    wr->opcode = opcode;
    wr->send_flags = head->flags;
    wr->qp_type.xrc.remote_srqn = head->remote_srqn;
    return head->chain ? chain_add(head->chain, head->qp, wr) : post_wrs(head->qp, wr);
}

static ALWAYS_INLINE int post_send(struct wr_head *head)
{
    struct ibv_send_wr wr;

    return post_with_head(head, IBV_WR_SEND, &wr);
}

/* An RDMA write or read. */
static ALWAYS_INLINE int post_rdma(struct wr_head *head, enum ibv_wr_opcode opcode,
                                   struct wr_remote remote)
{
    struct ibv_send_wr wr;

    wr.wr.rdma.remote_addr = remote.address;
    wr.wr.rdma.rkey = remote.rkey;
    return post_with_head(head, opcode, &wr);
}

struct wr_atomic {
    enum ibv_wr_opcode opcode;
    struct wr_remote remote;
    uint64_t compare_add, swap;
};

static ALWAYS_INLINE int post_atomic(struct wr_head *head, const struct wr_atomic *atomic)
{
    struct ibv_send_wr wr;

    wr.wr.atomic.remote_addr = atomic->remote.address;
    wr.wr.atomic.rkey = atomic->remote.rkey;
    wr.wr.atomic.compare_add = atomic->compare_add;
    wr.wr.atomic.swap = atomic->swap;
    return post_with_head(head, atomic->opcode, &wr);
}

static ALWAYS_INLINE int post_datagram(struct wr_head *head, struct ibv_ah *ah, uint32_t qpn,
                                       uint32_t qkey)
{
    struct ibv_send_wr wr;

    wr.wr.ud.ah = ah;
    wr.wr.ud.remote_qpn = qpn;
    wr.wr.ud.remote_qkey = qkey;
    return post_with_head(head, IBV_WR_SEND, &wr);
}

/* A send, or with RC an RDMA write. Of `head`, the data and the flags are not used. */
static inline void prebuilt_wr_init(struct prebuilt_wr *prebuilt, const struct wr_head *head,
                                    enum ibv_wr_opcode opcode, uint32_t rkey)
{
    *prebuilt = (struct prebuilt_wr){.post = head->qp->context->ops.post_send,
                                     .direct = direct_qp_of(head->qp),
                                     .wr = {.wr_id = head->id,
                                            .sg_list = &prebuilt->local,
                                            .num_sge = 1,
                                            .opcode = opcode,
                                            .send_flags = IBV_SEND_INLINE,
                                            .wr.rdma.rkey = rkey,
                                            .qp_type.xrc.remote_srqn = head->remote_srqn}};
    if (prebuilt->direct)
        direct_prebuild(prebuilt);
}

/* A send ignores `remote_address`. */
static ALWAYS_INLINE void prebuilt_wr_aim(struct prebuilt_wr *prebuilt, const void *data,
                                          uint32_t length, uint64_t remote_address)
{
    prebuilt->local.addr = (uintptr_t)data;
    prebuilt->local.length = length;
    prebuilt->wr.wr.rdma.remote_addr = remote_address;
}

static ALWAYS_INLINE int post_prebuilt(struct ibv_qp *qp, struct prebuilt_wr *prebuilt)
{
    struct ibv_send_wr *bad;

    return prebuilt->post(qp, &prebuilt->wr, &bad);
}

/* A receive WR, built once. It may not move. Several are posted as a chain, to save doorbells. */
struct recv_wr {
    struct ibv_recv_wr wr;
    struct ibv_sge local;
};

static inline void recv_wr_init(struct recv_wr *recv, uint64_t id, struct ibv_sge local)
{
    *recv = (struct recv_wr){{.wr_id = id, .sg_list = &recv->local, .num_sge = 1}, local};
}

/* Puts the WR at the front of the chain, which is NULL when empty. */
static inline void recv_wr_chain(struct recv_wr **chain, struct recv_wr *recv)
{
    recv->wr.next = (struct ibv_recv_wr *)*chain;
    *chain = recv;
}

static inline int post_recvs(struct ibv_qp *qp, struct recv_wr *chain)
{
    struct direct_qp *direct = direct_qp_of(qp);
    struct ibv_recv_wr *bad;

    if (!direct)
        return ibv_post_recv(qp, &chain->wr, &bad);
    direct_post_recv(direct, &chain->wr);
    return 0;
}

static inline int post_srq_recvs(struct ibv_srq *srq, struct recv_wr *chain)
{
    struct direct_srq *direct = direct_srq_of(srq);
    struct ibv_recv_wr *bad;

    if (!direct)
        return ibv_post_srq_recv(srq, &chain->wr, &bad);
    direct_post_srq_recv(direct, &chain->wr);
    return 0;
}

/* A wrong key, address or length, which a retry would only repeat. */
static inline bool status_is_bug(enum ibv_wc_status status)
{
    return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_PROT_ERR ||
           status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_REM_ACCESS_ERR;
}

/*
 * Copies CQEs out, so no callback runs in mid-poll. Returns how many, or a negative number. It sets
 * wr_id and status, qp_num for an error, and byte_len for a receive. It sets the opcode of a
 * success too, except with CQ_LOCKLESS, where each field costs a call.
 */
static ALWAYS_INLINE int poll_cqes(const struct cq *cq, struct ibv_wc *wcs, int most)
{
    if (cq->direct)
        return direct_poll(cq->direct, wcs, most);
    return cq->extended ? cq_poll_extended(cq->extended, wcs, most)
                        : ibv_poll_cq(cq->verbs, most, wcs);
}

/* A look that costs next to nothing. Only the direct path can tell more than CQ_NEEDS_POLL. */
static ALWAYS_INLINE enum cq_front peek_cqe(const struct cq *cq)
{
    return cq->direct ? direct_front(cq->direct) : CQ_NEEDS_POLL;
}

/* After CQ_HAS_ARRIVAL, this pair stands for a poll. The message is not copied out of its CQE. */
static ALWAYS_INLINE struct arrival take_arrival(const struct cq *cq)
{
    return direct_take_arrival(cq->direct);
}

static ALWAYS_INLINE void release_arrival(const struct cq *cq)
{
    direct_release(cq->direct);
}

#endif
