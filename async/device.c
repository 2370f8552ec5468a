#include "async/device.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

/* A storm must not hold up progress. The watch is level-triggered, so the rest keeps. */
enum { EVENTS_PER_RUN = 256 };

struct async_device {
    struct async_base *base;
    struct ibv_context *context;
    async_event_handler *handler;
    void *argument;
    async_id watch;
    bool reading, removed;
};

/* docs/async.md repeats this table. A type that is not in it is a notice. */
static const enum async_action actions[] = {
    [IBV_EVENT_PORT_ACTIVE] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_PORT_ERR] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_LID_CHANGE] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_GID_CHANGE] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_PKEY_CHANGE] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_SM_CHANGE] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_CLIENT_REREGISTER] = ASYNC_PORT_CHANGED,
    [IBV_EVENT_QP_FATAL] = ASYNC_QP_FAILED,
    [IBV_EVENT_QP_REQ_ERR] = ASYNC_QP_FAILED,
    [IBV_EVENT_QP_ACCESS_ERR] = ASYNC_QP_FAILED,
    [IBV_EVENT_PATH_MIG_ERR] = ASYNC_QP_FAILED,
    [IBV_EVENT_PATH_MIG] = ASYNC_QP_MIGRATED,
    [IBV_EVENT_QP_LAST_WQE_REACHED] = ASYNC_QP_DRAINED,
    [IBV_EVENT_SRQ_LIMIT_REACHED] = ASYNC_SRQ_LOW,
    [IBV_EVENT_SRQ_ERR] = ASYNC_DEVICE_FAILED,
    [IBV_EVENT_CQ_ERR] = ASYNC_DEVICE_FAILED,
    [IBV_EVENT_DEVICE_FATAL] = ASYNC_DEVICE_FAILED,
    [IBV_EVENT_COMM_EST] = ASYNC_NOTICE,
    [IBV_EVENT_SQ_DRAINED] = ASYNC_NOTICE,
    [IBV_EVENT_WQ_FATAL] = ASYNC_NOTICE,
};

/* Returns false for an event to drop. The object may be read only until it is acknowledged. */
static bool translate(const struct ibv_async_event *raw, struct async_event *event)
{
    size_t type = raw->event_type;

    *event = (struct async_event){
        .type = raw->event_type,
        .action = type < ARRAY_LENGTH(actions) ? actions[type] : ASYNC_NOTICE,
    };
    switch (event->action) {
    case ASYNC_PORT_CHANGED:
        event->port = raw->element.port_num;
        return true;
    case ASYNC_QP_FAILED:
    case ASYNC_QP_MIGRATED:
    case ASYNC_QP_DRAINED:
        event->qp = raw->element.qp->qp_context;
        if (!event->qp)
            event->action = ASYNC_NOTICE;
        return event->action != ASYNC_QP_FAILED || !event->qp->ignore_errors;
    default:
        return true;
    }
}

static void report_broken_descriptor(struct async_device *device)
{
    struct async_event event = {.type = IBV_EVENT_DEVICE_FATAL, .action = ASYNC_DEVICE_FAILED};

    async_watch_change(device->base, device->watch, 0);
    device->handler(device->argument, &event);
}

/* Returns false when there is nothing more to read. */
static bool read_event(struct async_device *device)
{
    struct ibv_async_event raw;
    struct async_event event;

    errno = 0; /* a short read sets none */
    if (ibv_get_async_event(device->context, &raw)) {
        if (errno != EAGAIN && errno != EINTR)
            report_broken_descriptor(device);
        return false;
    }
    bool wanted = translate(&raw, &event);
    ibv_ack_async_event(&raw);
    if (wanted)
        device->handler(device->argument, &event);
    return true;
}

static void on_readable(void *argument)
{
    struct async_device *device = argument;

    device->reading = true;
    for (int i = 0; i < EVENTS_PER_RUN && !device->removed; i++)
        if (!read_event(device))
            break;
    device->reading = false;
    if (device->removed)
        free(device);
}

struct async_device *async_device_add(struct async_base *base, struct ibv_context *context,
                                      async_event_handler *handler, void *argument)
{
    int flags = fcntl(context->async_fd, F_GETFL);

    if (flags < 0 || fcntl(context->async_fd, F_SETFL, flags | O_NONBLOCK) < 0)
        return NULL;

    struct async_device *device = malloc(sizeof(*device));
    if (!device)
        return NULL;
    *device = (struct async_device){
        .base = base, .context = context, .handler = handler, .argument = argument};

    /* Enabled in a second step: another thread may be polling, and the reader needs the id. */
    device->watch = async_watch_add(base, context->async_fd, 0, on_readable, device);
    if (!device->watch) {
        free(device);
        errno = ENOMEM;
        return NULL;
    }
    async_watch_change(base, device->watch, ASYNC_READABLE);
    return device;
}

void async_device_remove(struct async_device *device)
{
    async_remove(device->base, device->watch, true);
    /* After that wait, a reader still at work can only be our caller. */
    if (device->reading)
        device->removed = true;
    else
        free(device);
}
