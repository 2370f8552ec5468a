#include "common/verbs/direct_proof.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/verbs/loopback.h"
#include "common/verbs/post.h"
#include "common/verbs/qp.h"

/* A dead path gives an error long before, so this ends only a wait for a lost doorbell. */
#define PATIENCE (5 * SECOND)

enum { DEPTH = 3, ROUNDS = 4, QKEY = 1 };
/* Lengths that arrive in a CQE's second half, in its first, and in the buffer. */
enum { SHORT = 32, MIDDLE = 56, LONG = 200 };

struct trial {
    struct cq cq;
    struct ibv_srq *srq;
    struct ibv_qp *rc, *ud;
    struct ibv_ah *ah;
    struct ibv_mr *mr;
    uint32_t max_inline;
    uint64_t last_id;
    struct {
        char source[LONG];
        struct ibv_grh grh; /* comes before a datagram */
        char target[LONG], read_back[LONG];
    } bytes;
};

/* The transport's clock may be virtual, and this wait is real. */
static uint64_t real_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* Takes a CQE as progress does. */
static int poll_one(struct trial *trial, struct ibv_wc *wc)
{
    if (peek_cqe(&trial->cq) != CQ_HAS_ARRIVAL)
        return poll_cqes(&trial->cq, wc, 1);

    struct arrival arrival = take_arrival(&trial->cq);
    *wc = (struct ibv_wc){arrival.id, IBV_WC_SUCCESS, IBV_WC_RECV, .byte_len = arrival.length};
    if (arrival.data)
        memcpy(trial->bytes.target, arrival.data, MIN(arrival.length, (uint32_t)LONG));
    release_arrival(&trial->cq);
    return 1;
}

/* The next `count` CQEs must have the last ids that were given out, in any order. */
static const char *await(struct trial *trial, unsigned count, uint32_t received_length)
{
    uint64_t deadline = real_time() + PATIENCE;
    struct ibv_wc wc;

    for (unsigned left = count; left > 0;) {
        bool is_late = real_time() > deadline;
        int polled = poll_one(trial, &wc);

        if (polled == 0 && is_late)
            return "no completion came";
        if (polled == 0) {
            sched_yield();
            continue;
        }
        if (polled > 0 && wc.status != IBV_WC_SUCCESS)
            return ibv_wc_status_str(wc.status);
        if (polled < 0 || trial->last_id - wc.wr_id >= count ||
            (wc.opcode == IBV_WC_RECV && wc.byte_len != received_length))
            return "a completion was wrong";
        left--;
    }
    return NULL;
}

static const char *compare(const struct trial *trial, const char *arrived, uint32_t length)
{
    return memcmp(trial->bytes.source, arrived, length) == 0 ? NULL : "the data was wrong";
}

static struct ibv_sge sge_of(const struct trial *trial, const void *bytes, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)bytes, length, trial->mr->lkey};
}

/* A signaled WR with new bytes, which go inline if they may. */
static struct wr_head new_message(struct trial *trial, struct ibv_qp *qp, uint32_t length,
                                  uint32_t max_inline)
{
    trial->last_id++;
    for (uint32_t i = 0; i < length; i++)
        trial->bytes.source[i] = (char)(trial->last_id + i);
    return (struct wr_head){qp, trial->last_id, sge_of(trial, trial->bytes.source, length),
                            .flags =
                                IBV_SEND_SIGNALED | (length <= max_inline ? IBV_SEND_INLINE : 0)};
}

static const char *try_send(struct trial *trial, uint32_t length, bool is_prebuilt)
{
    struct wr_head head =
        new_message(trial, trial->rc, length, length < LONG ? trial->max_inline : 0);
    struct prebuilt_wr prebuilt;
    struct recv_wr recv;

    is_prebuilt = is_prebuilt && head.flags & IBV_SEND_INLINE;
    recv_wr_init(&recv, ++trial->last_id, sge_of(trial, trial->bytes.target, LONG));
    post_srq_recvs(trial->srq, &recv);
    if (is_prebuilt) {
        prebuilt_wr_init(&prebuilt, &head, IBV_WR_SEND, 0);
        prebuilt_wr_aim(&prebuilt, trial->bytes.source, length, 0);
        post_prebuilt(trial->rc, &prebuilt);
    } else {
        post_send(&head);
    }
    return await(trial, 1 + !is_prebuilt, length) ?: compare(trial, trial->bytes.target, length);
}

