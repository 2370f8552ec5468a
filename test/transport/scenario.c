#include "test/transport/scenario.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct topology topologies[] = {
    {"one port", {.adapters = 1}, ATOMICS_MESSAGES, .transport = TRANSPORT_RC},
    {"two adapters", {.adapters = 2}, ATOMICS_MESSAGES, .transport = TRANSPORT_RC},
    {"two ports with APM", {.ports = 2}, ATOMICS_HARDWARE, .transport = TRANSPORT_RC},
    {"two RoCE adapters",
     {.adapters = 2, .profile = "roce"},
     ATOMICS_MESSAGES,
     .transport = TRANSPORT_RC},
    {"no SRQ", {.profile = "no-srq"}, ATOMICS_MESSAGES, .transport = TRANSPORT_RC},
    {"no inline data",
     {.profile = "no-inline", .lmc = 1},
     ATOMICS_MESSAGES,
     .transport = TRANSPORT_RC},
    {"tiny queues",
     {.profile = "tiny", .adapters = 2},
     ATOMICS_MESSAGES,
     .transport = TRANSPORT_RC},
    {"XRC over two adapters", {.adapters = 2}, ATOMICS_MESSAGES, .transport = TRANSPORT_XRC},
    {"XRC with APM", {.ports = 2}, ATOMICS_HARDWARE, .transport = TRANSPORT_XRC},
    {"one port, with default settings", {.adapters = 1}, ATOMICS_AUTO, .transport = TRANSPORT_AUTO},
    {"lanes on a fast adapter, and a weak spare",
     {.profile = "unlike", .adapters = 2},
     ATOMICS_MESSAGES,
     TRANSPORT_RC,
     .stripe_qps = 2,
     .best_adapter = 1},
    {"irdma", {.profile = "irdma"}, ATOMICS_MESSAGES, .transport = TRANSPORT_RC},
};
const unsigned topology_count = ARRAY_LENGTH(topologies);

enum { BULK = 128 * KIB, UNPINNED = 13 * KIB, ADDITIONS = 2, FIRST_BURST = 34 };
#define TIME_LIMIT (120 * SECOND)
#define LINGER_LIMIT (10 * SECOND)

struct actor {
    struct node *node;
    struct actor *peer;
    unsigned stage, nap;
    struct memory source, target, scratch, counter;
    struct tracked_transfer transfer;
    uint64_t stop_at;
};

struct active_fault {
    const struct fault_kind *kind;
    struct softib_port where;
    uint64_t end_at;
};

static struct {
    const struct plan *plan;
    struct actor actors[2];
    struct active_fault faults[2];
    struct outcome outcome;
    unsigned short random[3];
} run;

static unsigned draw(unsigned bound)
{
    return nrand48(run.random) % bound;
}

static int softib_adapter(int index)
{
    return index ^ topologies[run.plan->topology].best_adapter;
}

static void begin_fault(unsigned index)
{
    static const uint64_t durations[] = {2 * MILLISECOND, 300 * MILLISECOND, 1500 * MILLISECOND};
    const struct planned_fault *planned = &run.plan->faults[index];
    const struct softib_config *fabric = &topologies[run.plan->topology].fabric;
    struct active_fault *fault = &run.faults[index];
    /* Not from the schedule's numbers, so that a fault leaves the steps before it as they were. */
    uint64_t choice = (run.plan->seed + planned->step * 7 + planned->kind) * 2654435761u >> 8;
    bool second = choice % 4 == 0;

    *fault = (struct active_fault){
        &fault_kinds[planned->kind],
        {planned->host, softib_adapter(second && fabric->adapters > 1),
         1 + (second && fabric->ports > 1)},
        softib_now() + durations[choice / 4 % ARRAY_LENGTH(durations)],
    };
    if (simulation_is_verbose)
        fprintf(stderr, "fault on host %d, adapter %d, port %d until %.3f s: %s\n",
                fault->where.host, fault->where.adapter, fault->where.port,
                (double)fault->end_at / SECOND, fault->kind->name);
    fault->kind->apply(fault->where, true);
}

