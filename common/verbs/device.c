#include "common/verbs/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/verbs/loopback.h"
#include "common/verbs/qp.h"

enum { INLINE_STEP = 8, VENDOR_MICROSOFT = 0x1414 };

struct probe {
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    const struct port *port; /* NULL if none works */
    const struct config *config;
    struct device_abilities *abilities;
};

static struct ibv_qp *create_qp(const struct probe *probe, enum ibv_qp_type type,
                                uint32_t *inline_size)
{
    struct ibv_qp_init_attr_ex wanted = {.send_cq = probe->cq,
                                         .recv_cq = probe->cq,
                                         .cap = {1, 1, 1, 1, *inline_size},
                                         .qp_type = type};
    struct ibv_qp *qp =
        qp_create(probe->pd, &wanted, type == IBV_QPT_RC && probe->abilities->names_operations);

    *inline_size = MIN(wanted.cap.max_inline_data, *inline_size);
    return qp;
}

/* On success, `max_inline` is what was granted. */
static bool try_rc_qp(const struct probe *probe, uint32_t inline_size)
{
    struct ibv_qp *qp = create_qp(probe, IBV_QPT_RC, &inline_size);

    if (qp) {
        ibv_destroy_qp(qp);
        probe->abilities->max_inline = inline_size;
    }
    return qp;
}

/* No query gives the inline limit, so it is found by bisection. */
static bool probe_rc(const struct probe *probe)
{
    uint32_t wanted = probe->config->max_inline;

    probe->abilities->names_operations = true;
    if (try_rc_qp(probe, wanted))
        return true;
    probe->abilities->names_operations = try_rc_qp(probe, 0);
    if (try_rc_qp(probe, wanted))
        return true;
    if (!try_rc_qp(probe, 0))
        return false;
    for (uint32_t good = 0, bad = (wanted + INLINE_STEP - 1) / INLINE_STEP; good + 1 < bad;) {
        uint32_t middle = (good + bad) / 2;

        if (try_rc_qp(probe, middle * INLINE_STEP))
            good = middle;
        else
            bad = middle;
    }
    return true;
}

/* The later states need a path, and one to itself can fail where those to peers would work. */
static bool can_init_rc_qp(const struct probe *probe)
{
    struct ibv_qp *qp = create_qp(probe, IBV_QPT_RC, &(uint32_t){0});

    if (!qp)
        return false;

    int error = qp_init(qp, probe->port->number, probe->port->pkey_index, false);
    ibv_destroy_qp(qp);
    errno = error;
    return !error;
}

/* Azure's MANA grants any inline size, and ignores IBV_SEND_INLINE. */
static void probe_loopback(const struct probe *probe)
{
    struct device_abilities *abilities = probe->abilities;
    const struct loopback_options options = {abilities->max_inline,
                                             .names_operations = abilities->names_operations};
    struct ibv_qp *qp =
        probe->port && !abilities->is_iwarp ? loopback_open(probe->pd, probe->port, options) : NULL;
    enum proof takes_inline = PROOF_NONE;

    /* mlx5 answers only for a QP that is ready to send. */
    if (qp)
        abilities->places_in_order = qp_places_in_order(qp) ? PROOF_YES : PROOF_NO;
    /* A limited member of a partition cannot talk to itself. */
    if (qp && abilities->max_inline > 0 && !port_is_limited_member(probe->port))
        takes_inline = loopback_prove_inline(qp);
    loopback_close(qp);
    if (takes_inline == PROOF_NO ||
        (takes_inline == PROOF_NONE && abilities->attributes.vendor_id == VENDOR_MICROSOFT))
        abilities->max_inline = 0;
}

static const char *start_and_destroy_ud(const struct probe *probe, struct ibv_qp *qp)
{
    const struct port *port = probe->port;
    int error = port ? qp_start_ud(qp, port->number, port->pkey_index, 0) : 0;

    ibv_destroy_qp(qp);
    errno = error;
    return error ? "make a datagram queue pair ready to send" : NULL;
}

static const char *choose_connection_method(const struct probe *probe)
{
    enum config_connect wanted = probe->config->connect;

    if (probe->abilities->is_iwarp && wanted == CONNECT_AUTO)
        wanted = CONNECT_RDMACM;

    struct ibv_qp *qp =
        wanted != CONNECT_RDMACM ? create_qp(probe, IBV_QPT_UD, &(uint32_t){0}) : NULL;
    if (qp)
        return start_and_destroy_ud(probe, qp);
    /* A shortage says nothing of the device, and this rank's peers will be using UD. */
    if (wanted == CONNECT_UD || (wanted == CONNECT_AUTO && errno == ENOMEM))
        return "create a datagram queue pair";

    struct rdma_event_channel *events = rdma_create_event_channel();
    if (!events)
        return wanted == CONNECT_RDMACM ? "open rdma_cm"
                                        : "create a datagram queue pair, nor open rdma_cm";
    rdma_destroy_event_channel(events);
    probe->abilities->uses_rdmacm = true;
    return NULL;
}

