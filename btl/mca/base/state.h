/* The component's state, its lock, and how it speaks to the user. */
#ifndef BTL_MCA_BASE_STATE_H
#define BTL_MCA_BASE_STATE_H

#include "btl/mca/base/compat.h"

#include "btl/transport.h"
#include "common/lock.h"
#include "common/pool.h"

#pragma GCC visibility push(hidden)

struct verbs_state {
    struct transport *transport; /* NULL if we have only a complaint to make */
    bool finalizing;             /* ob1 and osc/rdma have ended, and must not be called back */
    bool runtime_is_gone;        /* likewise the launcher's PMIx server */
    bool has_ulfm;               /* the job outlives ranks that die */
    /* No fence at the end shows that each peer has received all that it wants. */
    bool peers_may_outlast_us;
    unsigned session; /* counts from 1 the times that Open MPI has started the component */
    struct lock lock;
    struct pool descriptors, operations, lazy_endpoints;
    mca_btl_base_module_error_cb_fn_t error_callback;
    struct async_base base;
    struct config config;
};

extern struct verbs_state verbs;
extern mca_btl_base_module_t verbs_module;

/* One lock guards the transport, and is dropped around each of Open MPI's callbacks. */
static inline void verbs_lock(void)
{
    if (opal_using_threads())
        lock_take(&verbs.lock);
}

static inline void verbs_unlock(void)
{
    if (opal_using_threads())
        lock_release(&verbs.lock);
}

/* Open MPI holds lazy endpoints, so that a peer costs next to nothing until it is used. */
static inline struct lazy_endpoint *lazy_of(struct mca_btl_base_endpoint_t *endpoint)
{
    return (struct lazy_endpoint *)endpoint;
}

static inline struct mca_btl_base_endpoint_t *to_btl(struct lazy_endpoint *lazy)
{
    return (struct mca_btl_base_endpoint_t *)lazy;
}

struct endpoint *verbs_materialize(struct lazy_endpoint *lazy);

/* With the lock held. */
static inline struct endpoint *from_btl(struct mca_btl_base_endpoint_t *endpoint)
{
    struct lazy_endpoint *lazy = lazy_of(endpoint);

    return likely(lazy->endpoint) ? lazy->endpoint : verbs_materialize(lazy);
}

static inline uint64_t verbs_name(opal_process_name_t name)
{
    return (uint64_t)name.jobid << 32 | name.vpid;
}

static inline opal_process_name_t verbs_process(uint64_t name)
{
    return (opal_process_name_t){.jobid = name >> 32, .vpid = (uint32_t)name};
}

static inline int verbs_status(int error)
{
    return error ? OPAL_ERR_UNREACH : OPAL_SUCCESS;
}

/* report.c: what the user is told */
extern struct log verbs_log;
/* Until the release, notices are held: a job over another transport should never see them. */
void verbs_report_hold(void);
bool verbs_report_is_holding_any(void);
void verbs_report_release(void);
void verbs_report_stats(void);
void verbs_report_failure(void *context, struct endpoint *peer, const char *reason);
_Noreturn void verbs_abort(const char *reason);

#pragma GCC visibility pop

#endif
