/*
 * A private libevent base that runs inside its owner's progress call. It starts no thread and never
 * blocks. Callbacks run on the thread that polls, one at a time; every other function may be called
 * from any thread, and from inside a callback. Times are in microseconds.
 */
#ifndef ASYNC_BASE_H
#define ASYNC_BASE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "async/ticks.h"
#include "common/util.h"

struct event_base;

/* Names a watch or a timer. Never 0 and never reused, so a stale id does nothing. */
typedef uint64_t async_id;
typedef void async_callback(void *argument);

enum { ASYNC_READABLE = 1, ASYNC_WRITABLE = 2 };

struct async_options {
    uint64_t seed;       /* of async_random; 0 takes one from the system */
    bool run_every_poll; /* for a caller that steps time itself */
};

/* Zero the base before the first async_init. */
struct async_base {
    struct async_state *state;
    _Atomic uint64_t last_run; /* in ticks */
    uint64_t period;           /* in ticks; 0 runs on every poll */
};

/*
 * Counted: the first init takes the options (or NULL), the last fini frees, and drops the calls
 * still deferred. No other thread may use the base during those two. Returns 0 or errno.
 */
int async_init(struct async_base *base, const struct async_options *options);
void async_fini(struct async_base *base);

/* Runs whatever is ready, at the cost of one system call. */
void async_run(struct async_base *base);

static inline bool async_is_due(struct async_base *base)
{
    /* Unsigned, so a counter that went backwards makes the run due at once. */
    uint64_t elapsed = async_ticks() - atomic_load_explicit(&base->last_run, memory_order_relaxed);

    return unlikely(elapsed >= base->period);
}

/* For every progress call: a few instructions, and async_run once in some milliseconds. */
static inline void async_poll(struct async_base *base)
{
    if (async_is_due(base))
        async_run(base);
}

uint64_t async_now(struct async_base *base);
uint64_t async_random(struct async_base *base);
/* For libevent's own listeners and bufferevents; only the polling thread may use it. */
struct event_base *async_event_base(struct async_base *base);

/* Both return 0 when memory has run out. A watch is level-triggered; a timer starts stopped. */
async_id async_watch_add(struct async_base *base, int fd, unsigned events, async_callback *callback,
                         void *argument);
async_id async_timer_add(struct async_base *base, async_callback *callback, void *argument);
void async_watch_change(struct async_base *base, async_id watch, unsigned events);
/* Fires once after `delay`, in place of any earlier setting. */
void async_timer_start(struct async_base *base, async_id timer, uint64_t delay);
void async_timer_stop(struct async_base *base, async_id timer);
/* With `wait`, returns only when the callback is not running, unless called from within it. */
void async_remove(struct async_base *base, async_id handler, bool wait);

/*
 * Blocks nest. What fires meanwhile is remembered once, and delivered by the last unblock, on its
 * thread. While another thread runs or blocks the base, async_block waits and async_try_block
 * fails.
 */
void async_block(struct async_base *base);
bool async_try_block(struct async_base *base);
void async_unblock(struct async_base *base);
bool async_in_callback(struct async_base *base);

/* Runs the callback once, in order of deferral, inside progress. Returns 0 or ENOMEM. */
int async_defer(struct async_base *base, async_callback *callback, void *argument);

#endif
