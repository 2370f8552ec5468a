/* One end's transport on some of its rails, with a registered buffer and a peer. */
#ifndef BTL_PINGPONG_MEASURE_TRAFFIC_H
#define BTL_PINGPONG_MEASURE_TRAFFIC_H

#include "btl/pingpong/control/tool.h"
#include "btl/transport.h"

enum { TRAFFIC_WINDOW = 64 };

/*
 * A long message is sent in parts, which the receiver assembles at the start of its buffer. The tag
 * of the last part says what the message is.
 */
enum tag {
    TAG_PART,
    TAG_DATA,  /* needs no answer */
    TAG_ECHO,  /* the server sends the message back as TAG_DATA */
    TAG_CHECK, /* a struct check_request, not put in the buffer; the server returns it */
};

struct check_request {
    __le64 check_size; /* the server checks so many bytes of its buffer, */
    __le64 fill_size;  /* and then fills so many */
    __le64 seed;
    __le64 checked; /* in the reply: how many bytes were right */
};

struct traffic {
    struct tool *tool;
    struct transport *transport;
    struct endpoint *endpoint;
    struct region *region;
    struct region *results; /* `words` alone, so that they are pinned even if the buffer is not */
    struct peer_info peer;

    char *buffer;
    size_t size;
    uint64_t *words; /* after the buffer: the target of atomics, or their results */

    /* What has arrived. */
    size_t assembled, last_size, largest_size;
    uint64_t messages;
    enum tag last_tag;
    struct check_request check_request;

    struct traffic_transfer {
        struct transfer transfer;
        struct traffic *traffic;
        bool is_busy;
    } transfers[TRAFFIC_WINDOW];
    uint64_t transfers_started, transfers_done;
    uint64_t seed, atomics;

    /*
     * Stalls, in microseconds. traffic_tick updates them, so they are as exact as ticks are
     * frequent.
     */
    uint64_t timeout; /* a stall of this length stops the traffic; 0 for no limit */
    uint64_t stalled_for, longest_stall, ticked_at;
    uint64_t steps; /* sends, receives and completions since the last tick */
    int64_t most_fragments;
    unsigned idle_polls;

    bool is_stopped;              /* every wait now fails */
    struct status_report fault;   /* why, unless the cause is a signal or the side channel */
    struct status_report warning; /* what slows the traffic without stopping it */
};

/* The first two return false with `fault` set. Call traffic_close even then. */
bool traffic_open(struct traffic *traffic, struct tool *tool, const struct open_request *request);
bool traffic_add_peer(struct traffic *traffic, const struct peer_info *peer);
void traffic_close(struct traffic *traffic);

void traffic_peer_info(const struct traffic *traffic, struct peer_info *ours);
/* Reports the fault, if there is one, and what this end has seen of its peer. */
void traffic_status_report(const struct traffic *traffic, struct status_report *status);
/* Stops the traffic, and returns false. Only the first fault is kept. */
bool traffic_fail(struct traffic *traffic, enum cause cause, const char *format, ...)
    PRINTF_LIKE(3);

/*
 * Stops the traffic on a stall, a signal or a control message. Also yields the processor, in case
 * the peer shares it.
 */
void traffic_tick(struct traffic *traffic);

/* Makes progress once, inside a waiting loop. Returns false if the traffic has stopped. */
static inline bool traffic_step(struct traffic *traffic)
{
    enum { POLLS_PER_TICK = 256 };

    transport_progress(traffic->transport);
    if (++traffic->idle_polls % POLLS_PER_TICK == 0)
        traffic_tick(traffic);
    return !traffic->is_stopped;
}

/* The next two wait for a free buffer or slot, and return false if the traffic has stopped. */
bool traffic_send(struct traffic *traffic, enum tag tag, const void *data, size_t size);
bool traffic_start_transfer(struct traffic *traffic, enum transfer_kind kind, size_t size);

#endif
