/* The counters behind the stats line and the MPI_T variables. */
#ifndef BTL_ENGINE_STATS_H
#define BTL_ENGINE_STATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct transport;

enum counter {
    COUNTER_CONNECTIONS,
    COUNTER_MIGRATIONS,
    COUNTER_REPAIRS,
    COUNTER_EVENTS,
    COUNTER_INLINE,
    COUNTER_RING_SENDS,
    COUNTER_RING_RECEIVES,
    COUNTER_SHARED_RECEIVES,
    COUNTER_PRIVATE_RECEIVES,
    COUNTER_PUTS,
    COUNTER_GETS,
    COUNTER_ATOMICS,
    COUNTER_COPIED,
    COUNTER_ACKS,
    COUNTER_REPLAYED,
    COUNTER_DROPPED,
    COUNTER_PINNED_PEAK,
    /* These two go down as well as up, and the stats line leaves them out. */
    COUNTER_PINNED,
    COUNTER_QUEUE_PAIRS,
    COUNTER_COUNT,
};

struct counter_description {
    const char *name, *help;
};

extern const struct counter_description counter_descriptions[COUNTER_COUNT];

struct rail_stats {
    const char *name; /* device:port */
    bool works;
    unsigned connections; /* that use it now */
    uint64_t bytes;       /* posted by this process */
};

uint64_t stats_counter(const struct transport *transport, enum counter counter);
/* Returns false if there is no such rail. */
bool stats_rail(const struct transport *transport, unsigned rail, struct rail_stats *stats);
/* Writes the line's name=value words. */
void stats_format(const struct transport *transport, char *text, size_t size);

#endif
