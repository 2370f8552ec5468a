/* Watches and timers. */
#include <event2/event.h>
#include <stdlib.h>
#include <sys/time.h>

#include "async/state.h"

enum { NO_DESCRIPTOR = -1 };

struct async_handler {
    struct async_state *state;
    async_id id;
    struct async_call call;
    struct event *event;

    int fd;            /* of a watch */
    unsigned wanted;   /* a watch's events; for a timer, whether it is started */
    uint64_t deadline; /* of a timer */

    bool removed, is_changed, is_fired;
    TAILQ_ENTRY(async_handler) link, changed_link, fired_link;
};

static bool is_watch(const struct async_handler *handler)
{
    return handler->fd != NO_DESCRIPTOR;
}

/* libevent starts at a random descriptor. Sorting watches by id lets a seeded run be replayed. */
static void queue_fired(struct async_state *state, struct async_handler *handler)
{
    struct async_handler *previous = TAILQ_LAST(&state->fired, async_handler_list);

    while (is_watch(handler) && previous && is_watch(previous) && previous->id > handler->id)
        previous = TAILQ_PREV(previous, async_handler_list, fired_link);
    if (previous)
        TAILQ_INSERT_AFTER(&state->fired, previous, handler, fired_link);
    else
        TAILQ_INSERT_HEAD(&state->fired, handler, fired_link);
    handler->is_fired = true;
}

static void unqueue_fired(struct async_state *state, struct async_handler *handler)
{
    if (handler->is_fired)
        TAILQ_REMOVE(&state->fired, handler, fired_link);
    handler->is_fired = false;
}

static void on_event(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    struct async_handler *handler = argument;
    struct async_state *state = handler->state;

    pthread_mutex_lock(&state->lock);
    /* If the handler has been changed, what fired is its old setting. */
    if (!handler->is_changed && !handler->is_fired)
        queue_fired(state, handler);
    pthread_mutex_unlock(&state->lock);
}

static void set_wanted(struct async_state *state, struct async_handler *handler, unsigned wanted)
{
    handler->wanted = wanted;
    unqueue_fired(state, handler);
    if (!handler->is_changed)
        TAILQ_INSERT_TAIL(&state->changed, handler, changed_link);
    handler->is_changed = true;
}

static async_id add(struct async_state *state, int fd, unsigned wanted, struct async_call call)
{
    struct async_handler *handler = calloc(1, sizeof(*handler) + event_get_struct_event_size());

    if (!handler)
        return 0;
    handler->state = state;
    handler->call = call;
    handler->event = (struct event *)(handler + 1);
    handler->fd = fd;

    pthread_mutex_lock(&state->lock);
    async_id id = handler->id = idmap_insert(&state->ids, handler);
    if (id) {
        TAILQ_INSERT_TAIL(&state->handlers, handler, link);
        set_wanted(state, handler, wanted);
    } else {
        free(handler);
    }
    pthread_mutex_unlock(&state->lock);
    return id;
}

static void change(struct async_state *state, async_id id, unsigned wanted, uint64_t deadline)
{
    pthread_mutex_lock(&state->lock);
    struct async_handler *handler = idmap_find(&state->ids, id);
    if (handler) {
        handler->deadline = deadline;
        set_wanted(state, handler, wanted);
    }
    pthread_mutex_unlock(&state->lock);
}

async_id async_watch_add(struct async_base *base, int fd, unsigned events, async_callback *callback,
                         void *argument)
{
    return fd < 0 ? 0 : add(base->state, fd, events, (struct async_call){callback, argument});
}

async_id async_timer_add(struct async_base *base, async_callback *callback, void *argument)
{
    return add(base->state, NO_DESCRIPTOR, false, (struct async_call){callback, argument});
}

void async_watch_change(struct async_base *base, async_id watch, unsigned events)
{
    change(base->state, watch, events, 0);
}

void async_timer_start(struct async_base *base, async_id timer, uint64_t delay)
{
    /* The cap, of centuries, keeps the sum from wrapping. */
    change(base->state, timer, true, async_now(base) + MIN(delay, UINT64_C(1) << 54));
}

void async_timer_stop(struct async_base *base, async_id timer)
{
    change(base->state, timer, false, 0);
}

void async_remove(struct async_base *base, async_id handler, bool wait)
{
    struct async_state *state = base->state;

    pthread_mutex_lock(&state->lock);
    struct async_handler *found = idmap_remove(&state->ids, handler);
    if (found) {
        found->removed = true;
        set_wanted(state, found, 0);
    }
    while (wait && handler && state->current == handler && !async_owned_here(state))
        pthread_cond_wait(&state->released, &state->lock);
    pthread_mutex_unlock(&state->lock);
}

static int arm_watch(struct async_handler *watch)
{
    short what = EV_PERSIST | (watch->wanted & ASYNC_READABLE ? EV_READ : 0) |
                 (watch->wanted & ASYNC_WRITABLE ? EV_WRITE : 0);

    event_assign(watch->event, watch->state->events, watch->fd, what, on_event, watch);
    return event_add(watch->event, NULL);
}

static int arm_timer(struct async_handler *timer)
{
    struct timeval deadline = {timer->deadline / SECOND, timer->deadline % SECOND};
    struct timeval now, delay;

    /* An overdue timer gets a negative delay, which keeps its place among the others. */
    event_gettime_monotonic(timer->state->events, &now);
    timersub(&deadline, &now, &delay);
    evtimer_assign(timer->event, timer->state->events, on_event, timer);
    return event_add(timer->event, &delay);
}

static void disarm(struct async_handler *handler)
{
    if (event_initialized(handler->event))
        event_del(handler->event);
}

void async_handlers_apply(struct async_state *state)
{
    struct async_handler *next;

    for (struct async_handler *handler = TAILQ_FIRST(&state->changed); handler; handler = next) {
        next = TAILQ_NEXT(handler, changed_link);
        disarm(handler);
        if (handler->wanted && (is_watch(handler) ? arm_watch(handler) : arm_timer(handler)))
            continue; /* out of memory: the next run tries again */
        TAILQ_REMOVE(&state->changed, handler, changed_link);
        handler->is_changed = false;
        if (handler->removed) {
            TAILQ_REMOVE(&state->handlers, handler, link);
            free(handler);
        }
    }
}

async_id async_handlers_take_fired(struct async_state *state, struct async_call *call)
{
    struct async_handler *handler = TAILQ_FIRST(&state->fired);

    if (!handler)
        return 0;
    unqueue_fired(state, handler);
    *call = handler->call;
    return handler->id;
}

void async_handlers_free(struct async_state *state)
{
    struct async_handler *next;

    for (struct async_handler *handler = TAILQ_FIRST(&state->handlers); handler; handler = next) {
        next = TAILQ_NEXT(handler, link);
        disarm(handler);
        free(handler);
    }
}
