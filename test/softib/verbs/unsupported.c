/* Verbs that softib lacks. Left to the real library, they would follow its private pointers. */
#include "handle.h"

static void *refuse(void)
{
    errno = EOPNOTSUPP;
    return NULL;
}

EXPORTED int ibv_attach_mcast(UNUSED struct ibv_qp *qp, UNUSED const union ibv_gid *gid,
                              UNUSED uint16_t lid)
{
    return verb_result(EOPNOTSUPP);
}

EXPORTED int ibv_detach_mcast(UNUSED struct ibv_qp *qp, UNUSED const union ibv_gid *gid,
                              UNUSED uint16_t lid)
{
    return verb_result(EOPNOTSUPP);
}

EXPORTED int ibv_query_ece(UNUSED struct ibv_qp *qp, UNUSED struct ibv_ece *ece)
{
    return verb_result(EOPNOTSUPP);
}

EXPORTED int ibv_set_ece(UNUSED struct ibv_qp *qp, UNUSED struct ibv_ece *ece)
{
    return verb_result(EOPNOTSUPP);
}

EXPORTED int ibv_resolve_eth_l2_from_gid(UNUSED struct ibv_context *context,
                                         UNUSED struct ibv_ah_attr *attr,
                                         UNUSED uint8_t eth_mac[ETHERNET_LL_SIZE],
                                         UNUSED uint16_t *vid)
{
    return -verb_result(EOPNOTSUPP);
}

EXPORTED int ibv_rereg_mr(UNUSED struct ibv_mr *mr, UNUSED int flags, UNUSED struct ibv_pd *pd,
                          UNUSED void *addr, UNUSED size_t length, UNUSED int access)
{
    errno = EOPNOTSUPP;
    return IBV_REREG_MR_ERR_INPUT;
}

EXPORTED struct ibv_qp_ex *ibv_qp_to_qp_ex(UNUSED struct ibv_qp *qp)
{
    return refuse();
}

EXPORTED struct ibv_mr *ibv_reg_dmabuf_mr(UNUSED struct ibv_pd *pd, UNUSED uint64_t offset,
                                          UNUSED size_t length, UNUSED uint64_t iova, UNUSED int fd,
                                          UNUSED int access)
{
    return refuse();
}

EXPORTED struct ibv_context *ibv_import_device(UNUSED int cmd_fd)
{
    return refuse();
}

EXPORTED struct ibv_pd *ibv_import_pd(UNUSED struct ibv_context *context, UNUSED uint32_t pd_handle)
{
    return refuse();
}

EXPORTED struct ibv_mr *ibv_import_mr(UNUSED struct ibv_pd *pd, UNUSED uint32_t mr_handle)
{
    return refuse();
}

EXPORTED struct ibv_dm *ibv_import_dm(UNUSED struct ibv_context *context, UNUSED uint32_t dm_handle)
{
    return refuse();
}

/* Newer than some of the headers that this is built with. */
int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed);
EXPORTED int ibv_query_port_speed(UNUSED struct ibv_context *context, UNUSED uint32_t port_num,
                                  UNUSED uint64_t *port_speed)
{
    return verb_result(EOPNOTSUPP);
}
