#include "common/verbs/loopback.h"

#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/verbs/post.h"
#include "common/verbs/qp.h"

enum { ACK_TIMEOUT = 14, MOST_POLLS = 20000 };

struct ibv_ah_attr loopback_path(const struct port *port)
{
    return (struct ibv_ah_attr){
        .grh = {.dgid = port->gids[0].gid.value, .sgid_index = port->gids[0].index, .hop_limit = 1},
        .dlid = port->attributes.lid,
        .is_global = port->is_ethernet || (port->attributes.flags & IBV_QPF_GRH_REQUIRED),
        .port_num = port->number};
}

bool loopback_connect(struct ibv_qp *qp, const struct port *port, struct loopback_options options)
{
    bool has_reads = options.allows_reads || options.allows_atomics;
    const struct qp_connect_attr attr = {.path = loopback_path(port),
                                         .remote_qpn = qp->qp_num,
                                         .mtu = IBV_MTU_256,
                                         .reads_out = has_reads,
                                         .reads_in = has_reads,
                                         .timeout = ACK_TIMEOUT};

    return (errno = qp_init(qp, port->number, port->pkey_index, options.allows_atomics)) == 0 &&
           (errno = qp_connect(qp, &attr)) == 0;
}

struct ibv_qp *loopback_open(struct ibv_pd *pd, const struct port *port,
                             struct loopback_options options)
{
    struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
    struct ibv_qp_init_attr_ex wanted = {.send_cq = cq,
                                         .recv_cq = cq,
                                         .cap = {1, 1, 1, 1, options.max_inline},
                                         .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = cq ? qp_create(pd, &wanted, options.names_operations) : NULL;

    if (!qp) {
        if (cq)
            ibv_destroy_cq(cq);
        return NULL;
    }
    if (loopback_connect(qp, port, options))
        return qp;
    loopback_close(qp);
    return NULL;
}

bool loopback_wait(struct ibv_qp *qp, struct ibv_wc *wc)
{
    const struct cq cq = {.verbs = qp->send_cq};
    int count = 0;

    for (int i = 0; i < MOST_POLLS && !(count = poll_cqes(&cq, wc, 1)); i++)
        sched_yield();
    return count > 0;
}

void loopback_close(struct ibv_qp *qp)
{
    if (!qp)
        return;

    struct ibv_cq *cq = qp->send_cq;
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
}

/* Sends the byte at `address` to the byte after it. */
static bool send_inline(struct ibv_qp *qp, const char *address, uint32_t lkey)
{
    struct wr_head send = {
        .qp = qp, .local = {(uintptr_t)address, 1, lkey}, .flags = IBV_SEND_INLINE};
    struct recv_wr recv;
    struct ibv_wc wc;

    recv_wr_init(&recv, 0, (struct ibv_sge){(uintptr_t)address + 1, 1, lkey});
    return post_recvs(qp, &recv) == 0 && post_send(&send) == 0 && loopback_wait(qp, &wc) &&
           wc.status == IBV_WC_SUCCESS;
}

/*
 * The MR holds one page under the address of another. So the byte that arrives tells which of the
 * two was read, and an adapter that ignores IBV_SEND_INLINE meets no error.
 */
enum proof loopback_prove_inline(struct ibv_qp *qp)
{
    size_t page = getpagesize();
    char *by_lkey =
        mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (by_lkey == MAP_FAILED)
        return PROOF_NONE;

    char *by_address = by_lkey + page;
    struct ibv_mr *mr = ibv_reg_mr_iova2(qp->pd, by_lkey, page, (uintptr_t)by_address,
                                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    enum proof proof = PROOF_NONE;

    by_address[0] = 1;
    /* mlx5 has a short message come in the CQE, and then copies it to the address itself. */
    if (mr && send_inline(qp, by_address, mr->lkey))
        proof = by_lkey[1] || by_address[1] ? PROOF_YES : PROOF_NO;
    /* A send that is still under way must not outlive its MR. */
    qp_enter(qp, IBV_QPS_ERR);
    if (mr)
        ibv_dereg_mr(mr);
    munmap(by_lkey, 2 * page);
    return proof;
}
