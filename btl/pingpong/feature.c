#include "btl/pingpong/feature.h"

#include "async/apm.h"
#include "btl/device/qp.h"

const struct feature_name *feature_name(enum feature feature)
{
    static const struct feature_name names[FEATURE_COUNT] = {
        {"inline", "inline"},   {"srq", "SRQ"},
        {"atomics", "atomics"}, {"ordered_placement", "ordered placement"},
        {"apm", "APM"},         {"xrc", "XRC"},
    };

    return &names[feature];
}

static bool connect_to_itself(struct ibv_qp *qp, const struct surveyed_port *port)
{
    const struct port_gid *gid = &port->port.gids[0];
    const struct qp_connect_attr link = {
        .path = {.grh = {.dgid = gid->gid.value, .sgid_index = gid->index, .hop_limit = 1},
                 .dlid = port->port.attributes.lid,
                 .is_global = true,
                 .port_num = port->number},
        .remote_qpn = qp->qp_num,
        .mtu = IBV_MTU_256,
    };

    return qp_init(qp, port->number, port->port.pkey_index, false) == 0 &&
           qp_connect(qp, &link) == 0;
}

/* mlx5 answers only for a queue pair that is ready to send. */
static enum presence places_in_order(struct ibv_context *context, const struct surveyed_port *port)
{
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = pd ? ibv_create_cq(context, 2, NULL, NULL, 0) : NULL;
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = cq ? ibv_create_qp(pd, &wanted) : NULL;
    enum presence answer = PRESENCE_UNKNOWN;

    if (qp && connect_to_itself(qp, port))
        answer = ibv_query_qp_data_in_order(qp, IBV_WR_RDMA_WRITE, 0) == 1;
    if (qp)
        ibv_destroy_qp(qp);
    if (cq)
        ibv_destroy_cq(cq);
    if (pd)
        ibv_dealloc_pd(pd);
    return answer;
}

void features_find(struct ibv_context *context, const struct surveyed_port *port,
                   enum presence found[FEATURE_COUNT])
{
    const struct device_abilities *abilities = &port->abilities;
    unsigned flags = abilities->attributes.device_cap_flags;
    bool was_probed = port->verdict == PORT_USED || port->verdict == PORT_STANDBY;

    found[FEATURE_INLINE] = was_probed ? abilities->max_inline > 0 : PRESENCE_UNKNOWN;
    found[FEATURE_SRQ] = was_probed ? abilities->has_srq : PRESENCE_UNKNOWN;
    found[FEATURE_ATOMICS] = abilities->attributes.atomic_cap != IBV_ATOMIC_NONE;
    found[FEATURE_ORDERED] = context && port->verdict == PORT_USED && !port->port.is_iwarp
                                 ? places_in_order(context, port)
                                 : PRESENCE_UNKNOWN;
    found[FEATURE_APM] = apm_is_offered(&abilities->attributes, &port->port.attributes);
    found[FEATURE_XRC] = (flags & IBV_DEVICE_XRC) != 0;
}
