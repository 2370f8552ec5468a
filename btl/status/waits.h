/*
 * The peers that work is waiting for, and since when. Nothing on the send path reads a clock, so a
 * wait is found by looking twice: work is pending, and none has finished in between.
 */
#ifndef BTL_STATUS_WAITS_H
#define BTL_STATUS_WAITS_H

#include "btl/core/context.h"
#include "btl/status/record.h"

enum { MAX_WAITS = 32 };

struct waits {
    unsigned count;
    struct wait {
        uint64_t name, since;
        uint32_t mark; /* changes whenever some of the pending work finishes */
    } items[MAX_WAITS];
    uint64_t resume_at; /* the name of the endpoint that the next look starts with */
};

/* Looks again at the known waits, and at the next few endpoints for new ones. */
void waits_review(struct waits *waits, struct transport *transport);
/* Adds an item for each wait to the open list, the oldest first. */
void waits_record(const struct waits *waits, struct transport *transport, struct record *record);

#endif
