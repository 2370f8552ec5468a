/* Fetching and acknowledging events, and completion channels. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "handle.h"

int mailbox_open(struct mailbox *mailbox, int *fd)
{
    int error;

    *fd = eventfd(0, EFD_CLOEXEC);
    error = *fd < 0 ? errno : 0;
    arena_lock();
    mailbox->fd = *fd;
    arena_unlock();
    if (!error)
        error = site_share_mailbox(mailbox);

    arena_lock();
    if (error)
        object_destroy(&mailbox->object);
    else
        mailbox_signal(mailbox); /* for an event that came before there was a descriptor */
    arena_unlock();
    if (error && *fd >= 0)
        close(*fd);
    return error;
}

/* Returns false, with errno set, where a read of the descriptor would fail. */
static bool wait_for_event(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    if (flags < 0)
        return false;
    if (flags & O_NONBLOCK) {
        errno = EAGAIN;
        return false;
    }
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) >= 0 || errno == EINTR;
}

struct object *verbs_event_subject(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return OBJECT_OF(event->element.cq);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return OBJECT_OF(event->element.srq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return OBJECT_OF(event->element.qp);
    default:
        return NULL;
    }
}

void softib_raise_event(struct ibv_context *context, const struct ibv_async_event *event)
{
    LOCK_UNTIL_RETURN();
    struct object *subject = verbs_event_subject(event);

    if (subject)
        event_deliver(subject, event->event_type, 0);
    else
        event_deliver(&context_behind(context)->mailbox.object, event->event_type,
                      event->element.port_num);
}

static bool fetch_async_event(struct ibv_context *context, struct ibv_async_event *verbs)
{
    LOCK_UNTIL_RETURN();
    const struct object *subject;
    struct event event;

    if (!mailbox_fetch(&context_behind(context)->mailbox, &event))
        return false;
    subject = at(event.subject);
    *verbs = (struct ibv_async_event){.event_type = event.type};
    if (subject->kind == OBJECT_QP || subject->kind == OBJECT_HOLD)
        verbs->element.qp = subject->handle;
    else if (subject->kind == OBJECT_CQ)
        verbs->element.cq = subject->handle;
    else if (subject->kind == OBJECT_SRQ)
        verbs->element.srq = subject->handle;
    else
        verbs->element.port_num = event.port;
    return true;
}

EXPORTED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    while (!fetch_async_event(context, event))
        if (!wait_for_event(context->async_fd))
            return -1;
    return 0;
}

static void acknowledge(const char *call, struct object *subject, unsigned count)
{
    if (count > subject->unacknowledged_events)
        misuse(call, "more events were acknowledged than fetched");
    subject->unacknowledged_events -= MIN(count, subject->unacknowledged_events);
}

EXPORTED void ibv_ack_async_event(struct ibv_async_event *event)
{
    LOCK_UNTIL_RETURN();
    struct object *subject = verbs_event_subject(event);

    if (subject)
        acknowledge("ibv_ack_async_event", subject, 1);
}

static int create_channel(struct channel_handle *handle, struct ibv_context *context)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = &context_behind(context)->mailbox.object;
    int error = command_error(VERB_CREATE_COMP_CHANNEL, parent);

    if (error)
        return error;
    handle->verbs.context = context;
    handle->ref = ref_of(object_new(OBJECT_CHANNEL, sizeof(struct mailbox), parent, handle));
    return 0;
}

EXPORTED struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct channel_handle *handle = handle_new(sizeof(*handle));
    int error = handle ? create_channel(handle, context) : ENOMEM;

    if (!error)
        error = mailbox_open(at(handle->ref), &handle->verbs.fd);
    return handle_result(handle, error);
}

EXPORTED int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    int fd = channel->fd;
    int error =
        handle_destroy(VERB_DESTROY_COMP_CHANNEL, channel, ((struct channel_handle *)channel)->ref);

    if (!error)
        close(fd);
    return error;
}

static struct ibv_cq *fetch_cq_event(struct ibv_comp_channel *channel)
{
    LOCK_UNTIL_RETURN();
    struct event event;

    if (!mailbox_fetch(channel_behind(channel), &event))
        return NULL;
    return ((struct object *)at(event.subject))->handle;
}

EXPORTED int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
                              void **cq_context)
{
    struct ibv_cq *notified;

    while (!(notified = fetch_cq_event(channel)))
        if (!wait_for_event(channel->fd))
            return -1;
    *cq = notified;
    *cq_context = notified->cq_context;
    return 0;
}

EXPORTED void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
    LOCK_UNTIL_RETURN();

    acknowledge("ibv_ack_cq_events", OBJECT_OF(cq), nevents);
}
