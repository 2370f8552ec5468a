/*
 * Open MPI 4.1 and 5.0: some code waits for progress inside a BTL's callback, where progress cannot
 * be entered again.
 *
 * osc/rdma does so in ompi_osc_rdma_lock_release_exclusive, which rdma.c prevents. ob1 does so in
 * opal_free_list_wait, if pml_ob1_free_list_max has set a limit and a list has reached it. That
 * wait may never end, over TCP too, and no BTL can prevent it. So the user is told.
 *
 * A timer on Open MPI's event base still fires during such a wait, and sees that our own base has
 * stopped. That costs the progress call nothing.
 */
#include "btl/mca/workarounds/workarounds.h"

#if BTL_VERSION >= 330
#include <opal/util/event.h>
#else
#include <opal/mca/event/event.h>
#endif

/* Each look takes a call of opal_progress, so time spent outside MPI does not count. */
enum { LOOKS_PER_SECOND = 10, PATIENCE_SECONDS = 5 };

static struct {
    bool is_on;
    opal_event_t timer;
    uint64_t last_run;
    unsigned looks_in_vain;
} watch;

static void look_later(void)
{
    struct timeval pause = {.tv_usec = SECOND / LOOKS_PER_SECOND};

    opal_event_evtimer_add(&watch.timer, &pause);
}

/* A thread that holds the lock is in the transport, and not in a callback. */
static bool is_locked(void)
{
    if (pthread_mutex_trylock(&verbs.lock) != 0)
        return true;
    pthread_mutex_unlock(&verbs.lock);
    return false;
}

static void look(int fd UNUSED, short events UNUSED, void *argument UNUSED)
{
    uint64_t last_run = verbs.base.last_run;

    watch.looks_in_vain = last_run != watch.last_run || is_locked() ? 0 : watch.looks_in_vain + 1;
    watch.last_run = last_run;
    if (watch.looks_in_vain == PATIENCE_SECONDS * LOOKS_PER_SECOND)
        log_notice(&verbs_log,
                   "rank %u is stuck: for %d s, Open MPI has waited inside one of its own "
                   "callbacks, and no message can arrive meanwhile. If pml_ob1_free_list_max is "
                   "set, raise or remove it.",
                   OPAL_PROC_MY_NAME.vpid, PATIENCE_SECONDS);
    look_later();
}

void nested_wait_start_watching(void)
{
    if (watch.is_on)
        return;
    watch.is_on = true;
    watch.looks_in_vain = 0;
    opal_event_evtimer_set(opal_sync_event_base, &watch.timer, look, NULL);
    look_later();
}

void nested_wait_stop_watching(void)
{
    if (watch.is_on)
        opal_event_evtimer_del(&watch.timer);
    watch.is_on = false;
}
