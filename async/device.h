/*
 * A verbs device's asynchronous events, read on the base. Each is copied and acknowledged before
 * the handler sees it, so a handler may destroy the object, or remove the device.
 */
#ifndef ASYNC_DEVICE_H
#define ASYNC_DEVICE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "async/base.h"

/* What an event asks of the device's owner. One table maps every ibv_event_type to one. */
enum async_action {
    ASYNC_NOTICE,        /* routine or unknown: only counted */
    ASYNC_PORT_CHANGED,  /* `port`: state, LID, GID, P_Key or subnet manager; query it again */
    ASYNC_QP_FAILED,     /* `qp`: in error, or its migration failed */
    ASYNC_QP_MIGRATED,   /* `qp`: now on its alternate path */
    ASYNC_QP_DRAINED,    /* `qp`: will take no more from its shared receive queue */
    ASYNC_SRQ_LOW,       /* grow the shared receive queue and arm its limit again */
    ASYNC_DEVICE_FAILED, /* the device, or a CQ or SRQ of it, is beyond use */
};

/*
 * The qp_context of a queue pair on a watched device is one of these, inside its owner, or NULL.
 * So the ignore mark dies with the queue pair, and cannot match a later one.
 */
struct async_qp {
    bool ignore_errors; /* ASYNC_QP_FAILED is acknowledged and dropped */
};

struct async_event {
    enum ibv_event_type type;
    enum async_action action;
    uint8_t port;
    struct async_qp *qp; /* never NULL for the three QP actions: without one it is a notice */
};

typedef void async_event_handler(void *argument, const struct async_event *event);

/* Returns NULL with errno set. A descriptor that fails is reported once, as ASYNC_DEVICE_FAILED. */
struct async_device *async_device_add(struct async_base *base, struct ibv_context *context,
                                      async_event_handler *handler, void *argument);
void async_device_remove(struct async_device *device);

#endif
