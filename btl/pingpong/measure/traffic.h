/* One end's transport on some of its rails, with a registered buffer and a peer. */
#ifndef BTL_PINGPONG_MEASURE_TRAFFIC_H
#define BTL_PINGPONG_MEASURE_TRAFFIC_H

#include "btl/pingpong/control/tool.h"
#include "btl/transport.h"

enum { TRAFFIC_WINDOW = 64 };

/* A message goes in parts, into the start of the buffer. The last part's tag says what it is. */
enum tag {
    TAG_PART,
    TAG_DATA,  /* needs no answer */
    TAG_ECHO,  /* the server sends it back as TAG_DATA */
    TAG_CHECK, /* a struct order, which bypasses the buffer; the server returns it with `checked` */
};

struct check_request {
    __le64 check_size; /* check so much of the buffer, */
    __le64 fill_size;  /* then fill so much */
    __le64 seed;
    __le64 checked; /* how much was right */
};

struct traffic {
    struct tool *tool;
    struct transport *transport;
    struct endpoint *endpoint;
    struct region *region;
    struct region *results; /* the words again: they must be pinned even if the rest cannot be */
    struct peer_info peer;

    char *buffer;
    size_t size;
    uint64_t *words; /* after the data: the target of atomics, or the places for their results */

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

    /* Stalls, in microseconds, as exact as the reviews are frequent. */
    uint64_t timeout; /* 0: no limit */
    uint64_t stalled_for, longest_stall, ticked_at;
    uint64_t steps; /* of ours, forwards */
    int64_t most_fragments;
    unsigned idle_polls;

    bool is_stopped;              /* every wait now fails */
    struct status_report fault;   /* why, unless the side channel or a signal stopped it */
    struct status_report warning; /* what did not stop it, but slows it */
};

/* Each returns false with `fault` set. Call traffic_close either way. */
bool traffic_open(struct traffic *traffic, struct tool *tool, const struct open_request *request);
bool traffic_add_peer(struct traffic *traffic, const struct peer_info *peer);
void traffic_close(struct traffic *traffic);

void traffic_peer_info(const struct traffic *traffic, struct peer_info *ours);
/* The fault, if any, and what this end has seen. */
void traffic_status_report(const struct traffic *traffic, struct status_report *status);
/* Returns false. Only the first fault is kept. */
bool traffic_fail(struct traffic *traffic, enum cause cause, const char *format, ...)
    PRINTF_LIKE(3);

/* Notices stalls, signals and news on the side channel, and lets a peer on this processor run. */
void traffic_tick(struct traffic *traffic);

/* One turn of a wait. Returns false when the wait must end. */
static inline bool traffic_step(struct traffic *traffic)
{
    enum { POLLS_PER_TICK = 256 };

    transport_progress(traffic->transport);
    if (++traffic->idle_polls % POLLS_PER_TICK == 0)
        traffic_tick(traffic);
    return !traffic->is_stopped;
}

/* These wait for room, and return false if the traffic has stopped. */
bool traffic_send(struct traffic *traffic, enum tag tag, const void *data, size_t size);
bool traffic_start_transfer(struct traffic *traffic, enum transfer_kind kind, size_t size);

#endif
