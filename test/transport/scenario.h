/* A short job between two nodes that does a little of everything, and checks all of it. */
#ifndef TEST_TRANSPORT_SCENARIO_H
#define TEST_TRANSPORT_SCENARIO_H

#include "test/transport/fault.h"

struct topology {
    const char *name;
    struct softib_config fabric;
    enum config_atomics atomics;
    enum config_transport transport;
    unsigned stripe_qps;
    int best_adapter; /* softib's number for the transport's first, which most faults strike */
};

extern const struct topology topologies[];
extern const unsigned topology_count;

struct planned_fault {
    unsigned step; /* from 1; 0 is no fault */
    unsigned kind, host;
};

struct plan {
    unsigned topology;
    uint64_t seed; /* of the schedule, and of each fault's port and duration */
    struct planned_fault faults[2];
};

struct outcome {
    unsigned steps;
    uint64_t counters[COUNTER_COUNT]; /* of both nodes */
    bool lost_an_atomic;
};

/* Fails the test, naming the plan, unless all is delivered exactly once and nothing leaks. */
struct outcome scenario_run(const struct plan *plan);

/* A plan as one word, which the sweep takes as an argument. */
void plan_format(const struct plan *plan, char *text, size_t size);
bool plan_parse(const char *text, struct plan *plan);

#endif