static const char *probe_queues(const struct probe *probe)
{
    struct device_abilities *abilities = probe->abilities;
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = 1, .max_sge = 1}};

    if (!probe_rc(probe))
        return "create a reliable queue pair";
    probe_loopback(probe);
    if (probe->port && abilities->places_in_order == PROOF_NONE && !can_init_rc_qp(probe))
        return "initialise a reliable queue pair";

    /* Without strict ordering, neither a ring's last byte nor an atomic says what has arrived. */
    abilities->is_relaxed_only =
        !memlock_try(probe->pd, getpagesize(), IBV_ACCESS_LOCAL_WRITE) && errno == EOPNOTSUPP;
    if (abilities->is_relaxed_only)
        abilities->attributes.atomic_cap = IBV_ATOMIC_NONE;

    /* iWARP does not wait for a receive, so each connection needs its own, counted in credits. */
    bool may_share = abilities->attributes.max_srq > 0 && !abilities->is_iwarp;
    struct ibv_srq *srq = may_share ? ibv_create_srq(probe->pd, &shared) : NULL;
    abilities->has_srq = srq != NULL;
    if (srq)
        ibv_destroy_srq(srq);
    return choose_connection_method(probe);
}

/* mlx4 has the same vendor, and a device may have any name, so this asks whose code serves it. */
bool device_is_mlx5(const struct ibv_context *context)
{
    Dl_info library;

    return dladdr(__extension__(void *) context->ops.poll_cq, &library) &&
           strstr(library.dli_fname, "libmlx5");
}

const char *device_probe(struct ibv_context *context, const struct port *port,
                         const struct config *config, struct device_abilities *abilities)
{
    struct probe probe = {ibv_alloc_pd(context), .port = port, .config = config,
                          .abilities = abilities};

    if (!probe.pd)
        return "create a protection domain";
    abilities->is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
    abilities->is_mlx5 = device_is_mlx5(context);
    probe.cq = ibv_create_cq(context, 2, NULL, NULL, 0);

    const char *failed = probe.cq ? probe_queues(&probe) : "create a completion queue";
    int error = errno;
    if (probe.cq)
        ibv_destroy_cq(probe.cq);
    ibv_dealloc_pd(probe.pd);
    errno = error;
    return failed;
}

bool device_is_alike(const struct ibv_device_attr *one, const struct ibv_device_attr *other)
{
    return one->vendor_id == other->vendor_id && one->vendor_part_id == other->vendor_part_id &&
           one->hw_ver == other->hw_ver && strcmp(one->fw_ver, other->fw_ver) == 0 &&
           one->device_cap_flags == other->device_cap_flags && one->max_qp_wr == other->max_qp_wr &&
           one->max_srq_wr == other->max_srq_wr && one->atomic_cap == other->atomic_cap;
}

const char *device_ring_obstacle(const struct device_abilities *abilities, bool places_in_order,
                                 const struct config *config)
{
    if (config->rings == RINGS_OFF)
        return "btl_verbs_rings is off";
    if (abilities->is_relaxed_only)
        return "the adapter registers memory only with relaxed ordering";
    if (places_in_order || config->rings == RINGS_ON)
        return NULL;
#if defined(__x86_64__) || defined(__i386__)
    return "the adapter's driver or firmware does not promise to place data in order";
#else
    return "libibverbs promises to place data in order only on x86";
#endif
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
int device_close_opened_qp(struct ibv_qp *qp, bool is_mlx5)
{
    struct ib_uverbs_destroy_qp_resp response;
    struct {
        struct ib_uverbs_cmd_hdr header;
        struct ib_uverbs_destroy_qp body;
    } command = {
        {IB_USER_VERBS_CMD_DESTROY_QP, sizeof command / 4, sizeof response / 4},
        {.response = (uintptr_t)&response, .qp_handle = qp->handle},
    };

    if (!is_mlx5)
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

bool memlock_try(struct ibv_pd *pd, size_t length, unsigned access)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return false;

    struct ibv_mr *mr = ibv_reg_mr(pd, memory, length, access);
    int error = errno;
    if (mr)
        ibv_dereg_mr(mr);
    munmap(memory, length);
    errno = error;
    return mr;
}
