#include "common/device.h"

#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/util.h"

/* Returns the inline size granted, or -1 with errno set. */
static int try_queue_pair(struct ibv_pd *pd, struct ibv_cq *cq, enum ibv_qp_type type,
                          uint32_t inline_size)
{
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, inline_size}, .qp_type = type};
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);

    if (!qp)
        return -1;
    ibv_destroy_qp(qp);
    return (int)MIN(wanted.cap.max_inline_data, inline_size);
}

static const char *choose_connection_method(struct ibv_pd *pd, struct ibv_cq *cq,
                                            enum config_connect wanted, bool *uses_rdmacm)
{
    if (wanted != CONNECT_RDMACM && try_queue_pair(pd, cq, IBV_QPT_UD, 0) >= 0)
        return NULL;
    /* A shortage says nothing of the device, and this rank's peers will be using UD. */
    if (wanted == CONNECT_UD || (wanted == CONNECT_AUTO && errno == ENOMEM))
        return "create a datagram queue pair";

    struct rdma_event_channel *events = rdma_create_event_channel();
    if (!events)
        return wanted == CONNECT_RDMACM ? "open rdma_cm"
                                        : "create a datagram queue pair, nor open rdma_cm";
    rdma_destroy_event_channel(events);
    *uses_rdmacm = true;
    return NULL;
}

static const char *probe_queues(struct ibv_pd *pd, struct ibv_cq *cq, const struct config *config,
                                struct device_abilities *abilities)
{
    uint32_t wanted_inline = config->max_inline;
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = 1, .max_sge = 1}};
    int granted;

    /* No query gives the inline limit, so back off through the powers of two. */
    while ((granted = try_queue_pair(pd, cq, IBV_QPT_RC, wanted_inline)) < 0 && wanted_inline > 0)
        wanted_inline = wanted_inline > 32 ? 1u << (31 - __builtin_clz(wanted_inline - 1)) : 0;
    if (granted < 0)
        return "create a reliable queue pair";
    abilities->max_inline = granted;

    /* iWARP does not wait for a receive, so each connection needs its own, counted in credits. */
    bool may_share = abilities->attributes.max_srq > 0 && !abilities->is_iwarp;
    struct ibv_srq *srq = may_share ? ibv_create_srq(pd, &shared) : NULL;
    abilities->has_srq = srq != NULL;
    if (srq)
        ibv_destroy_srq(srq);
    return choose_connection_method(
        pd, cq,
        abilities->is_iwarp && config->connect == CONNECT_AUTO ? CONNECT_RDMACM : config->connect,
        &abilities->uses_rdmacm);
}

const char *device_probe(struct ibv_context *context, const struct config *config,
                         struct device_abilities *abilities)
{
    int error = ibv_query_device(context, &abilities->attributes);
    if (error) {
        errno = error;
        return "query the device";
    }

    abilities->is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;

    struct ibv_pd *pd = ibv_alloc_pd(context);
    if (!pd)
        return "create a protection domain";

    struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    const char *failed = cq ? probe_queues(pd, cq, config, abilities) : "create a completion queue";
    error = errno;
    if (cq)
        ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    errno = error;
    return failed;
}

struct ibv_context *device_open(const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;
    int error = ENODEV;

    for (size_t i = 0; devices && devices[i] && !context; i++) {
        if (strcmp(ibv_get_device_name(devices[i]), name) != 0)
            continue;
        context = ibv_open_device(devices[i]);
        error = errno;
    }
    if (devices)
        ibv_free_device_list(devices);
    errno = error;
    return context;
}

/*
 * Since rdma-core 40, mlx5's ibv_destroy_qp aborts on such a handle, as it frees a doorbell that
 * the handle never had. So the kernel is told directly, and the provider's few hundred bytes are
 * lost.
 */
int device_close_opened_qp(struct ibv_qp *qp)
{
    struct ib_uverbs_destroy_qp_resp response;
    struct {
        struct ib_uverbs_cmd_hdr header;
        struct ib_uverbs_destroy_qp body;
    } command = {
        {IB_USER_VERBS_CMD_DESTROY_QP, sizeof command / 4, sizeof response / 4},
        {.response = (uintptr_t)&response, .qp_handle = qp->handle},
    };

    if (qp->context->cmd_fd < 0)
        return ibv_destroy_qp(qp);
    /* If the kernel refuses, the handle lives on, and its events must lead nowhere. */
    qp->qp_context = NULL;
    return write(qp->context->cmd_fd, &command, sizeof command) < 0 ? errno : 0;
}

uint64_t memlock_raise(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return UINT64_MAX;

    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    if (limit.rlim_cur < limit.rlim_max && setrlimit(RLIMIT_MEMLOCK, &raised) == 0)
        limit = raised;
    return limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX : limit.rlim_cur;
}
