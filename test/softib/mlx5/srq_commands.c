/* The commands of SRQs. */
#include "driver.h"

static uint32_t power_of_two_from(uint32_t least)
{
    uint32_t power = 1;

    while (power < least)
        power *= 2;
    return power;
}

/* The provider has checked the user's sizes, and then rounded them up. */
static struct ibv_srq *create_in_model(const struct device *device,
                                       const struct ib_uverbs_create_xsrq *request,
                                       struct user_object *object)
{
    struct ibv_srq_init_attr_ex init = {
        .srq_context = object,
        .attr.max_wr = MIN(request->max_wr, fabric->profile.max_srq_wr),
        .attr.max_sge = MIN(request->max_sge, fabric->profile.max_sge),
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
        .srq_type = request->srq_type,
        .pd = handle_lookup(device, OBJECT_PD, request->pd_handle),
    };

    if (request->srq_type == IBV_SRQT_XRC) {
        init.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        init.xrcd = handle_lookup(device, OBJECT_XRCD, request->xrcd_handle);
        init.cq = handle_lookup(device, OBJECT_CQ, request->cq_handle);
    }
    errno = EINVAL;
    return init.pd ? ibv_create_srq_ex(device->context, &init) : NULL;
}

static uint32_t attach_buffer(struct ibv_srq *verbs, struct client_queue queue)
{
    LOCK_UNTIL_RETURN();
    struct srq *srq = OBJECT_OF(verbs);

    srq->receives.capacity = queue.count - 1;
    srq->receives.max_sge = queue.stride / WQE_SEGMENT - 1;
    srq->receives.client = (struct client_rq){.queue = queue, .linked = true};
    return srq->object.number;
}

int create_xsrq(const struct command *command)
{
    const struct ib_uverbs_create_xsrq *request = command->in;
    const struct mlx5_ib_create_srq *memory = command->driver_in;
    struct client_queue queue;
    struct user_object *object;
    struct ibv_srq *srq;
    uint32_t number;

    if (request->max_wr >= MAX_QUEUE_LENGTH || request->max_sge >= MAX_RECEIVE_WQE / WQE_SEGMENT)
        return EINVAL;
    if (memory->flags)
        return EOPNOTSUPP;
    /* The command does not give the layout. The provider and the kernel each work it out. */
    queue = client_queue_at(
        memory->buf_addr, memory->db_addr, power_of_two_from(request->max_wr + 1),
        WQE_SEGMENT * power_of_two_from(1 + MAX(request->max_sge, 1)), memory->uidx);
    object = user_object_new(command->device, request->user_handle, &queue,
                             (size_t)queue.count * queue.stride);
    if (!object)
        return errno;
    srq = create_in_model(command->device, request, object);
    if (!srq) {
        user_object_free(command->device, object);
        return errno;
    }
    number = attach_buffer(srq, queue);
    ((struct mlx5_ib_create_srq_resp *)command->driver_out)->srqn = number;
    *(struct ib_uverbs_create_srq_resp *)command->out = (struct ib_uverbs_create_srq_resp){
        .srq_handle = srq->handle,
        .max_wr = queue.count - 1,
        .max_sge = request->max_sge,
        .srqn = number,
    };
    return 0;
}

int create_srq(const struct command *command)
{
    const struct ib_uverbs_create_srq *request = command->in;
    struct command extended = *command;

    extended.in = &(struct ib_uverbs_create_xsrq){
        .user_handle = request->user_handle,
        .srq_type = IBV_SRQT_BASIC,
        .pd_handle = request->pd_handle,
        .max_wr = request->max_wr,
        .max_sge = request->max_sge,
    };
    return create_xsrq(&extended);
}

int modify_srq(const struct command *command)
{
    const struct ib_uverbs_modify_srq *request = command->in;
    struct ibv_srq *srq = handle_lookup(command->device, OBJECT_SRQ, request->srq_handle);
    struct ibv_srq_attr attr = {.max_wr = request->max_wr, .srq_limit = request->srq_limit};

    return srq ? ibv_modify_srq(srq, &attr, request->attr_mask) : EINVAL;
}

int query_srq(const struct command *command)
{
    const struct ib_uverbs_query_srq *request = command->in;
    struct ibv_srq *srq = handle_lookup(command->device, OBJECT_SRQ, request->srq_handle);
    struct ibv_srq_attr attr;

    if (!srq || ibv_query_srq(srq, &attr) != 0)
        return srq ? errno : EINVAL;
    *(struct ib_uverbs_query_srq_resp *)command->out = (struct ib_uverbs_query_srq_resp){
        .max_wr = attr.max_wr, .max_sge = attr.max_sge, .srq_limit = attr.srq_limit};
    return 0;
}

int destroy_srq(const struct command *command)
{
    const struct ib_uverbs_destroy_srq *request = command->in;
    struct ibv_srq *srq = handle_lookup(command->device, OBJECT_SRQ, request->srq_handle);
    struct user_object *object = srq ? srq->srq_context : NULL;

    if (!srq || ibv_destroy_srq(srq) != 0)
        return srq ? errno : EINVAL;
    ((struct ib_uverbs_destroy_srq_resp *)command->out)->events_reported = object->async_events;
    user_object_free(command->device, object);
    return 0;
}
