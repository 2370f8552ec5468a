/* The kinds of fault that the sweep injects, each with its cure. */
#ifndef TEST_TRANSPORT_FAULT_H
#define TEST_TRANSPORT_FAULT_H

#include "test/transport/traffic.h"

struct fault_kind {
    const char *name;
    /* Called to begin it, and again to end it. */
    void (*apply)(struct softib_port where, bool begin);
    /* It can destroy a responder QP, or change an address that the responder replies to. */
    bool may_lose_an_atomic;
};

extern const struct fault_kind fault_kinds[];
extern const unsigned fault_kind_count;

#endif
