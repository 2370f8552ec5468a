/* The base's lifetime, its run, blocking, and deferred calls. */
#include "async/base.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "async/state.h"

struct async_deferred {
    struct async_call call;
    STAILQ_ENTRY(async_deferred) link;
};

/*
 * poll(2) keeps nothing in the kernel, so a descriptor may be closed as soon as its watch is
 * removed, and a forked child shares nothing. Unlike epoll, it has precise timers with no timerfd.
 */
static struct event_base *create_event_base(void)
{
    struct event_config *config = event_config_new();
    struct event_base *events = NULL;

    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER);
    if (event_config_avoid_method(config, "epoll") == 0)
        events = event_base_new_with_config(config);
    event_config_free(config);
    return events;
}

static uint64_t system_seed(void)
{
    uint64_t seed;

    if (getrandom(&seed, sizeof(seed), GRND_NONBLOCK) != sizeof(seed))
        seed = async_ticks() ^ (uint64_t)getpid() << 32;
    return seed;
}

static struct async_state *create_state(uint64_t seed)
{
    struct async_state *state = calloc(1, sizeof(*state));

    if (!state)
        return NULL;
    state->events = create_event_base();
    if (!state->events) {
        free(state);
        return NULL;
    }
    state->random = seed;
    pthread_mutex_init(&state->lock, NULL);
    pthread_cond_init(&state->released, NULL);
    idmap_init(&state->ids, UINT64_MAX);
    TAILQ_INIT(&state->handlers);
    TAILQ_INIT(&state->changed);
    TAILQ_INIT(&state->fired);
    STAILQ_INIT(&state->deferred);
    return state;
}

static struct async_call take_deferred(struct async_state *state)
{
    struct async_deferred *deferred = STAILQ_FIRST(&state->deferred);
    struct async_call call = deferred->call;

    STAILQ_REMOVE_HEAD(&state->deferred, link);
    state->deferred_count--;
    free(deferred);
    return call;
}

static void destroy_state(struct async_state *state)
{
    while (state->deferred_count)
        take_deferred(state);
    async_handlers_free(state);
    idmap_fini(&state->ids);
    event_base_free(state->events);
    pthread_cond_destroy(&state->released);
    pthread_mutex_destroy(&state->lock);
    free(state);
}

int async_init(struct async_base *base, const struct async_options *options)
{
    if (!base->state) {
        base->state = create_state(options && options->seed ? options->seed : system_seed());
        if (!base->state)
            return ENOMEM;
        base->period = options && options->run_every_poll ? 0 : async_ticks_per_period();
    }
    pthread_mutex_lock(&base->state->lock);
    base->state->users++;
    pthread_mutex_unlock(&base->state->lock);
    return 0;
}

void async_fini(struct async_base *base)
{
    struct async_state *state = base->state;

    pthread_mutex_lock(&state->lock);
    bool last = --state->users == 0;
    bool running = state->running;
    pthread_mutex_unlock(&state->lock);

    if (!last)
        return;
    base->state = NULL;
    /* From inside a callback, this is left to the end of the run. */
    if (!running)
        destroy_state(state);
}

static void call_unlocked(struct async_state *state, struct async_call call)
{
    pthread_mutex_unlock(&state->lock);
    call.callback(call.argument);
    pthread_mutex_lock(&state->lock);
}

/* A callback can return with the base blocked, or finalised. */
static bool may_deliver(const struct async_state *state)
{
    return state->users && !state->blocks;
}

/* Delivers only what was ready at the start, so that no callback can keep a run going. */
static void run_once(struct async_state *state)
{
    size_t deferred_count = state->deferred_count;
    struct async_call call;

    async_handlers_apply(state);
    pthread_mutex_unlock(&state->lock);
    event_base_loop(state->events, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    pthread_mutex_lock(&state->lock);

    while (may_deliver(state) && (state->current = async_handlers_take_fired(state, &call))) {
        call_unlocked(state, call);
        state->current = 0;
        pthread_cond_broadcast(&state->released);
    }
    while (may_deliver(state) && deferred_count--)
        call_unlocked(state, take_deferred(state));
}

static void run(struct async_state *state)
{
    pthread_mutex_lock(&state->lock);
    if (!state->running && !state->blocks) {
        state->owner = pthread_self();
        state->running = true;
        run_once(state);
        state->running = false;
        pthread_cond_broadcast(&state->released);
    }
    if (!state->running)
        state->missed_run = state->blocks > 0;
    bool finalised = !state->users && !state->running;
    pthread_mutex_unlock(&state->lock);

    if (finalised)
        destroy_state(state);
}

void async_run(struct async_base *base)
{
    if (base->period)
        atomic_store_explicit(&base->last_run, async_ticks(), memory_order_relaxed);
    if (base->state)
        run(base->state);
}

static bool take_block(struct async_state *state)
{
    if ((state->running || state->blocks) && !async_owned_here(state))
        return false;
    state->owner = pthread_self();
    state->blocks++;
    return true;
}

void async_block(struct async_base *base)
{
    struct async_state *state = base->state;

    pthread_mutex_lock(&state->lock);
    while (!take_block(state))
        pthread_cond_wait(&state->released, &state->lock);
    pthread_mutex_unlock(&state->lock);
}

bool async_try_block(struct async_base *base)
{
    struct async_state *state = base->state;

    pthread_mutex_lock(&state->lock);
    bool taken = take_block(state);
    pthread_mutex_unlock(&state->lock);
    return taken;
}

void async_unblock(struct async_base *base)
{
    struct async_state *state = base->state;

    pthread_mutex_lock(&state->lock);
    bool last = --state->blocks == 0;
    bool deliver = last && state->missed_run && !state->running;
    if (last)
        pthread_cond_broadcast(&state->released);
    pthread_mutex_unlock(&state->lock);

    if (deliver)
        async_run(base);
}

bool async_in_callback(struct async_base *base)
{
    struct async_state *state = base->state;

    pthread_mutex_lock(&state->lock);
    bool inside = state->running && async_owned_here(state);
    pthread_mutex_unlock(&state->lock);
    return inside;
}

int async_defer(struct async_base *base, async_callback *callback, void *argument)
{
    struct async_state *state = base->state;
    struct async_deferred *deferred = malloc(sizeof(*deferred));

    if (!deferred)
        return ENOMEM;
    deferred->call = (struct async_call){callback, argument};

    pthread_mutex_lock(&state->lock);
    STAILQ_INSERT_TAIL(&state->deferred, deferred, link);
    state->deferred_count++;
    pthread_mutex_unlock(&state->lock);
    return 0;
}

uint64_t async_now(UNUSED struct async_base *base)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

/* SplitMix64: its state is a counter, so threads share it with one atomic add. */
uint64_t async_random(struct async_base *base)
{
    uint64_t value = atomic_fetch_add(&base->state->random, UINT64_C(0x9e3779b97f4a7c15));

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

struct event_base *async_event_base(struct async_base *base)
{
    return base->state->events;
}
