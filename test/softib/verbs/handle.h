/*
 * From the structures that a client holds to the objects of the model. Most have a `handle` field,
 * which holds the reference. They are allocated and freed outside the lock.
 */
#ifndef SOFTIB_VERBS_HANDLE_H
#define SOFTIB_VERBS_HANDLE_H

#include <errno.h>
#include <stdlib.h>

#include "site.h"
#include "test/softib/model/report.h"

#define EXPORTED __attribute__((visibility("default")))

/* The place, after a host's adapters, of the device that will not open. */
enum { LOCKED_DEVICE = MAX_ADAPTERS };

struct context_handle {
    ref_t ref;
    struct verbs_context verbs;
};

struct channel_handle {
    struct ibv_comp_channel verbs;
    ref_t ref;
};

struct xrcd_handle {
    struct ibv_xrcd verbs;
    ref_t ref;
    int inode_fd; /* or -1 */
};

void report_stale_handle(void) __attribute__((noreturn));

static inline void *object_behind(const void *handle, ref_t ref)
{
    struct object *object = at(ref);

    if (unlikely(ref >= ARENA_SIZE / CACHE_LINE || object->handle != handle))
        report_stale_handle();
    return object;
}

#define OBJECT_OF(verbs) object_behind(verbs, (verbs)->handle)

static inline struct context *context_behind(struct ibv_context *verbs)
{
    return object_behind(verbs, CONTAINER_OF(verbs, struct context_handle, verbs.context)->ref);
}

static inline struct mailbox *channel_behind(struct ibv_comp_channel *verbs)
{
    return object_behind(verbs, ((struct channel_handle *)verbs)->ref);
}

static inline struct xrcd *xrcd_behind(struct ibv_xrcd *verbs)
{
    return object_behind(verbs, ((struct xrcd_handle *)verbs)->ref);
}

static inline int injected_error(enum verb verb, const struct object *object)
{
    return call_injected_error(verb, object->adapter / fabric->adapters_per_host);
}

/* Under the lock: the error of a verb that needs the adapter, before it does anything; or 0. */
int command_error(enum verb verb, const void *object);

/* Starts a verb that creates something, and returns its zeroed handle. */
void *handle_new(size_t size);
/* Ends that verb. With an error, frees the handle, sets errno and returns NULL. */
void *handle_result(void *handle, int error);
/* The whole of a verb that destroys something. */
int handle_destroy(enum verb verb, void *handle, ref_t ref);

/* Sets errno too, as libibverbs does. */
static inline int verb_result(int error)
{
    if (error)
        errno = error;
    return error;
}

/* What the inline functions of verbs.h call through a context */
int verbs_query_device_ex(struct ibv_context *verbs, const struct ibv_query_device_ex_input *input,
                          struct ibv_device_attr_ex *attr, size_t size);
int verbs_query_port(struct ibv_context *verbs, uint8_t number, struct ibv_port_attr *attr,
                     size_t size);
int verbs_poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *wc);
int verbs_req_notify_cq(struct ibv_cq *verbs, int solicited_only);
int verbs_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int verbs_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int verbs_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
struct ibv_xrcd *verbs_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init);
int verbs_close_xrcd(struct ibv_xrcd *verbs);
struct ibv_srq *verbs_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init);
int verbs_get_srq_num(struct ibv_srq *verbs, uint32_t *number);
struct ibv_qp *verbs_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
struct ibv_qp *verbs_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);

/* The QP, CQ or SRQ that an event is about, if any. */
struct object *verbs_event_subject(const struct ibv_async_event *event);

/* Gives a new mailbox its eventfd, or destroys it and returns the error. */
int mailbox_open(struct mailbox *mailbox, int *fd);

#endif
