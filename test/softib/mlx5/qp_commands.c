/* The commands of QPs. */
#include <string.h>

#include "driver.h"

enum {
    KNOWN_FLAGS =
        MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE | MLX5_QP_FLAG_UAR_PAGE_INDEX,
};

/* The provider has raised the inline size to fill a WQE, which must not take it over the limit. */
static uint32_t inline_size_to_check(const struct ib_uverbs_ex_create_qp *request, uint32_t limit)
{
    uint32_t size = request->max_inline_data;

    return size < MAX(limit, request->max_send_sge * WQE_SEGMENT) + WQE_BLOCK ? MIN(size, limit)
                                                                              : size;
}

static struct ibv_qp *create_in_model(const struct device *device,
                                      const struct ib_uverbs_ex_create_qp *request,
                                      struct user_object *object)
{
    struct ibv_qp_init_attr_ex init = {.qp_context = object, .qp_type = request->qp_type};

    if (request->qp_type == IBV_QPT_XRC_RECV) {
        init.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        init.xrcd = handle_lookup(device, OBJECT_XRCD, request->pd_handle);
    } else {
        init.comp_mask = IBV_QP_INIT_ATTR_PD;
        init.pd = handle_lookup(device, OBJECT_PD, request->pd_handle);
        init.send_cq = handle_lookup(device, OBJECT_CQ, request->send_cq_handle);
        init.recv_cq = handle_lookup(device, OBJECT_CQ, request->recv_cq_handle);
        init.srq = request->is_srq ? handle_lookup(device, OBJECT_SRQ, request->srq_handle) : NULL;
        init.cap = (struct ibv_qp_cap){
            .max_send_wr = request->max_send_wr,
            .max_recv_wr = request->max_recv_wr,
            .max_send_sge = request->max_send_sge,
            .max_recv_sge = request->max_recv_sge,
            .max_inline_data = inline_size_to_check(request, device_profile(device).max_inline),
        };
    }
    return verbs_create_qp_ex(device->context, &init);
}

/* A QP's buffer is its receive queue, and then its send queue. */
static bool attach_buffer(struct ibv_qp *verbs, const struct mlx5_ib_create_qp *memory,
                          struct client_queue receives)
{
    LOCK_UNTIL_RETURN();
    struct qp *qp = OBJECT_OF(verbs);
    struct object *uar = uar_find(at(qp->object.context), memory->bfreg_index);

    if (!uar)
        return false;
    qp->receives.capacity = qp->cap.max_recv_wr = receives.count;
    qp->receives.max_sge = qp->cap.max_recv_sge =
        receives.count ? receives.stride / WQE_SEGMENT : 0;
    qp->receives.client.queue = receives;
    qp->receives.client.scatters =
        qp->type == IBV_QPT_RC && (memory->flags & MLX5_QP_FLAG_SCATTER_CQE);
    qp->cap.max_send_wr = memory->sq_wqe_count;
    qp->cap.max_send_sge = MAX_SGE;
    qp->client.queue =
        client_queue_at(memory->buf_addr + (size_t)receives.count * receives.stride,
                        memory->db_addr, memory->sq_wqe_count, WQE_BLOCK, memory->uidx);
    uar_attach(uar, qp);
    return true;
}

static bool layout_is_valid(const struct mlx5_ib_create_qp *memory)
{
    return powerof2(memory->sq_wqe_count) && powerof2(memory->rq_wqe_count) &&
           MAX(memory->sq_wqe_count, memory->rq_wqe_count) <= MAX_QUEUE_LENGTH &&
           memory->rq_wqe_shift <= (unsigned)__builtin_ctz(MAX_RECEIVE_WQE);
}

int create_qp_ex(const struct command *command)
{
    const struct ib_uverbs_ex_create_qp *request = command->in;
    const struct mlx5_ib_create_qp *memory = command->driver_in;
    struct ib_uverbs_ex_create_qp_resp *response = command->out;
    bool has_queues = request->qp_type != IBV_QPT_XRC_RECV;
    struct client_queue receives;
    struct user_object *object;
    struct ibv_qp *qp;
    size_t size;

    if (request->create_flags || request->comp_mask || (memory->flags & ~KNOWN_FLAGS))
        return EOPNOTSUPP;
    if (!layout_is_valid(memory))
        return EINVAL;
    receives = client_queue_at(memory->buf_addr, memory->db_addr, memory->rq_wqe_count,
                               1U << memory->rq_wqe_shift, memory->uidx);
    size = (size_t)receives.count * receives.stride + (size_t)memory->sq_wqe_count * WQE_BLOCK;
    object =
        user_object_new(command->device, request->user_handle, &receives, has_queues ? size : 0);
    if (!object)
        return errno;
    qp = create_in_model(command->device, request, object);
    if (qp && has_queues && !attach_buffer(qp, memory, receives)) {
        ibv_destroy_qp(qp);
        qp = NULL;
        errno = EINVAL;
    }
    if (!qp) {
        user_object_free(command->device, object);
        return errno;
    }
    response->response_length = sizeof(*response);
    response->base = (struct ib_uverbs_create_qp_resp){
        .qp_handle = qp->handle,
        .qpn = qp->qp_num,
        .max_send_wr = request->max_send_wr,
        .max_recv_wr = request->max_recv_wr,
        .max_send_sge = request->max_send_sge,
        .max_recv_sge = request->max_recv_sge,
        .max_inline_data = request->max_inline_data,
    };
    return 0;
}

int create_qp(const struct command *command)
{
    return forward_to_extended(create_qp_ex, command);
}