static void end_faults(uint64_t now)
{
    for (struct active_fault *fault = run.faults; fault < run.faults + 2; fault++) {
        if (fault->kind && now >= fault->end_at) {
            fault->kind->apply(fault->where, false);
            fault->kind = NULL;
        }
    }
}

/* Posting a receive changes nothing that a fault just before the next step would not meet. */
static void count_step(uint64_t step UNUSED, enum softib_step kind, void *argument UNUSED)
{
    if (kind == SOFTIB_STEP_RECEIVE)
        return;
    run.outcome.steps++;
    for (unsigned i = 0; i < 2; i++)
        if (run.plan->faults[i].step == run.outcome.steps)
            begin_fault(i);
}

static void send_sizes(struct actor *actor, unsigned count)
{
    static const size_t sizes[] = {8, 0, 200, SMALL_PAYLOAD, 5000, 22, 2 * LARGE_PAYLOAD + 1, 64};

    for (unsigned i = 0; i < count; i++)
        node_send(actor->node, actor->peer->node->host, sizes[i % ARRAY_LENGTH(sizes)]);
}

static void start(struct actor *actor, enum transfer_kind kind, const struct memory *local,
                  const struct memory *remote, size_t length)
{
    node_transfer(actor->node, actor->peer->node->host, &actor->transfer, kind, local, remote,
                  length);
}

static uint64_t source_pattern(const struct actor *actor)
{
    return 100 + actor->node->host;
}

static void put_version(struct actor *actor, uint64_t version)
{
    fill_pattern(actor->scratch.data, BULK, version);
    start(actor, TRANSFER_PUT, &actor->scratch, &actor->peer->target, BULK);
}

/* A late packet of an earlier put, let through now, must find the door shut. */
static void check_put(struct actor *actor, uint64_t version)
{
    softib_release_late_packets();
    EXPECT(has_pattern(actor->peer->target.data, BULK, version), "put %" PRIu64 " is damaged",
           version);
}

enum stage {
    FIRST_CONTACT,
    FIRST_PUT,
    SECOND_PUT,
    GET,
    BREAK_A_CONNECTION,
    GET_UNPINNED,
    ADD,
    LAST_MESSAGES = ADD + ADDITIONS,
    CLOSE,
    LINGER,
    STOPPED,
};

static void check_previous_stage(struct actor *actor)
{
    uint64_t old_value;

    EXPECT(actor->transfer.error == 0, "a transfer failed");
    memcpy(&old_value, actor->scratch.data, sizeof old_value);
    if (actor->stage == SECOND_PUT)
        EXPECT(has_pattern(actor->peer->target.data, BULK, 1), "put 1 is damaged");
    else if (actor->stage == GET)
        check_put(actor, 2);
    else if (actor->stage == BREAK_A_CONNECTION || actor->stage == ADD)
        EXPECT(has_pattern(actor->scratch.data, actor->transfer.transfer.length,
                           source_pattern(actor->peer)),
               "a get is damaged");
    else if (actor->stage > ADD && actor->stage <= LAST_MESSAGES)
        EXPECT(old_value == actor->stage - ADD - 1, "an atomic gave %" PRIu64, old_value);
}

static void break_primary_conn(struct node *node, int peer)
{
    const struct conn *conn = primary_conn_of(node_endpoint(node, peer));

    if (conn)
        softib_fail_qp(node->host, softib_adapter(conn->adapter->index), conn->queue->qp->qp_num);
}

