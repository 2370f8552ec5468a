#include "common/verbs/direct_proof.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/verbs/loopback.h"
#include "common/verbs/post.h"
#include "common/verbs/qp.h"

enum { DEPTH = 2, ROUNDS = 4, LENGTH = 200, IN_CQE = 40 };

struct trial {
    struct cq cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint32_t max_inline;
    uint64_t deadline, last_id;
    struct {
        char source[LENGTH], target[LENGTH];
    } bytes;
};

/* The transport's clock may be virtual, and this wait is real. */
static uint64_t real_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* The next `count` CQEs must have the last ids that were given out, in either order. */
static const char *await(struct trial *trial, unsigned count, uint32_t length)
{
    struct ibv_wc wc;

    for (unsigned left = count; left > 0;) {
        bool is_late = real_time() > trial->deadline;
        int polled = poll_cqes(&trial->cq, &wc, 1);

        if (polled == 0 && is_late)
            return "no completion came";
        if (polled == 0) {
            sched_yield();
            continue;
        }
        if (polled > 0 && wc.status != IBV_WC_SUCCESS)
            return ibv_wc_status_str(wc.status);
        if (polled < 0 || trial->last_id - wc.wr_id >= count ||
            (wc.opcode == IBV_WC_RECV && wc.byte_len != length))
            return "a completion was wrong";
        left--;
    }
    return NULL;
}

static struct ibv_sge sge_of(const struct trial *trial, const char *bytes, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)bytes, length, trial->mr->lkey};
}

static const char *move(struct trial *trial, enum ibv_wr_opcode opcode, uint32_t length,
                        bool is_inline)
{
    char *source = trial->bytes.source, *target = trial->bytes.target;
    bool reads = opcode == IBV_WR_RDMA_READ;
    struct wr_head head = {.qp = trial->qp,
                           .id = ++trial->last_id,
                           .local = sge_of(trial, reads ? target : source, length),
                           .flags = IBV_SEND_SIGNALED};
    struct recv_wr recv;

    if (is_inline && length <= trial->max_inline)
        head.flags |= IBV_SEND_INLINE;
    for (uint32_t i = 0; i < length; i++)
        source[i] = (char)(head.id + i);
    if (opcode == IBV_WR_SEND) {
        recv_wr_init(&recv, ++trial->last_id, sge_of(trial, target, LENGTH));
        post_srq_recvs(trial->srq, &recv);
        post_send(&head);
    } else {
        post_rdma(&head, opcode,
                  (struct wr_remote){(uintptr_t)(reads ? source : target), trial->mr->rkey});
    }

    const char *problem = await(trial, 1 + (opcode == IBV_WR_SEND), length);
    /* A write's CQE does not show that its data has landed. The read after it does. */
    if (problem || opcode == IBV_WR_RDMA_WRITE)
        return problem;
    return memcmp(source, target, length) == 0 ? NULL : "the data was wrong";
}

/* The read is of one byte, and must leave the rest of the write as it is. */
static const char *write_and_read(struct trial *trial)
{
    const char *problem =
        move(trial, IBV_WR_RDMA_WRITE, LENGTH, true) ?: move(trial, IBV_WR_RDMA_READ, 1, false);

    if (!problem && memcmp(trial->bytes.source, trial->bytes.target, LENGTH) != 0)
        return "the data was wrong";
    return problem;
}

static bool open_trial(struct trial *trial, struct ibv_pd *pd, const struct port *port,
                       const struct device_abilities *abilities, unsigned cqe_size)
{
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                      (abilities->is_relaxed_only ? IBV_ACCESS_RELAXED_ORDERING : 0);

    if (!(trial->mr = ibv_reg_mr(pd, &trial->bytes, sizeof trial->bytes, access)) ||
        !cq_open(&trial->cq, pd, 2 * DEPTH, CQ_DIRECT, cqe_size) ||
        !(trial->srq = cq_create_srq(&trial->cq, DEPTH, NULL)))
        return false;

    struct ibv_qp_init_attr_ex wanted = {.send_cq = trial->cq.verbs,
                                         .recv_cq = trial->cq.verbs,
                                         .srq = trial->srq,
                                         .cap = {DEPTH, 0, 1, 0, abilities->max_inline},
                                         .qp_type = IBV_QPT_RC};
    trial->qp = qp_create(trial->cq.pd, &wanted, abilities->names_operations);
    return trial->qp &&
           loopback_connect(trial->qp, port, (struct loopback_options){.allows_reads = true});
}

static void close_trial(struct trial *trial)
{
    if (trial->qp)
        qp_destroy(trial->qp);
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

    const char *problem = open_trial(trial, pd, port, abilities, cqe_size) ? NULL : strerror(errno);
    trial->max_inline = abilities->max_inline;
    trial->deadline = real_time() + SECOND;
    for (unsigned round = 0; round < ROUNDS && !problem; round++)
        problem = move(trial, IBV_WR_SEND, IN_CQE, true)
                      ?: move(trial, IBV_WR_SEND, LENGTH, false) ?: write_and_read(trial);
    close_trial(trial);
    free(trial);
    return problem;
}