int open_qp(const struct command *command)
{
    const struct ib_uverbs_open_qp *request = command->in;
    struct user_object *object = user_object_new(command->device, request->user_handle, NULL, 0);
    struct ibv_qp_open_attr attr = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT |
                     IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = request->qpn,
        .xrcd = handle_lookup(command->device, OBJECT_XRCD, request->pd_handle),
        .qp_context = object,
        .qp_type = request->qp_type,
    };
    struct ibv_qp *qp;

    if (!object)
        return errno;
    qp = ibv_open_qp(command->device->context, &attr);
    if (!qp) {
        user_object_free(command->device, object);
        return errno;
    }
    *(struct ib_uverbs_create_qp_resp *)command->out =
        (struct ib_uverbs_create_qp_resp){.qp_handle = qp->handle, .qpn = qp->qp_num};
    return 0;
}

/* The fields that have the same names in the kernel's structures as in those of libibverbs. */
#define SHARED_QP_FIELDS(from)                                                                     \
    .qp_state = (from).qp_state, .cur_qp_state = (from).cur_qp_state, .path_mtu = (from).path_mtu, \
    .path_mig_state = (from).path_mig_state, .qkey = (from).qkey, .rq_psn = (from).rq_psn,         \
    .sq_psn = (from).sq_psn, .dest_qp_num = (from).dest_qp_num,                                    \
    .qp_access_flags = (from).qp_access_flags, .pkey_index = (from).pkey_index,                    \
    .alt_pkey_index = (from).alt_pkey_index, .max_rd_atomic = (from).max_rd_atomic,                \
    .max_dest_rd_atomic = (from).max_dest_rd_atomic, .min_rnr_timer = (from).min_rnr_timer,        \
    .port_num = (from).port_num, .timeout = (from).timeout, .retry_cnt = (from).retry_cnt,         \
    .rnr_retry = (from).rnr_retry, .alt_port_num = (from).alt_port_num,                            \
    .alt_timeout = (from).alt_timeout
#define SHARED_PATH_FIELDS(from)                                                                   \
    .dlid = (from).dlid, .sl = (from).sl, .src_path_bits = (from).src_path_bits,                   \
    .static_rate = (from).static_rate, .is_global = (from).is_global, .port_num = (from).port_num
#define SHARED_GRH_FIELDS(from)                                                                    \
    .flow_label = (from).flow_label, .sgid_index = (from).sgid_index,                              \
    .hop_limit = (from).hop_limit, .traffic_class = (from).traffic_class

static struct ibv_ah_attr decode_path(const struct ib_uverbs_qp_dest *dest)
{
    struct ibv_ah_attr path = {SHARED_PATH_FIELDS(*dest), .grh = {SHARED_GRH_FIELDS(*dest)}};

    memcpy(path.grh.dgid.raw, dest->dgid, sizeof(dest->dgid));
    return path;
}

static struct ib_uverbs_qp_dest encode_path(const struct ibv_ah_attr *path)
{
    struct ib_uverbs_qp_dest dest = {SHARED_PATH_FIELDS(*path), SHARED_GRH_FIELDS(path->grh)};

    memcpy(dest.dgid, path->grh.dgid.raw, sizeof(dest.dgid));
    return dest;
}

int modify_qp(const struct command *command)
{
    LOCK_UNTIL_RETURN();
    const struct ib_uverbs_modify_qp *request = command->in;
    struct ibv_qp *verbs = handle_lookup(command->device, OBJECT_QP, request->qp_handle);
    struct ibv_qp_attr attr = {
        SHARED_QP_FIELDS(*request),
        .ah_attr = decode_path(&request->dest),
        .alt_ah_attr = decode_path(&request->alt_dest),
    };

    if (!verbs || ibv_modify_qp(verbs, &attr, request->attr_mask) != 0)
        return verbs ? errno : EINVAL;
    /* The provider does this too, but by then the model might have read the old counts. */
    if (verbs->qp_type != IBV_QPT_XRC_RECV && (request->attr_mask & IBV_QP_STATE) &&
        attr.qp_state == IBV_QPS_RESET)
        memset(((struct qp *)OBJECT_OF(verbs))->client.queue.record, 0, 2 * sizeof(__be32));
    return 0;
}

int query_qp(const struct command *command)
{
    const struct ib_uverbs_query_qp *request = command->in;
    struct ibv_qp *qp = handle_lookup(command->device, OBJECT_QP, request->qp_handle);
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    if (!qp || ibv_query_qp(qp, &attr, request->attr_mask, &init) != 0)
        return qp ? errno : EINVAL;
    /* The provider fills in the sizes of the send queue. */
    *(struct ib_uverbs_query_qp_resp *)command->out = (struct ib_uverbs_query_qp_resp){
        SHARED_QP_FIELDS(attr),
        .dest = encode_path(&attr.ah_attr),
        .alt_dest = encode_path(&attr.alt_ah_attr),
        .max_recv_wr = init.cap.max_recv_wr,
        .max_recv_sge = init.cap.max_recv_sge,
        .sq_sig_all = init.sq_sig_all,
    };
    return 0;
}

int destroy_qp(const struct command *command)
{
    const struct ib_uverbs_destroy_qp *request = command->in;
    struct ibv_qp *qp = handle_lookup(command->device, OBJECT_QP, request->qp_handle);
    struct user_object *object = qp ? qp->qp_context : NULL;

    if (!qp || ibv_destroy_qp(qp) != 0)
        return qp ? errno : EINVAL;
    ((struct ib_uverbs_destroy_qp_resp *)command->out)->events_reported = object->async_events;
    user_object_free(command->device, object);
    return 0;
}
