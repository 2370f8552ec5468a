/* The verbs of completion queues. */
#include "test/softib/model/cq.h"
#include "handle.h"

static bool size_is_valid(int entries)
{
    return entries > 0 && (uint32_t)entries <= fabric->profile.max_cqe;
}

static int create_cq(struct ibv_cq *verbs, int vector)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = &context_behind(verbs->context)->mailbox.object;
    int error = command_error(VERB_CREATE_CQ, parent);
    struct cq *cq;

    if (error)
        return error;
    if (!size_is_valid(verbs->cqe))
        return EINVAL;
    if (vector < 0 || vector >= verbs->context->num_comp_vectors)
        return misuse("ibv_create_cq", "there is no completion vector %d", vector);
    if (verbs->channel && verbs->channel->context != verbs->context)
        return misuse("ibv_create_cq", "the channel belongs to another context");
    cq = object_new(OBJECT_CQ, sizeof(*cq), parent, verbs);
    cq->capacity = verbs->cqe;
    if (verbs->channel) {
        struct mailbox *channel = channel_behind(verbs->channel);

        channel->object.users++;
        cq->channel = ref_of(channel);
    }
    verbs->handle = ref_of(cq);
    return 0;
}

EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                      struct ibv_comp_channel *channel, int comp_vector)
{
    struct ibv_cq *verbs = handle_new(sizeof(*verbs));

    if (!verbs)
        return NULL;
    verbs->context = context;
    verbs->channel = channel;
    verbs->cq_context = cq_context;
    verbs->cqe = cqe;
    return handle_result(verbs, create_cq(verbs, comp_vector));
}

static int resize_cq(struct ibv_cq *verbs, int entries)
{
    LOCK_UNTIL_RETURN();
    struct cq *cq = OBJECT_OF(verbs);
    int error = command_error(VERB_RESIZE_CQ, cq);

    if (error)
        return error;
    if (!size_is_valid(entries) || (uint32_t)entries < cq->entries.length || cq->broken)
        return EINVAL;
    cq->capacity = verbs->cqe = entries;
    return 0;
}

EXPORTED int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    site_step(SOFTIB_STEP_CONTROL);
    return verb_result(resize_cq(cq, cqe));
}

EXPORTED int ibv_destroy_cq(struct ibv_cq *cq)
{
    return handle_destroy(VERB_DESTROY_CQ, cq, cq->handle);
}

int verbs_poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *wc)
{
    struct cq *cq = OBJECT_OF(verbs);
    int polled;

    /* Ranks spin here, and must not keep the lock from those with work to do. */
    if (!__atomic_load_n(&cq->entries.length, __ATOMIC_RELAXED))
        return __atomic_load_n(&cq->broken, __ATOMIC_RELAXED) ? -EIO : 0;
    arena_lock();
    polled = cq_poll(cq, count, wc);
    arena_unlock();
    return polled;
}

int verbs_req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
    LOCK_UNTIL_RETURN();
    struct cq *cq = OBJECT_OF(verbs);
    int error = injected_error(VERB_REQ_NOTIFY_CQ, &cq->object);

    if (!error && cq->arming != CQ_ARMED)
        cq->arming = solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED;
    return error;
}
