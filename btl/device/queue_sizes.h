/* How large an adapter's queues are, within what the device and the lock limit allow. */
#ifndef BTL_DEVICE_QUEUE_SIZES_H
#define BTL_DEVICE_QUEUE_SIZES_H

#include "btl/core/context.h"

enum {
    /* The most messages that a peer may send ahead of our ACKs. */
    MAX_WINDOW = 64,
    /* Beside its window, a peer may send a few messages that take no credit, such as ACKs. */
    UNCREDITED_MESSAGES = 4,
    /* Used receives are posted again in batches, so one less than this may be waiting. */
    RECEIVE_BATCH = 4,
};

struct queue_sizes {
    unsigned window;           /* how many messages a peer may send ahead */
    unsigned receive_depth;    /* of a queue that serves one peer */
    unsigned receive_ceiling;  /* up to which the SRQ grows with its senders */
    unsigned receive_capacity; /* of the SRQ, with room to replace receives that it loses */
    unsigned send_depth, ud_depth, max_frags, cq_size, cqe_size;
};

/* The send buffer pools are set up already. */
struct queue_sizes queue_sizes_choose(const struct transport *transport,
                                      const struct device_abilities *abilities);

/* With so many receives, no sender that keeps within its window finds the queue empty. */
static inline unsigned receives_for(unsigned senders, unsigned window)
{
    return senders * (window + UNCREDITED_MESSAGES) + RECEIVE_BATCH - 1;
}

#endif
