#include "btl/device/loopback.h"

#include "btl/device/qp.h"

enum { ACK_TIMEOUT = 14 };

struct ibv_qp *loopback_open(struct ibv_pd *pd, uint8_t port_number, const struct port *port,
                             const struct ibv_ah_attr *path, bool allow_atomics)
{
    struct ibv_cq *cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = cq ? ibv_create_qp(pd, &wanted) : NULL;

    if (!qp) {
        if (cq)
            ibv_destroy_cq(cq);
        return NULL;
    }

    const struct qp_connect_attr attr = {.path = *path,
                                         .remote_qpn = qp->qp_num,
                                         .mtu = IBV_MTU_256,
                                         .reads_out = allow_atomics,
                                         .reads_in = allow_atomics,
                                         .timeout = ACK_TIMEOUT};
    if (qp_init(qp, port_number, port->pkey_index, allow_atomics) == 0 &&
        qp_connect(qp, &attr) == 0)
        return qp;
    loopback_close(qp);
    return NULL;
}

void loopback_close(struct ibv_qp *qp)
{
    if (!qp)
        return;

    struct ibv_cq *cq = qp->send_cq;
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
}

int port_places_in_order(struct ibv_context *context, const struct surveyed_port *port)
{
    const struct port_gid *gid = &port->port.gids[0];
    const struct ibv_ah_attr path = {
        .grh = {.dgid = gid->gid.value, .sgid_index = gid->index, .hop_limit = 1},
        .dlid = port->port.attributes.lid,
        .is_global = true,
        .port_num = port->number};
    struct ibv_pd *pd = ibv_alloc_pd(context);
    /* mlx5 answers only for a QP that is ready to send. */
    struct ibv_qp *qp = pd ? loopback_open(pd, port->number, &port->port, &path, false) : NULL;
    int answer = qp ? qp_places_in_order(qp) : -1;

    loopback_close(qp);
    if (pd)
        ibv_dealloc_pd(pd);
    return answer;
}