/* As a chain, which rings the doorbell without BlueFlame. */
static const char *try_write_and_read(struct trial *trial)
{
    const struct wr_remote target = {(uintptr_t)trial->bytes.target, trial->mr->rkey};
    struct wr_head head = new_message(trial, trial->rc, LONG, trial->max_inline);
    struct wr_chain chain = {0};

    head.chain = &chain;
    post_rdma(&head, IBV_WR_RDMA_WRITE, target);
    head.id = ++trial->last_id;
    head.local = sge_of(trial, trial->bytes.read_back, LONG);
    head.flags = IBV_SEND_SIGNALED;
    post_rdma(&head, IBV_WR_RDMA_READ, target);
    chain_post(&chain, trial->rc);
    return await(trial, 2, 0) ?: compare(trial, trial->bytes.read_back, LONG);
}

static const char *try_datagram(struct trial *trial)
{
    struct wr_head head = new_message(trial, trial->ud, LONG, 0);
    uint32_t with_grh = sizeof trial->bytes.grh + LONG;
    struct recv_wr recv;

    recv_wr_init(&recv, ++trial->last_id, sge_of(trial, &trial->bytes.grh, with_grh));
    post_recvs(trial->ud, &recv);
    post_datagram(&head, trial->ah, trial->ud->qp_num, QKEY);
    return await(trial, 2, with_grh) ?: compare(trial, trial->bytes.target, LONG);
}

static const char *try_all(struct trial *trial)
{
    const char *problem = NULL;

    for (unsigned round = 0; round < ROUNDS && !problem; round++) {
        problem = try_send(trial, round % 2 ? SHORT : MIDDLE, true);
        problem = problem ?: try_send(trial, round % 2 ? MIDDLE : LONG, false);
        problem = problem ?: try_write_and_read(trial);
    }
    return problem || !trial->ud ? problem : try_datagram(trial);
}

static bool open_datagrams(struct trial *trial, struct ibv_pd *pd, const struct port *port)
{
    struct ibv_ah_attr path = loopback_path(port);
    struct ibv_qp_init_attr wanted = {.send_cq = trial->cq.verbs,
                                      .recv_cq = trial->cq.verbs,
                                      .cap = {1, 1, 1, 1, 0},
                                      .qp_type = IBV_QPT_UD};

    return (trial->ud = qp_create_plain(trial->cq.pd, &wanted)) &&
           (errno = qp_start_ud(trial->ud, port->number, port->pkey_index, QKEY)) == 0 &&
           (trial->ah = ibv_create_ah(pd, &path));
}

static bool open_trial(struct trial *trial, struct ibv_pd *pd, const struct port *port,
                       const struct device_abilities *abilities, unsigned cqe_size)
{
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                      (abilities->is_relaxed_only ? IBV_ACCESS_RELAXED_ORDERING : 0);

    trial->max_inline = abilities->max_inline;
    if (!(trial->mr = ibv_reg_mr(pd, &trial->bytes, sizeof trial->bytes, access)) ||
        !cq_open(&trial->cq, pd, 2 * DEPTH, CQ_DIRECT, cqe_size) ||
        !(trial->srq = cq_create_srq(&trial->cq, DEPTH, NULL)))
        return false;

    struct ibv_qp_init_attr_ex wanted = {.send_cq = trial->cq.verbs,
                                         .recv_cq = trial->cq.verbs,
                                         .srq = trial->srq,
                                         .cap = {DEPTH, 0, 1, 0, abilities->max_inline},
                                         .qp_type = IBV_QPT_RC};
    return (trial->rc = qp_create(trial->cq.pd, &wanted, abilities->names_operations)) &&
           loopback_connect(trial->rc, port, (struct loopback_options){.allows_reads = true}) &&
           (abilities->uses_rdmacm || open_datagrams(trial, pd, port));
}

static void close_trial(struct trial *trial)
{
    if (trial->rc)
        qp_destroy(trial->rc);
    if (trial->ud)
        qp_destroy(trial->ud);
    if (trial->ah)
        ibv_destroy_ah(trial->ah);
    if (trial->srq)
        ibv_destroy_srq(trial->srq);
    cq_close(&trial->cq);
    if (trial->mr)
        ibv_dereg_mr(trial->mr);
}

const char *direct_prove(struct ibv_pd *pd, const struct port *port,
                         const struct device_abilities *abilities, unsigned cqe_size)
{
    /* With these, libmlx5 has the adapter expect a checksum in each WQE. */
    if (getenv("MLX5_QP_SIGNATURE") || getenv("MLX5_SRQ_SIGNATURE"))
        return "MLX5_QP_SIGNATURE or MLX5_SRQ_SIGNATURE is set";
    if (!abilities->has_srq)
        return "the adapter has no shared receive queue";
    if (port_is_limited_member(port))
        return "a limited member of a partition cannot talk to itself";

    struct trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        return strerror(ENOMEM);

    const char *problem =
        open_trial(trial, pd, port, abilities, cqe_size) ? try_all(trial) : strerror(errno);
    close_trial(trial);
    free(trial);
    return problem;
}
