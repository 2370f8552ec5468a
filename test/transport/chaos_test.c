/*
 * chaos_test [FIRST_SEED COUNT]: three ranks on each of two hosts, which nap and talk at random
 * while the fabric draws faults. Only here do faults meet ranks that share queue pairs. Further
 * runs drain ports at random, with those faults and without them.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "btl/device/device_set.h"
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

static void set_drain(int host, unsigned rail, enum rail_drain drain)
{
    for (int i = host * RANKS_ON_HOST; i < (host + 1) * RANKS_ON_HOST; i++)
        if (rail < devices_of(nodes[i].transport)->rail_count)
            rail_set_drain(rail_at(nodes[i].transport, rail), drain);
}

static void drain_at_random(void)
{
    static const enum rail_drain drains[] = {DRAIN_NONE, DRAIN_NONE, DRAIN_ASKED, DRAIN_ASKED,
                                             DRAIN_FORCED};

    if (lrand48() % 100 != 0)
        return;

    long draw = lrand48();
    set_drain(draw & 1, draw >> 1 & 1, drains[(draw >> 2) % ARRAY_LENGTH(drains)]);
}

/* Each host's first rail can still be emptied, if there is a second. */
static void expect_orderly_end(void)
{
    bool has_two_rails = devices_of(nodes[0].transport)->rail_count > 1;

    for (int host = 0; host < 2 && has_two_rails; host++)
        set_drain(host, 0, DRAIN_ASKED);
    for (int i = 0; i < RANKS; i++) {
        RUN_UNTIL(!has_two_rails || rail_at(nodes[i].transport, 0)->connections == 0, PATIENCE);
        EXPECT(node_counter(&nodes[i], COUNTER_REPAIRS) == 0, "node %d needed a repair", i);
    }
}

enum trouble { FAULTS = 1, DRAINS = 2 };

static uint64_t run(uint64_t seed, enum trouble trouble)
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
    if (trouble & FAULTS)
        softib_start_chaos(FAULTS_A_SECOND, NULL);
    while (softib_now() < DURATION) {
        for (int i = 0; i < RANKS; i++)
            act(&nodes[i]);
        if (trouble & DRAINS)
            drain_at_random();
        simulation_step();
        softib_advance(2 * MILLISECOND);
    }
    if (trouble & FAULTS)
        softib_stop_chaos();
    for (int i = 0; i < 4 && (trouble & DRAINS); i++)
        set_drain(i / 2, i % 2, DRAIN_NONE);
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
    if (trouble == DRAINS)
        expect_orderly_end();

    uint64_t faults = softib_stats().faults;
    simulation_end();
    return faults;
}

static void nothing_is_lost_or_repeated(void **state UNUSED)
{
    uint64_t faults = 0;

    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++)
        faults += run(seed, FAULTS);
    print_message("%" PRIu64 " faults\n", faults);
    assert_true(faults >= seed_count * FAULTS_A_SECOND);
}

static void drains_need_no_repair(void **state UNUSED)
{
    for (uint64_t seed = first_seed; seed <= first_seed + (seed_count - 1) / 4; seed++)
        run(seed, DRAINS);
}

static void drains_and_faults_lose_nothing(void **state UNUSED)
{
    for (uint64_t seed = first_seed; seed <= first_seed + (seed_count - 1) / 4; seed++)
        run(seed, DRAINS | FAULTS);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_lost_or_repeated),
        cmocka_unit_test(drains_need_no_repair),
        cmocka_unit_test(drains_and_faults_lose_nothing),
    };

    if (argc == 3) {
        first_seed = strtoull(argv[1], NULL, 10);
        seed_count = strtoull(argv[2], NULL, 10);
        simulation_is_verbose = seed_count == 1;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
