/* The commands of a context, and of the objects that have no queue. */
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define FIRMWARE_VERSION (UINT64_C(20) << 32 | 31 << 16 | 1014)

int get_context(const struct command *command)
{
    struct ib_uverbs_get_context_resp *response = command->out;
    struct device *device = command->device;
    int fd = file_duplicate(device->context->async_fd,
                            (struct file){FILE_ASYNC_EVENTS, .device = device});

    if (fd < 0)
        return errno;
    response->async_fd = fd;
    response->num_comp_vectors = device->context->num_comp_vectors;
    /* With no registers given here, the provider asks for each UAR that it needs. */
    *(struct mlx5_ib_alloc_ucontext_resp *)command->driver_out =
        (struct mlx5_ib_alloc_ucontext_resp){
            .qp_tab_size = fabric->profile.max_qp,
            .bf_reg_size = BLUEFLAME_REGISTER,
            .cache_line_size = CACHE_LINE,
            .max_sq_desc_sz = MAX_SEND_WQE,
            .max_rq_desc_sz = MAX_RECEIVE_WQE,
            .max_send_wqebb = MAX_QUEUE_LENGTH,
            .max_recv_wr = MAX_QUEUE_LENGTH,
            .max_srq_recv_wr = device_profile(device).max_srq_wr,
            .num_ports = fabric->ports_per_adapter,
            .response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp),
            .cqe_version = 1,
            .cmds_supp_uhw =
                MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
            .log_uar_size = 12,
            .num_uars_per_page = 1,
        };
    return 0;
}

/* The older form of the response is the start of the extended one. */
int query_device(const struct command *command)
{
    struct ib_uverbs_ex_query_device_resp *response = command->out;
    struct ibv_device_attr attr;
    int error = ibv_query_device(command->device->context, &attr);

    if (error)
        return error;
    response->response_length = MIN(command->out_size, sizeof(*response));
    response->device_cap_flags_ex = attr.device_cap_flags;
    response->base = (struct ib_uverbs_query_device_resp){
        .fw_ver = FIRMWARE_VERSION,
        .node_guid = attr.node_guid,
        .sys_image_guid = attr.sys_image_guid,
        .max_mr_size = attr.max_mr_size,
        .page_size_cap = attr.page_size_cap,
        .vendor_id = attr.vendor_id,
        .vendor_part_id = attr.vendor_part_id,
        .max_qp = attr.max_qp,
        .max_qp_wr = attr.max_qp_wr,
        .device_cap_flags = attr.device_cap_flags,
        .max_sge = attr.max_sge,
        .max_sge_rd = attr.max_sge_rd,
        .max_cq = attr.max_cq,
        .max_cqe = attr.max_cqe,
        .max_mr = attr.max_mr,
        .max_pd = attr.max_pd,
        .max_qp_rd_atom = attr.max_qp_rd_atom,
        .max_res_rd_atom = attr.max_res_rd_atom,
        .max_qp_init_rd_atom = attr.max_qp_init_rd_atom,
        .atomic_cap = attr.atomic_cap,
        .max_ah = attr.max_ah,
        .max_srq = attr.max_srq,
        .max_srq_wr = attr.max_srq_wr,
        .max_srq_sge = attr.max_srq_sge,
        .max_pkeys = attr.max_pkeys,
        .phys_port_cnt = attr.phys_port_cnt,
    };
    return 0;
}

int query_port(const struct command *command)
{
    const struct ib_uverbs_query_port *request = command->in;
    struct ibv_port_attr attr;
    int error = verbs_query_port(command->device->context, request->port_num, &attr, sizeof(attr));

    if (error)
        return error;
    *(struct ib_uverbs_query_port_resp *)command->out = (struct ib_uverbs_query_port_resp){
        .port_cap_flags = attr.port_cap_flags,
        .max_msg_sz = attr.max_msg_sz,
        .gid_tbl_len = attr.gid_tbl_len,
        .pkey_tbl_len = attr.pkey_tbl_len,
        .lid = attr.lid,
        .sm_lid = attr.sm_lid,
        .state = attr.state,
        .max_mtu = attr.max_mtu,
        .active_mtu = attr.active_mtu,
        .lmc = attr.lmc,
        .max_vl_num = attr.max_vl_num,
        .active_width = attr.active_width,
        .active_speed = attr.active_speed,
        .phys_state = attr.phys_state,
        .link_layer = attr.link_layer,
        .flags = attr.flags,
    };
    return 0;
}

