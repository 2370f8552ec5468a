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
    TAG_ORDER, /* a struct order, which bypasses the buffer; the server returns it with `checked` */
};

struct order {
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
    struct whereabouts peer;

    char *buffer;
    size_t size;
    uint64_t *words; /* after the data: the target of atomics, or the places for their results */

    /* What has arrived. */
    size_t assembled, last_size, largest_size;
    uint64_t messages;
    enum tag last_tag;
    struct order order;

    struct traffic_transfer {
        struct transfer transfer;
        struct traffic *traffic;
        bool is_busy;
    } transfers[TRAFFIC_WINDOW];
    uint64_t transfers_started, transfers_done;
    uint64_t seed, atomics;

    /* Stalls, in microseconds, as exact as the reviews are frequent. */
    uint64_t patience; /* 0: no limit */
    uint64_t stalled_for, longest_stall, reviewed_at;
    uint64_t steps; /* of ours, forwards */
    int64_t furthest;
    unsigned idle_polls;

    bool is_stopped;       /* every wait now fails */
    struct account fault;  /* why, unless the side channel or a signal stopped it */
    struct account caveat; /* what did not stop it, but slows it */
};

/* Each returns false with `fault` set. Call traffic_close either way. */
bool traffic_open(struct traffic *traffic, struct tool *tool, const struct request *request);
bool traffic_meet(struct traffic *traffic, const struct whereabouts *peer);
void traffic_close(struct traffic *traffic);

void traffic_whereabouts(const struct traffic *traffic, struct whereabouts *ours);
/* The fault, if any, and what this end has seen. */
void traffic_account(const struct traffic *traffic, struct account *account);
/* Returns false. Only the first fault is kept. */
bool traffic_fail(struct traffic *traffic, enum cause cause, const char *format, ...)
    PRINTF_LIKE(3);

/* Notices stalls, signals and news on the side channel, and lets a peer on this processor run. */
void traffic_review(struct traffic *traffic);

/* One turn of a wait. Returns false when the wait must end. */
static inline bool traffic_step(struct traffic *traffic)
{
    enum { POLLS_PER_REVIEW = 256 };

    transport_progress(traffic->transport);
    if (++traffic->idle_polls % POLLS_PER_REVIEW == 0)
        traffic_review(traffic);
    return !traffic->is_stopped;
}

/* These wait for room, and return false if the traffic has stopped. */
bool traffic_send(struct traffic *traffic, enum tag tag, const void *data, size_t size);
bool traffic_start_transfer(struct traffic *traffic, enum transfer_kind kind, size_t size);

#endif
