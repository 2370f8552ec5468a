/*
 * Private to the base. libevent has no locks here, so only the thread that runs the base touches
 * it: other calls note what they want in the handler, and the next run applies that.
 */
#ifndef ASYNC_STATE_H
#define ASYNC_STATE_H

#include <pthread.h>
#include <sys/queue.h>

#include "async/base.h"
#include "common/idmap.h"

struct async_call {
    async_callback *callback;
    void *argument;
};

TAILQ_HEAD(async_handler_list, async_handler);

struct async_state {
    struct event_base *events;
    _Atomic uint64_t random;

    pthread_mutex_t lock; /* guards the rest; never held across a callback */
    pthread_cond_t released;
    unsigned users;

    pthread_t owner; /* meaningful while `running` or `blocks` */
    bool running;
    unsigned blocks;
    bool missed_run;

    struct idmap ids;
    struct async_handler_list handlers;
    struct async_handler_list changed; /* libevent has yet to be told */
    struct async_handler_list fired;   /* the callback has yet to be run */
    async_id current;                  /* whose callback is running, or 0 */

    STAILQ_HEAD(, async_deferred) deferred;
    size_t deferred_count;
};

/* All of these need the lock. */
void async_handlers_apply(struct async_state *state);
/* Takes the next fired handler's call. Returns its id, or 0 if there is none. */
async_id async_handlers_take_fired(struct async_state *state, struct async_call *call);
void async_handlers_free(struct async_state *state);

static inline bool async_owned_here(const struct async_state *state)
{
    return (state->running || state->blocks) && pthread_equal(state->owner, pthread_self());
}

#endif
