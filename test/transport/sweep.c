/*
 * sweep singles TOPOLOGY [SEED]   every kind of fault, on either host, at every step
 * sweep pairs COUNT [SEED]        a sample of two faults, the second within the first's repair
 * sweep all-pairs TOPOLOGY [SEED] every two kinds, at every distance within a repair
 * sweep PLAN                      replays the plan that a failure printed, telling all
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/transport/scenario.h"

static uint64_t amount, seed = 1;
static struct plan replayed;

static void covers_every_path(const struct plan *plan, const struct outcome *outcome)
{
    const struct topology *topology = &topologies[plan->topology];
    const uint64_t *counters = outcome->counters;

    assert_true(counters[COUNTER_PUTS] && counters[COUNTER_GETS] && counters[COUNTER_COPIED]);
    assert_true(counters[COUNTER_REPAIRS] && counters[COUNTER_REPLAYED]);
    assert_true(counters[COUNTER_SHARED_RECEIVES] || counters[COUNTER_PRIVATE_RECEIVES]);
    if (!topology->fabric.profile && topology->transport != TRANSPORT_XRC)
        assert_true(counters[COUNTER_RING_RECEIVES] && counters[COUNTER_INLINE]);
    if (topology->atomics != ATOMICS_MESSAGES)
        assert_true(counters[COUNTER_ATOMICS]);
}

static bool is_eventful(const struct plan *plan, const struct outcome *outcome)
{
    const struct topology *topology = &topologies[plan->topology];
    bool has_rings = topology->transport != TRANSPORT_XRC && strcmp(topology->name, "irdma") != 0;

    return !outcome->lost_an_atomic && outcome->counters[COUNTER_REPLAYED] &&
           (outcome->counters[COUNTER_RING_RECEIVES] || !has_rings);
}

/* The first seed whose schedule, without any fault of ours, takes every path to the end. */
static unsigned count_steps(struct plan *plan)
{
    struct outcome outcome = scenario_run(plan);

    for (int tries = 0; tries < 50 && !is_eventful(plan, &outcome); tries++) {
        plan->seed++;
        outcome = scenario_run(plan);
    }
    covers_every_path(plan, &outcome);
    return outcome.steps;
}

static void every_single_fault(void **state UNUSED)
{
    struct plan plan = {.topology = amount, .seed = seed};
    struct planned_fault *fault = &plan.faults[0];
    unsigned steps = count_steps(&plan), runs = 0, lost = 0;

    for (fault->step = 1; fault->step <= steps; fault->step++)
        for (fault->kind = 0; fault->kind < fault_kind_count; fault->kind++)
            for (fault->host = 0; fault->host < 2; fault->host++, runs++)
                lost += scenario_run(&plan).lost_an_atomic;
    print_message("%s: %u steps, %u runs, of which %u lost a hardware atomic\n",
                  topologies[amount].name, steps, runs, lost);
}

enum { LONGEST_REPAIR = 60, LONGEST_SCENARIO = 260 };

static void sampled_pairs(void **state UNUSED)
{
    srand48((long)seed);
    for (uint64_t i = 0; i < amount; i++) {
        struct plan plan = {.topology = i % topology_count, .seed = lrand48()};
        unsigned step = 0;

        for (struct planned_fault *fault = plan.faults; fault < plan.faults + 2; fault++) {
            step += 1 + lrand48() % (step ? LONGEST_REPAIR : LONGEST_SCENARIO);
            *fault = (struct planned_fault){step, lrand48() % fault_kind_count, lrand48() % 2};
        }
        scenario_run(&plan);
    }
}

static void every_pair(void **state UNUSED)
{
    struct plan plan = {.topology = amount, .seed = seed};
    struct planned_fault *first = &plan.faults[0], *second = &plan.faults[1];
    unsigned steps = count_steps(&plan), runs = 0;

    srand48((long)seed);
    for (unsigned kinds = 0; kinds < 4 * fault_kind_count * fault_kind_count; kinds++) {
        *first =
            (struct planned_fault){1 + lrand48() % steps, kinds / 4 % fault_kind_count, kinds % 2};
        *second = (struct planned_fault){0, kinds / 4 / fault_kind_count, kinds / 2 % 2};
        for (unsigned distance = 0; distance < LONGEST_REPAIR; distance++, runs++) {
            second->step = first->step + distance;
            scenario_run(&plan);
        }
    }
    print_message("%s: %u runs\n", topologies[amount].name, runs);
}

static void replay(void **state UNUSED)
{
    simulation_is_verbose = true;
    print_message("%u steps\n", scenario_run(&replayed).steps);
}

int main(int argc, char **argv)
{
    struct CMUnitTest test[] = {cmocka_unit_test(replay)};

    amount = argc > 2 ? strtoull(argv[2], NULL, 10) : UINT64_MAX;
    seed = argc > 3 ? strtoull(argv[3], NULL, 10) : seed;
    if (argc > 2 && strcmp(argv[1], "pairs") == 0) {
        test[0] = (struct CMUnitTest)cmocka_unit_test(sampled_pairs);
    } else if (amount < topology_count && strcmp(argv[1], "singles") == 0) {
        test[0] = (struct CMUnitTest)cmocka_unit_test(every_single_fault);
    } else if (amount < topology_count && strcmp(argv[1], "all-pairs") == 0) {
        test[0] = (struct CMUnitTest)cmocka_unit_test(every_pair);
    } else if (argc != 2 || !plan_parse(argv[1], &replayed)) {
        fprintf(stderr,
                "usage: sweep singles|all-pairs TOPOLOGY [SEED] | pairs COUNT [SEED] | PLAN\n");
        return 2;
    }
    return cmocka_run_group_tests(test, NULL, NULL);
}
