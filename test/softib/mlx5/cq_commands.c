/* The commands of CQs and their channels. */
#include "driver.h"

int create_comp_channel(const struct command *command)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(command->device->context);
    int fd, error;

    if (!channel)
        return errno;
    fd = file_duplicate(channel->fd,
                        (struct file){FILE_CHANNEL, .device = command->device, .channel = channel});
    if (fd < 0) {
        error = errno;
        ibv_destroy_comp_channel(channel);
        return error;
    }
    ((struct ib_uverbs_create_comp_channel_resp *)command->out)->fd = fd;
    return 0;
}

/* The provider has rounded the size up, which must not take it over the profile's limit. */
static int size_to_check(uint32_t entries)
{
    uint32_t limit = fabric->profile.max_cqe;

    return entries / 2 < limit ? MIN(entries, limit) : entries;
}

static uint32_t attach_buffer(struct ibv_cq *verbs, struct client_queue queue, bool ignores_overrun)
{
    LOCK_UNTIL_RETURN();
    struct cq *cq = OBJECT_OF(verbs);

    cq->client.queue = queue;
    cq->client.ignores_overrun = ignores_overrun;
    ((uint32_t *)queue.record)[CQ_RECORD_ARMING] = NEVER_ARMED;
    return cq->object.number;
}

int create_cq_ex(const struct command *command)
{
    const struct ib_uverbs_ex_create_cq *request = command->in;
    const struct mlx5_ib_create_cq *memory = command->driver_in;
    const struct file *channel = file_find(request->comp_channel);
    struct ib_uverbs_ex_create_cq_resp *response = command->out;
    struct client_queue queue =
        client_queue_at(memory->buf_addr, memory->db_addr, request->cqe + 1, memory->cqe_size, 0);
    struct user_object *object;
    struct ibv_cq *cq;

    if (request->comp_channel >= 0 && (!channel || channel->kind != FILE_CHANNEL))
        return EBADF;
    if (!queue.count || !powerof2(queue.count) || (queue.stride != 64 && queue.stride != 128))
        return EINVAL;
    if (memory->cqe_comp_en || (request->flags & ~IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN))
        return EOPNOTSUPP;
    object = user_object_new(command->device, request->user_handle, &queue,
                             (size_t)queue.count * queue.stride);
    if (!object)
        return errno;
    cq = ibv_create_cq(command->device->context, size_to_check(request->cqe), object,
                       channel ? channel->channel : NULL, request->comp_vector);
    if (!cq) {
        user_object_free(command->device, object);
        return errno;
    }
    ((struct mlx5_ib_create_cq_resp *)command->driver_out)->cqn =
        attach_buffer(cq, queue, request->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN);
    response->base =
        (struct ib_uverbs_create_cq_resp){.cq_handle = cq->handle, .cqe = request->cqe};
    response->response_length = sizeof(*response);
    return 0;
}

int create_cq(const struct command *command)
{
    return forward_to_extended(create_cq_ex, command);
}

int resize_cq(const struct command *command)
{
    const struct ib_uverbs_resize_cq *request = command->in;
    const struct mlx5_ib_resize_cq *memory = command->driver_in;
    struct ibv_cq *verbs = handle_lookup(command->device, OBJECT_CQ, request->cq_handle);
    char *buffer = (char *)(uintptr_t)memory->buf_addr;
    uint32_t count = request->cqe + 1;
    struct cq *cq = verbs ? OBJECT_OF(verbs) : NULL;
    struct client_queue old;
    int error;

    if (!cq || !count || !powerof2(count) || memory->cqe_size != cq->client.queue.stride)
        return EINVAL;
    old = cq->client.queue;
    error = ibv_resize_cq(verbs, size_to_check(request->cqe));
    if (!error)
        error = user_object_repin(command->device, verbs->cq_context, buffer,
                                  (size_t)count * old.stride);
    if (error)
        return error;
    arena_lock();
    error = cqe_switch_buffer(cq, buffer, count) ? 0 : EINVAL;
    arena_unlock();
    if (error)
        user_object_repin(command->device, verbs->cq_context, old.buffer,
                          (size_t)old.count * old.stride);
    ((struct ib_uverbs_resize_cq_resp *)command->out)->cqe = request->cqe;
    return error;
}

int destroy_cq(const struct command *command)
{
    const struct ib_uverbs_destroy_cq *request = command->in;
    struct ib_uverbs_destroy_cq_resp *response = command->out;
    struct ibv_cq *cq = handle_lookup(command->device, OBJECT_CQ, request->cq_handle);
    struct user_object *object = cq ? cq->cq_context : NULL;

    if (!cq || ibv_destroy_cq(cq) != 0)
        return cq ? errno : EINVAL;
    response->async_events_reported = object->async_events;
    response->comp_events_reported = object->completion_events;
    user_object_free(command->device, object);
    return 0;
}
