/* Messages and transfers between simulated nodes, with their data checked. */
#ifndef TEST_TRANSPORT_TRAFFIC_H
#define TEST_TRANSPORT_TRAFFIC_H

#include "test/transport/simulation.h"

void node_receive(struct endpoint *from, uint8_t tag, void *payload, size_t length, void *context);
void node_send(struct node *node, int peer, size_t length);
/* Runs until every message sent so far has arrived. Returns how long that took. */
uint64_t simulation_deliver(uint64_t limit);

/* Messages of every kind, both ways between nodes 0 and 1. Returns how long they took. */
uint64_t simulation_exchange(void);
/* A large get by node 0 from node 1, checked. */
void simulation_get(size_t length);
/* Creates and starts the nodes, and connects the first two over every rail. */
void simulation_connect(struct softib_config fabric);

void fill_pattern(void *data, size_t length, uint64_t pattern);
bool has_pattern(const void *data, size_t length, uint64_t pattern);

/* Registered memory, and a transfer that remembers its end. */
struct memory {
    uint8_t *data;
    struct region *region;
    struct region_handle handle; /* as a peer received it at the start */
};

struct tracked_transfer {
    struct transfer transfer;
    unsigned completions;
    int error;
};

struct memory memory_open(struct node *node, size_t length);
/* The same, for atomics too. */
struct memory window_open(struct node *node, size_t length);
void memory_close(struct node *node, struct memory *memory);
void node_transfer(struct node *node, int peer, struct tracked_transfer *tracked,
                   enum transfer_kind kind, const struct memory *local, const struct memory *remote,
                   size_t length);

#endif
