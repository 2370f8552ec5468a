/* The one module: its start, its peers, progress, and its end. */
#include "btl/mca/btl_verbs.h"

#include <sched.h>

#include "btl/mca/base/runtime.h"
#include "btl/mca/memory/memory.h"
#include "btl/mca/workarounds/workarounds.h"

/* How long to spend on disconnecting at the end, when no peer can still need a message. */
#define LINGER_LIMIT (10 * SECOND)
/* Under ULFM a peer may die while we wait for it, and by then Open MPI reports no deaths. */
#define ULFM_LINGER_LIMIT (60 * SECOND)

static NOINLINE int progress_with_threads(void)
{
    if (!lock_try(&verbs.lock))
        return 0;

    int count = transport_progress(verbs.transport);
    lock_release(&verbs.lock);
    return count;
}

int verbs_progress(void)
{
    return unlikely(opal_using_threads()) ? progress_with_threads()
                                          : transport_progress(verbs.transport);
}

static struct lazy_endpoint *reach(opal_proc_t *proc)
{
    char reason[LOG_TEXT_SIZE];
    uint64_t name = verbs_name(proc->proc_name);
    struct lazy_endpoint *lazy = NULL;
    bool has_address =
        verbs.transport && (proc == opal_proc_local_get() || verbs_modex_fetch(name));

    verbs_lock();
    if (has_address && transport_can_reach(verbs.transport, name) &&
        (lazy = pool_get(&verbs.lazy_endpoints)))
        *lazy = (struct lazy_endpoint){.name = name};
    verbs_unlock();
    if (lazy || !verbs.config.required)
        return lazy;
    snprintf(reason, sizeof reason,
             "btl_verbs_required is set, and rank %u cannot reach rank %u over a verbs port. Run "
             "btl-verbs-pingpong --list on both hosts.",
             OPAL_PROC_MY_NAME.vpid, proc->proc_name.vpid);
    verbs_abort(reason);
}

