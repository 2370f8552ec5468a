/*
 * chaos_test [FIRST_SEED COUNT]: three ranks on each of two hosts, which nap and talk at random
 * while the fabric draws faults. Only here do faults meet ranks that share queue pairs.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/transport/traffic.h"

enum { RANKS_ON_HOST = 3, RANKS = 2 * RANKS_ON_HOST, BULK = 136 * KIB, FAULTS_A_SECOND = 5 };
#define DURATION (4 * SECOND)
#define PATIENCE (60 * SECOND)

static const struct setup {
    struct softib_config fabric;
    enum config_transport transport;
} setups[] = {
    {{.adapters = 2}, TRANSPORT_XRC}, {{.ports = 2}, TRANSPORT_XRC},
    {{.lmc = 1}, TRANSPORT_XRC},      {{.adapters = 2}, TRANSPORT_RC},
    {{.ports = 2}, TRANSPORT_RC},     {{.adapters = 2, .profile = "roce"}, TRANSPORT_RC},
};

/* Each puts one version after another into memory of its own at a rank of the other host. */
static struct writer {
    struct memory source, target;
    struct tracked_transfer put;
    uint64_t version, wake_at;
    int peer;
} writers[RANKS];

static uint64_t first_seed = 1, seed_count = 24;

static void check_put(const struct writer *writer)
{
    EXPECT(writer->put.error == 0 && has_pattern(writer->target.data, BULK, writer->version),
           "put %" PRIu64 " is damaged", writer->version);
}

static void put_next(struct node *node, struct writer *writer)
{
    if (writer->version > 0)
        check_put(writer);
    fill_pattern(writer->source.data, BULK, ++writer->version);
    node_transfer(node, writer->peer, &writer->put, TRANSFER_PUT, &writer->source, &writer->target,
                  BULK);
}

static void act(struct node *node)
{
    static const size_t sizes[] = {8, 8, 8, 300, 5000, 2 * LARGE_PAYLOAD};
    struct writer *writer = &writers[node->rank];

    if (lrand48() % 300 == 0)
        writer->wake_at = softib_now() + (MILLISECOND << lrand48() % 11);
    node->is_asleep = softib_now() < writer->wake_at;
    if (node->is_asleep)
        return;
    if (node->queued < 20)
        node_send(node, (int)(lrand48() % RANKS), sizes[lrand48() % ARRAY_LENGTH(sizes)]);
    if (writer->put.completions && lrand48() % 16 == 0)
        put_next(node, writer);
}

static uint64_t run(uint64_t seed)
{
    struct setup setup = setups[seed % ARRAY_LENGTH(setups)];

    snprintf(simulation_context, sizeof simulation_context,
             "To replay this: chaos_test %" PRIu64 " 1", seed);
    srand48((long)seed);
    setup.fabric.seed = seed;
    simulation_create_ranks(setup.fabric, RANKS_ON_HOST);
    for (int i = 0; i < RANKS; i++)
        nodes[i].config.transport = setup.transport;
    simulation_start();
    for (int i = 0; i < RANKS; i++) {
        int peer = (i + RANKS_ON_HOST) % RANKS;

        writers[i] = (struct writer){.source = memory_open(&nodes[i], BULK),
                                     .target = memory_open(&nodes[peer], BULK),
                                     .peer = peer};
        put_next(&nodes[i], &writers[i]);
    }
    softib_start_chaos(FAULTS_A_SECOND, NULL);
    while (softib_now() < DURATION) {
        for (int i = 0; i < RANKS; i++)
            act(&nodes[i]);
        simulation_step();
        softib_advance(2 * MILLISECOND);
    }
    softib_stop_chaos();
    for (int i = 0; i < RANKS; i++)
        nodes[i].is_asleep = false;
    simulation_deliver(PATIENCE);
    for (int i = 0; i < RANKS; i++) {
        RUN_UNTIL(writers[i].put.completions, PATIENCE);
        check_put(&writers[i]);
        EXPECT(!nodes[i].failure[0], "node %d gave up", i);
        memory_close(&nodes[i], &writers[i].source);
        memory_close(&nodes[writers[i].peer], &writers[i].target);
    }

    uint64_t faults = softib_stats().faults;
    simulation_end();
    return faults;
}

static void nothing_is_lost_or_repeated(void **state UNUSED)
{
    uint64_t faults = 0;

    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++)
        faults += run(seed);
    print_message("%" PRIu64 " faults\n", faults);
    assert_true(faults >= seed_count * FAULTS_A_SECOND);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(nothing_is_lost_or_repeated)};

    if (argc == 3) {
        first_seed = strtoull(argv[1], NULL, 10);
        seed_count = strtoull(argv[2], NULL, 10);
        simulation_is_verbose = seed_count == 1;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
