/* Several real transports in one process, on the in-process fabric and its virtual clock. */
#ifndef TEST_TRANSPORT_SIMULATION_H
#define TEST_TRANSPORT_SIMULATION_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "btl/rma/transfer.h"
#include "btl/transport_inline.h"
#include "test/softib/softib.h"

enum { MAX_NODES = 24 };

struct node {
    int rank, host;
    struct transport *transport; /* NULL before it starts and after it stops */
    struct endpoint *endpoints[MAX_NODES];
    void (*while_receiving)(struct node *node); /* or NULL */
    struct async_base base;
    size_t address_length;
    uint8_t address[WIRE_MAX_ADDRESS]; /* as first published */
    struct config config;
    char notices[16 * KIB], failure[LOG_TEXT_SIZE];

    /* Numbered messages, whose content and order every receiver checks. */
    _Atomic unsigned sent[MAX_NODES];
    unsigned received[MAX_NODES], queued;
    bool is_asleep; /* outside MPI */
};

extern struct node nodes[MAX_NODES];
extern int node_count;

/* Says what is wrong, and with it `simulation_context`, and fails the test. */
_Noreturn void simulation_fail(const char *format, ...) PRINTF_LIKE(1);
#define EXPECT(condition, ...) ((condition) ? (void)0 : simulation_fail(__VA_ARGS__))
extern char simulation_context[256];
extern bool simulation_is_verbose;
extern unsigned simulation_misuses_expected, simulation_orphans_expected;
extern unsigned simulation_job_size; /* that nodes are told of, if not the number of nodes */

/* Creates the fabric, and a node with default settings for each host. None is started yet. */
void simulation_create(struct softib_config fabric);
/* The same, with so many consecutive nodes on each host. */
void simulation_create_ranks(struct softib_config fabric, int ranks_on_host);
void simulation_start(void);
/* Shuts down what still runs, and checks that nothing leaked and that no verb was misused. */
void simulation_end(void);

/* Returns false if the node finds no usable port. */
bool node_try_start(struct node *node);
void node_start_with(struct node *node, const struct survey *survey);
void node_stop(struct node *node);
int node_progress(struct node *node);
struct endpoint *node_endpoint(struct node *node, int peer);
uint64_t node_counter(const struct node *node, enum counter counter);
uint64_t node_rail_bytes(const struct node *node, unsigned rail);
unsigned node_count_notices(const struct node *node, const char *words);

/* Gives each node that is awake a turn. Time passes when they are idle. */
void simulation_step(void);
/* Returns to short strides of time, for a measurement. */
void simulation_wake(void);
void simulation_run_for(uint64_t duration);
#define RUN_UNTIL(condition, limit)                                                                \
    for (uint64_t deadline_ = softib_now() + (limit); !(condition); simulation_step())             \
    EXPECT(softib_now() < deadline_, "waited in vain for %s", #condition)

void remove_tree(const char *folder);

static inline struct softib_port port_at(int host, int adapter, int port)
{
    return (struct softib_port){host, adapter, port};
}

#endif