static int add_procs(mca_btl_base_module_t *module UNUSED, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable)
{
    verbs_report_release();
    for (size_t i = 0; i < count; i++) {
        endpoints[i] = to_btl(reach(procs[i]));
        if (endpoints[i] && reachable)
            opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

/*
 * After the fence of MPI_Finalize, every rank of the job has received all that it wanted, and may
 * be gone. Any other peer may still be waiting for a message, so the transport's own limits apply.
 */
static uint64_t linger_deadline(void)
{
    if (!verbs.peers_may_outlast_us)
        return async_now(&verbs.base) + LINGER_LIMIT;
    if (verbs.has_ulfm && verbs.config.peer_timeout == 0)
        return async_now(&verbs.base) + ULFM_LINGER_LIMIT;
    return UINT64_MAX;
}

static void linger(void)
{
    uint64_t deadline = linger_deadline();

    if (verbs.finalizing)
        return;
    verbs.finalizing = true;
    nested_wait_stop_watching();
    if (verbs.has_ulfm && !verbs.runtime_is_gone)
        ulfm_abandon_the_dead();
    transport_start_shutdown(verbs.transport);
    while (!transport_is_shut_down(verbs.transport) && async_now(&verbs.base) < deadline)
        if (verbs_progress() == 0)
            sched_yield();
    if (verbs.peers_may_outlast_us)
        transport_report_undelivered(verbs.transport);
    if (verbs.config.stats)
        verbs_report_stats();
}

/* A connection lasts until either end finalizes, so unacknowledged messages still get through. */
static int del_procs(mca_btl_base_module_t *module UNUSED, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints)
{
    for (size_t i = 0; verbs.transport && i < count; i++) {
        struct lazy_endpoint *lazy = lazy_of(endpoints[i]);

        verbs_lock();
        /* By the time of btl_finalize, Open MPI has forgotten both of these facts. */
        if (verbs.has_ulfm && runtime_is_dead(procs[i]->proc_name))
            transport_abandon_peer(verbs.transport, lazy->name);
        if (verbs.error_callback && !runtime_ends_with_fence())
            verbs.peers_may_outlast_us = true;
        if (lazy->endpoint)
            endpoint_release(lazy->endpoint);
        pool_put(&verbs.lazy_endpoints, lazy);
        verbs_unlock();
        /*
         * After start-up, only the end of MPI deletes the process itself. While a tool holds MPI_T
         * open, btl_finalize does not follow.
         */
        if (procs[i] == opal_proc_local_get() && verbs.error_callback)
            linger();
    }
    return OPAL_SUCCESS;
}

static int register_error(mca_btl_base_module_t *module UNUSED,
                          mca_btl_base_module_error_cb_fn_t callback)
{
    verbs.error_callback = callback;
    if (!verbs.transport)
        return OPAL_SUCCESS;
    /*
     * ob1 calls this function after add_procs. Until then Open MPI polls a rank with no endpoint on
     * every eighth call only, though other hosts may be sending to that rank.
     */
    opal_progress_register(verbs_progress);
    nested_wait_start_watching();
    verbs_claim_windows();
    return OPAL_SUCCESS;
}

static void stop(void)
{
    verbs_readdress_stop();
    verbs_rcache_close();
    if (verbs.transport) {
        size_t leaks = transport_close(verbs.transport);

        log_verbose(&verbs_log, "closed, with %zu objects left over", leaks);
    }
    verbs.transport = NULL;
    async_fini(&verbs.base);
    pool_fini(&verbs.descriptors);
    pool_fini(&verbs.operations);
    pool_fini(&verbs.lazy_endpoints);
}

static int finalize(mca_btl_base_module_t *module UNUSED)
{
    if (!verbs.transport)
        return OPAL_SUCCESS;
    opal_progress_unregister(verbs_progress);
    verbs.runtime_is_gone = true;
    linger();
    stop();
    return OPAL_SUCCESS;
}

static void describe_transport(const struct survey *survey)
{
    uint64_t megabits = 0;

    for (unsigned i = 0; i < survey->rail_count; i++)
        if (survey->ports[i].verdict == PORT_USED && survey->ports[i].role == ROLE_MAIN)
            megabits += survey->ports[i].port.megabits;
    if (verbs_module.btl_bandwidth == 0)
        verbs_module.btl_bandwidth = megabits;
    verbs_module.btl_put_local_registration_threshold = transfer_inline_limit(verbs.transport);
    /* A user's btl_verbs_flags replaces the whole word, and has no name for this flag. */
    verbs_module.btl_flags |= COMPAT_RDMA_FLAGS;
    /* Nor may that word take away btl_atomic_op, without which osc/rdma deadlocks. */
    if (verbs_module.btl_flags & MCA_BTL_FLAGS_ATOMIC_FOPS)
        verbs_module.btl_flags |= MCA_BTL_FLAGS_ATOMIC_OPS;
}

static void receive_under_ulfm(struct endpoint *from, uint8_t tag, void *payload, size_t length,
                               void *context)
{
    if (!ulfm_must_drop(from, tag))
        verbs_receive(from, tag, payload, length, context);
}

bool verbs_start(const struct survey *survey)
{
    const struct transport_options options = {
        .name = verbs_name(OPAL_PROC_MY_NAME),
        .host_name = opal_process_info.nodename,
        .peer_count = runtime_job_size(),
        .ranks_on_host = opal_process_info.num_local_peers + 1,
        .session_dir = opal_process_info.job_session_dir,
        .config = &verbs.config,
        .survey = survey,
        .base = &verbs.base,
        .log = verbs_log,
        .client = {.receive = verbs.has_ulfm ? receive_under_ulfm : verbs_receive,
                   .resolve = verbs_resolve,
                   .fail = verbs_report_failure,
                   .reclaim = verbs_reclaim,
                   .republish = verbs_republish,
                   .refresh = verbs_refresh},
    };
    int error = async_init(&verbs.base, NULL);

    pool_init(&verbs.lazy_endpoints, sizeof(struct lazy_endpoint), 1);
    if (error) {
        log_notice(&verbs_log, "cannot create an event base: %s.", strerror(error));
        return false;
    }
    if ((verbs.transport = transport_open(&options)))
        verbs_rcache_open();
    if (!verbs.transport || !verbs_modex_send()) {
        stop();
        return false;
    }
    verbs_readdress_start();
    describe_transport(survey);
    if (verbs.has_ulfm)
        ulfm_guard_registrations();
    return true;
}

void verbs_module_init(void)
{
    verbs_module.btl_component = &mca_btl_verbs_component;
    verbs_module.btl_add_procs = add_procs;
    verbs_module.btl_del_procs = del_procs;
    verbs_module.btl_finalize = finalize;
    verbs_module.btl_register_error = register_error;
}
