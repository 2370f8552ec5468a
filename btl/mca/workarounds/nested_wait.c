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

#include <dlfcn.h>

/* Its header is of one libevent, and the host may have been built with another. */
extern struct event_base *opal_sync_event_base;

/* Each look takes a call of opal_progress, so time spent outside MPI does not count. */
enum { LOOKS_PER_SECOND = 10, PATIENCE_SECONDS = 5 };

typedef void timer_callback(int fd, short events, void *argument);

static struct {
    void *timer; /* NULL unless we are watching */
    uint64_t last_run;
    unsigned looks_in_vain;
} watch;

/* The functions of the libevent that made Open MPI's base, which need not be the one that we link.
 */
static struct {
    void *(*new)(struct event_base *base, int fd, short events, timer_callback *callback,
                 void *argument);
    int (*add)(void *event, const struct timeval *pause);
    void (*free)(void *event);
} their_event;

/* The copy that Open MPI 4.1 bundles has a prefix on every name. */
static void *find_function(const char *name)
{
    char renamed[64];

    snprintf(renamed, sizeof renamed, "opal_libevent2022_%s", name);

    void *function = dlsym(RTLD_DEFAULT, renamed);
    return function ? function : dlsym(RTLD_DEFAULT, name);
}

static void look_later(void)
{
    struct timeval pause = {.tv_usec = SECOND / LOOKS_PER_SECOND};

    their_event.add(watch.timer, &pause);
}

/* A thread that holds the lock is in the transport, and not in a callback. */
static bool is_locked(void)
{
    if (!lock_try(&verbs.lock))
        return true;
    lock_release(&verbs.lock);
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
    if (watch.timer)
        return;
    their_event.new = find_function("event_new");
    their_event.add = find_function("event_add");
    their_event.free = find_function("event_free");
    watch.looks_in_vain = 0;
    if ((watch.timer = their_event.new(opal_sync_event_base, -1, 0, look, NULL)))
        look_later();
}

void nested_wait_stop_watching(void)
{
    if (watch.timer)
        their_event.free(watch.timer);
    watch.timer = NULL;
}