static void begin_stage(struct actor *actor)
{
    struct actor *peer = actor->peer;

    switch (actor->stage) {
    case FIRST_CONTACT:
        for (unsigned i = 0; i < FIRST_BURST; i++)
            node_send(actor->node, peer->node->host, i);
        return;
    case FIRST_PUT:
    case SECOND_PUT:
        put_version(actor, actor->stage == FIRST_PUT ? 1 : 2);
        break;
    case GET:
        start(actor, TRANSFER_GET, &actor->scratch, &peer->source, BULK);
        send_sizes(actor, 8);
        return;
    case BREAK_A_CONNECTION:
        if (actor->node->host == 0)
            break_primary_conn(actor->node, peer->node->host);
        break;
    case GET_UNPINNED:
        memset(actor->scratch.data, 0, UNPINNED);
        start(actor, TRANSFER_GET, &(struct memory){.data = actor->scratch.data}, &peer->source,
              UNPINNED);
        break;
    case LAST_MESSAGES:
        check_put(actor, 2);
        break;
    default:
        start(actor, TRANSFER_FETCH_ADD, &actor->scratch, &peer->counter, sizeof(uint64_t));
    }
    if (actor->stage != FIRST_PUT && actor->stage != SECOND_PUT)
        send_sizes(actor, 2);
}

static void close_regions(struct actor *actor)
{
    region_close(actor->node->transport, actor->source.region);
    region_close(actor->node->transport, actor->target.region);
    region_close(actor->node->transport, actor->scratch.region);
    region_close(actor->node->transport, actor->counter.region);
}

static void stop(struct actor *actor)
{
    for (unsigned i = 0; i < COUNTER_COUNT; i++)
        run.outcome.counters[i] += node_counter(actor->node, i);
    close_regions(actor);
    node_stop(actor->node);
    actor->stage = STOPPED;
}

/* Like an MPI program, it closes when it has all that it is owed, whatever the peer still lacks. */
static void act(struct actor *actor)
{
    struct node *node = actor->node, *peer = actor->peer->node;

    softib_set_host(node->host);
    if (actor->stage == LINGER) {
        if (transport_is_shut_down(node->transport) || softib_now() > actor->stop_at)
            stop(actor);
    } else if (actor->stage == CLOSE) {
        if (actor->peer->stage < CLOSE || node->received[peer->host] < peer->sent[node->host] ||
            node->queued)
            return;
        transport_start_shutdown(node->transport);
        actor->stop_at = softib_now() + LINGER_LIMIT;
        actor->stage++;
    } else if (actor->transfer.completions > 0) {
        check_previous_stage(actor);
        begin_stage(actor);
        actor->stage++;
    }
}

/* A survey takes steps of its own, and tries the lock limit, which takes long. */
static const struct survey *survey_of(unsigned topology, struct node *node)
{
    static struct survey surveys[ARRAY_LENGTH(topologies)][2];
    struct survey *survey = &surveys[topology][node->host];

    softib_set_host(node->host);
    if (survey->count == 0)
        survey_take(survey, &node->config, &(struct log){0});
    return survey;
}

static void set_up(const struct plan *plan)
{
    struct softib_config fabric = topologies[plan->topology].fabric;

    memset(&run, 0, sizeof run);
    run.plan = plan;
    memcpy(run.random, &plan->seed, sizeof run.random);
    fabric.seed = plan->seed;
    simulation_create(fabric);
    for (int i = 0; i < 2; i++) {
        struct actor *actor = &run.actors[i];
        struct node *node = &nodes[i];

        node->config.atomics = topologies[plan->topology].atomics;
        node->config.transport = topologies[plan->topology].transport;
        node->config.stripe_qps = topologies[plan->topology].stripe_qps;
        node_start_with(node, survey_of(plan->topology, node));
        *actor = (struct actor){.node = node,
                                .peer = &run.actors[!i],
                                .source = memory_open(node, BULK),
                                .target = memory_open(node, BULK),
                                .scratch = memory_open(node, BULK),
                                .counter = window_open(node, sizeof(uint64_t)),
                                .transfer.completions = 1};
        fill_pattern(actor->source.data, BULK, source_pattern(actor));
    }
    softib_hold_late_packets(true);
    softib_set_step_hook(count_step, NULL);
}

