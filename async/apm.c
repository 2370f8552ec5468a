#include "async/apm.h"

bool apm_is_offered(const struct ibv_device_attr *device, const struct ibv_port_attr *port)
{
    /* Soft-RoCE advertises APM, but the kernel refuses an alternate path on any Ethernet port. */
    return (device->device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) &&
           port->link_layer != IBV_LINK_LAYER_ETHERNET;
}

int apm_load(struct ibv_qp *qp, const struct ibv_ah_attr *alternate, uint16_t pkey_index,
             uint8_t timeout)
{
    struct ibv_qp_attr attributes = {
        .path_mig_state = IBV_MIG_REARM,
        .alt_ah_attr = *alternate,
        .alt_port_num = alternate->port_num,
        .alt_pkey_index = pkey_index,
        .alt_timeout = timeout,
    };

    return ibv_modify_qp(qp, &attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
}

int apm_query(struct ibv_qp *qp, struct apm_status *status)
{
    struct ibv_qp_attr attributes;
    struct ibv_qp_init_attr unused;
    int error =
        ibv_query_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MIG_STATE, &unused);

    if (error)
        return error;
    status->armed =
        attributes.qp_state == IBV_QPS_RTS && attributes.path_mig_state == IBV_MIG_ARMED;
    status->path = attributes.ah_attr;
    return 0;
}

int apm_migrate(struct ibv_qp *qp)
{
    struct ibv_qp_attr attributes = {.path_mig_state = IBV_MIG_MIGRATED};

    return ibv_modify_qp(qp, &attributes, IBV_QP_PATH_MIG_STATE);
}
