/*
 * Faults that neither fabric can make, preloaded in front of softib. PINGPONG_FAULT chooses:
 *
 *   no-sm                   every port waits for a subnet manager
 *   narrow                  each adapter's second port has one lane in place of four
 *   no-rdma-cm              /dev/infiniband/rdma_cm is missing
 *   send, put, get, atomic  that operation moves wrong data, and reports no error
 *   hang                    the process never returns from its first long request
 *
 * With PINGPONG_FAULT_HOST, only that host has the fault. PINGPONG_SLOW_LID slows the long puts and
 * gets that leave from that port, or go to it.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Shorter requests are the transport's and the tool's own business. */
enum { DAMAGED_FROM = 1024, DAMAGED_BYTE = 700 };
enum { WIDTH_1X = 1, LONG_TRANSFER = 1 << 20, SLOW_TRANSFER_US = 200000 };

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

static bool fault_is(const char *name)
{
    const char *fault = getenv("PINGPONG_FAULT"), *host = getenv("PINGPONG_FAULT_HOST");
    const char *own_host = getenv("SOFTIB_HOST");

    return fault && strcmp(fault, name) == 0 &&
           (!host || (own_host && strcmp(host, own_host) == 0));
}

static bool crosses_slow_port(struct ibv_qp *qp)
{
    const char *slow = getenv("PINGPONG_SLOW_LID");
    struct ibv_port_attr port = {0};
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attributes;
    __typeof__(ibv_query_qp) *query_qp = slow ? dlsym(RTLD_NEXT, "ibv_query_qp") : NULL;

    if (!query_qp || query_qp(qp, &attributes, IBV_QP_AV, &init) != 0)
        return false;
    real_query_port(qp->context, attributes.ah_attr.port_num, &port, sizeof port);

    long lid = strtol(slow, NULL, 10);
    return port.lid == lid || attributes.ah_attr.dlid == lid;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
                      size_t size)
{
    int error = real_query_port(context, port, attributes, size);

    if (fault_is("no-sm")) {
        attributes->state = IBV_PORT_INIT;
        attributes->lid = attributes->sm_lid = 0;
    }
    if (fault_is("narrow") && port == 2)
        attributes->active_width = WIDTH_1X;
    return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    bool is_long = request->num_sge && request->sg_list->length >= DAMAGED_FROM;
    enum ibv_wr_opcode opcode = request->opcode;

    while (is_long && fault_is("hang"))
        pause();
    if (is_long && request->sg_list->length >= LONG_TRANSFER && crosses_slow_port(qp))
        usleep(SLOW_TRANSFER_US);
    if (is_long && ((opcode == IBV_WR_SEND && fault_is("send")) ||
                    (opcode == IBV_WR_RDMA_WRITE && fault_is("put"))))
        ((char *)(uintptr_t)request->sg_list->addr)[DAMAGED_BYTE] ^= 1;
    if (is_long && opcode == IBV_WR_RDMA_READ && fault_is("get"))
        request->sg_list->length = DAMAGED_BYTE;
    /* The transport's self-test, on a queue pair without an owner, must pass. */
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD && qp->qp_context && fault_is("atomic"))
        request->wr.atomic.compare_add++;
    return real_post_send(qp, request, bad);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    struct rdma_event_channel *(*real_create)(void) = dlsym(RTLD_NEXT, "rdma_create_event_channel");

    if (!fault_is("no-rdma-cm"))
        return real_create();
    errno = ENODEV;
    return NULL;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *(*real_open)(struct ibv_device *) = dlsym(RTLD_NEXT, "ibv_open_device");
    struct ibv_context *context = real_open(device);

    if (!context)
        return NULL;
    real_post_send = context->ops.post_send;
    context->ops.post_send = post_send;
    real_query_port = verbs_get_ctx(context)->query_port;
    verbs_get_ctx(context)->query_port = query_port;
    return context;
}
