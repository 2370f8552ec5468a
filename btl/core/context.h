/* What all layers of the transport share: the settings, the client, the clock and the counters. */
#ifndef BTL_CORE_CONTEXT_H
#define BTL_CORE_CONTEXT_H

#include "btl/core/timing.h"
#include "btl/transport.h"
#include "common/assert.h"

/* Only this header and context.c write it. */
struct transport {
    bool has_work; /* the tick is due, an endpoint is scheduled, or a transfer has finished */
    bool tick_is_due;
    bool shutting_down;
    bool tries_other_subnets;
    struct async_base *base;
    struct transport_client client;
    uint64_t counters[COUNTER_COUNT];
    /* The fast path has time for one counter. This is read as both `inline` and `ring_sends`. */
    uint64_t fast_ring_sends;

    /* Each layer's state, which is declared in that layer's header and written only there. */
    struct transport_layers {
        struct device_set *devices;
        struct peer_table *peers;
        struct conn_table *conns;
        struct ring_set *rings;
        struct transfer_set *transfers;
        struct search_queue *searches;
        struct ah_cache *ah_cache;
    } layers;

    uint64_t name;
    uint64_t memlock_limit;
    unsigned peer_count; /* that the client expects */
    unsigned notice_count;
    uint64_t notices_since;
    struct log log;
    struct config config;
};

void context_init(struct transport *transport, const struct transport_options *options,
                  const struct transport_layers *layers);

/* A notice about a fault. A storm of notices is cut short: returns whether this one was shown. */
bool transport_report(struct transport *transport, const char *format, ...) PRINTF_LIKE(2);
/*
 * The same, for a condition of the whole host that begins or ends. Only the first of the host's
 * ranks shows the notice, and that rank gets true.
 */
bool transport_report_for_host(struct transport *transport, const char *subject, bool begins,
                               const char *format, ...) PRINTF_LIKE(4);

/* Never 0, which marks a time that is not set. */
static inline uint64_t transport_now(const struct transport *transport)
{
    return async_now(transport->base) + 1;
}

static inline void transport_count(struct transport *transport, enum counter counter)
{
    transport->counters[counter]++;
}

/* For the counters that go down as well as up. */
static inline void transport_count_qps(struct transport *transport, int change)
{
    transport->counters[COUNTER_QUEUE_PAIRS] += change;
}

static inline void transport_count_pinned(struct transport *transport, int64_t change)
{
    uint64_t *counters = transport->counters;

    counters[COUNTER_PINNED] += change;
    counters[COUNTER_PINNED_PEAK] = MAX(counters[COUNTER_PINNED_PEAK], counters[COUNTER_PINNED]);
}

/* Has the progress call look at its work lists before it returns. */
static inline void transport_mark_work(struct transport *transport)
{
    transport->has_work = true;
}

static inline void transport_request_tick(struct transport *transport)
{
    transport->tick_is_due = transport->has_work = true;
}

/* For the progress call: clears both marks, and returns whether the tick was due. */
static inline bool transport_take_work(struct transport *transport)
{
    bool tick_was_due = transport->tick_is_due;

    transport->has_work = transport->tick_is_due = false;
    return tick_was_due;
}

static inline void transport_mark_shutdown(struct transport *transport)
{
    transport->shutting_down = true;
}

#endif
