#include "test/direct/device.h"

#include "common/verbs/loopback.h"

void device_start(struct device *device)
{
    struct config config;

    *device = (struct device){.context = device_open("mlx5_0"),
                              .abilities = {.max_inline = MOST_INLINE, .has_srq = true}};
    require(device->context && (device->pd = ibv_alloc_pd(device->context)));
    require(config_load(&config, config_from_environment, NULL, &(struct log){0}));
    require(port_query(device->context, 1, &config, &device->port) == 0);
}

void device_stop(struct device *device)
{
    assert_int_equal(ibv_dealloc_pd(device->pd), 0);
    assert_int_equal(ibv_close_device(device->context), 0);
}

struct ibv_qp *device_qp(const struct device *device, const struct cq *cq, enum ibv_qp_type type,
                         struct ibv_srq *srq)
{
    bool receives = !srq && type != IBV_QPT_XRC_SEND;
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq->verbs,
        .recv_cq = type == IBV_QPT_XRC_SEND ? NULL : cq->verbs,
        .srq = srq,
        .cap = {DEPTH, receives ? DEPTH : 0, 1, receives, MOST_INLINE},
        .qp_type = type};
    struct ibv_qp *qp = qp_create_plain(cq->pd, &wanted);

    require(qp);
    if (type == IBV_QPT_UD)
        require(qp_start_ud(qp, 1, 0, QKEY) == 0);
    else
        require(
            loopback_connect(qp, &device->port, (struct loopback_options){.allows_reads = true}));
    return qp;
}
