#include "xrc_peer.h"

struct ibv_xrcd *try_open_domain(const struct peer *peer, int fd, int flags)
{
    struct ibv_xrcd_init_attr init = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = fd,
        .oflags = flags,
    };

    return ibv_open_xrcd(peer->context, &init);
}

struct ibv_qp *try_open_receiver(struct peer *peer, uint32_t qp_num)
{
    struct ibv_qp_open_attr attr = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT |
                     IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = qp_num,
        .xrcd = peer->xrcd,
        .qp_context = peer,
        .qp_type = IBV_QPT_XRC_RECV,
    };

    return ibv_open_qp(peer->context, &attr);
}

struct ibv_srq_init_attr_ex xrc_srq_attributes(const struct peer *peer)
{
    return (struct ibv_srq_init_attr_ex){
        .attr = {.max_wr = 8, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = peer->pd,
        .xrcd = peer->xrcd,
        .cq = peer->cq,
    };
}

void peer_join_domain(struct peer *peer, int fd)
{
    struct ibv_srq_init_attr_ex init;

    peer_drop_qp(peer);
    peer->xrcd = try_open_domain(peer, fd, O_CREAT);
    require(peer->xrcd);
    init = xrc_srq_attributes(peer);
    peer->srq = ibv_create_srq_ex(peer->context, &init);
    require(peer->srq && ibv_get_srq_num(peer->srq, &peer->srq_number) == 0);
}

void peer_create_xrc_qp(struct peer *peer, enum ibv_qp_type type)
{
    struct ibv_qp_init_attr_ex init = {.qp_context = peer, .qp_type = type};

    if (type == IBV_QPT_XRC_RECV) {
        init.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        init.xrcd = peer->xrcd;
    } else {
        init.comp_mask = IBV_QP_INIT_ATTR_PD;
        init.pd = peer->pd;
        init.send_cq = peer->cq;
        init.cap = peer->cap;
    }
    peer_drop_qp(peer);
    peer->qp = ibv_create_qp_ex(peer->context, &init);
    require(peer->qp);
    peer_enter_init(peer);
}

void peer_open_receiver(struct peer *peer, uint32_t qp_num)
{
    peer->qp = try_open_receiver(peer, qp_num);
    require(peer->qp);
}

void peer_drop_qp(struct peer *peer)
{
    require(!peer->qp || ibv_destroy_qp(peer->qp) == 0);
    peer->qp = NULL;
}