int alloc_pd(const struct command *command)
{
    struct ibv_pd *pd = ibv_alloc_pd(command->device->context);

    if (!pd)
        return errno;
    ((struct ib_uverbs_alloc_pd_resp *)command->out)->pd_handle = pd->handle;
    ((struct mlx5_ib_alloc_pd_resp *)command->driver_out)->pdn = pd->handle & NUMBER_MASK;
    return 0;
}

int dealloc_pd(const struct command *command)
{
    const struct ib_uverbs_dealloc_pd *request = command->in;
    struct ibv_pd *pd = handle_lookup(command->device, OBJECT_PD, request->pd_handle);

    return pd ? ibv_dealloc_pd(pd) : EINVAL;
}

int reg_mr(const struct command *command)
{
    const struct ib_uverbs_reg_mr *request = command->in;
    struct ibv_pd *pd = handle_lookup(command->device, OBJECT_PD, request->pd_handle);
    struct ibv_mr *mr;

    if (!pd || (request->start ^ request->hca_va) % getpagesize())
        return EINVAL;
    mr = ibv_reg_mr_iova2(pd, (void *)(uintptr_t)request->start, request->length, request->hca_va,
                          request->access_flags);
    if (!mr)
        return errno;
    *(struct ib_uverbs_reg_mr_resp *)command->out =
        (struct ib_uverbs_reg_mr_resp){.mr_handle = mr->handle, .lkey = mr->lkey, .rkey = mr->rkey};
    return 0;
}

int dereg_mr(const struct command *command)
{
    const struct ib_uverbs_dereg_mr *request = command->in;
    struct ibv_mr *mr = handle_lookup(command->device, OBJECT_MR, request->mr_handle);

    return mr ? ibv_dereg_mr(mr) : EINVAL;
}

/* The provider asks only on RoCE, to have the neighbour found. Each WQE carries the path itself. */
int create_ah(const struct command *command)
{
    const struct ib_uverbs_create_ah *request = command->in;
    struct ibv_pd *pd = handle_lookup(command->device, OBJECT_PD, request->pd_handle);
    struct ibv_ah_attr attr = {
        .grh.sgid_index = request->attr.grh.sgid_index,
        .sl = request->attr.sl,
        .is_global = request->attr.is_global,
        .port_num = request->attr.port_num,
    };
    struct ibv_ah *ah;

    if (!pd)
        return EINVAL;
    memcpy(attr.grh.dgid.raw, request->attr.grh.dgid, sizeof(attr.grh.dgid.raw));
    ah = ibv_create_ah(pd, &attr);
    if (!ah)
        return errno;
    ((struct ib_uverbs_create_ah_resp *)command->out)->ah_handle = ah->handle;
    return 0;
}

int destroy_ah(const struct command *command)
{
    const struct ib_uverbs_destroy_ah *request = command->in;
    struct ibv_ah *ah = handle_lookup(command->device, OBJECT_AH, request->ah_handle);

    return ah ? ibv_destroy_ah(ah) : EINVAL;
}

int open_xrcd(const struct command *command)
{
    const struct ib_uverbs_open_xrcd *request = command->in;
    struct ibv_xrcd_init_attr init = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = request->fd,
        .oflags = request->oflags,
    };
    struct ibv_xrcd *xrcd = ibv_open_xrcd(command->device->context, &init);

    if (!xrcd)
        return errno;
    ((struct ib_uverbs_open_xrcd_resp *)command->out)->xrcd_handle = ref_of(xrcd_behind(xrcd));
    return 0;
}

int close_xrcd(const struct command *command)
{
    const struct ib_uverbs_close_xrcd *request = command->in;
    struct ibv_xrcd *xrcd = handle_lookup(command->device, OBJECT_XRCD, request->xrcd_handle);

    return xrcd ? ibv_close_xrcd(xrcd) : EINVAL;
}