static bool may_lose_an_atomic(const struct planned_fault *fault)
{
    return fault->step > 0 && fault_kinds[fault->kind].may_lose_an_atomic;
}

/* The one loss that is allowed: loud, of a hardware atomic, and where its path cannot come back. */
static bool has_lost_an_atomic(void)
{
    for (int i = 0; i < 2; i++) {
        if (!nodes[i].failure[0])
            continue;
        EXPECT(nodes[i].config.atomics != ATOMICS_MESSAGES &&
                   (may_lose_an_atomic(&run.plan->faults[0]) ||
                    may_lose_an_atomic(&run.plan->faults[1])) &&
                   strstr(nodes[i].failure, "hardware atomic was in flight"),
               "node %d gave up", i);
        return true;
    }
    return false;
}

static void abandon(void)
{
    for (int i = 0; i < 2; i++)
        transport_abandon_peer(nodes[i].transport, !i);
    nodes[0].is_asleep = nodes[1].is_asleep = false;
    simulation_run_for(200 * MILLISECOND);
    for (struct actor *actor = run.actors; actor < run.actors + 2; actor++) {
        EXPECT(actor->transfer.completions == 1 && !actor->node->queued, "work was left pending");
        stop(actor);
    }
}

static void take_turns(void)
{
    for (struct actor *actor = run.actors; actor < run.actors + 2; actor++) {
        if (actor->stage == STOPPED)
            continue;
        /* Now and then one stays out of MPI while the other runs on. */
        actor->nap = actor->nap ? actor->nap - 1 : draw(8) ? 0 : draw(24);
        actor->node->is_asleep = actor->nap > 0;
        if (!actor->node->is_asleep)
            act(actor);
    }
    simulation_step();
    end_faults(softib_now());
    if (run.plan->seed % 4 == 0)
        softib_release_late_packets();
}

struct outcome scenario_run(const struct plan *plan)
{
    strcpy(simulation_context, "To replay this: sweep ");
    plan_format(plan, simulation_context + strlen(simulation_context), 128);
    set_up(plan);
    while (run.actors[0].stage != STOPPED || run.actors[1].stage != STOPPED) {
        EXPECT(softib_now() < TIME_LIMIT, "stuck at stages %u and %u", run.actors[0].stage,
               run.actors[1].stage);
        take_turns();
        if ((run.outcome.lost_an_atomic = has_lost_an_atomic()))
            abandon();
    }
    softib_set_step_hook(NULL, NULL);
    for (struct actor *actor = run.actors; actor < run.actors + 2; actor++) {
        uint64_t count;

        memcpy(&count, actor->counter.data, sizeof count);
        EXPECT(count == ADDITIONS || run.outcome.lost_an_atomic, "a counter is %" PRIu64, count);
        free(actor->source.data);
        free(actor->target.data);
        free(actor->scratch.data);
        free(actor->counter.data);
    }
    simulation_end();
    return run.outcome;
}

void plan_format(const struct plan *plan, char *text, size_t size)
{
    const struct planned_fault *faults = plan->faults;

    snprintf(text, size, "%u.%" PRIu64 ".%u.%u.%u.%u.%u.%u", plan->topology, plan->seed,
             faults[0].step, faults[0].kind, faults[0].host, faults[1].step, faults[1].kind,
             faults[1].host);
}

bool plan_parse(const char *text, struct plan *plan)
{
    struct planned_fault *faults = plan->faults;

    return sscanf(text, "%u.%" SCNu64 ".%u.%u.%u.%u.%u.%u", &plan->topology, &plan->seed,
                  &faults[0].step, &faults[0].kind, &faults[0].host, &faults[1].step,
                  &faults[1].kind, &faults[1].host) == 8 &&
           plan->topology < topology_count &&
           MAX(faults[0].kind, faults[1].kind) < fault_kind_count &&
           MAX(faults[0].host, faults[1].host) < 2;
}
