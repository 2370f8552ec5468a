/* Hardware atomics through faults: each runs exactly once, or the loss is loud. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/transport/traffic.h"

enum { BURST = 40 }; /* more than a responder saves results for */

static const struct softib_config fabrics[] = {
    {0},          {.profile = "roce"}, {.lmc = 1},
    {.ports = 2}, {.profile = "tiny"}, {.profile = "swapped-atomics"}};

/* Node 0 adds 1 to a word of node 1's, again and again. */
static struct {
    struct memory word, own_window;
    struct tracked_transfer adds[BURST];
    uint64_t old[BURST], count;
} run;

static void open_window(void)
{
    memset(&run, 0, sizeof run);
    run.own_window = window_open(&nodes[0], sizeof(uint64_t));
    run.word = window_open(&nodes[1], sizeof(uint64_t));
}

static void create_window(struct softib_config fabric)
{
    simulation_connect(fabric);
    open_window();
    simulation_run_for(SECOND);
}

static void start_burst(void)
{
    for (int i = 0; i < BURST; i++)
        node_transfer(&nodes[0], 1, &run.adds[i], TRANSFER_FETCH_ADD,
                      &(struct memory){.data = (uint8_t *)&run.old[i]}, &run.word,
                      sizeof(uint64_t));
}

static uint64_t word_value(void)
{
    return *(uint64_t *)run.word.data;
}

static void finish_burst(uint64_t limit)
{
    RUN_UNTIL(run.adds[BURST - 1].completions, limit);
    for (int i = 0; i < BURST; i++, run.count++)
        EXPECT(run.adds[i].error == 0 && run.old[i] == run.count,
               "addition %" PRIu64 " found %" PRIu64, run.count, run.old[i]);
    assert_int_equal(word_value(), run.count);
    assert_int_equal(node_counter(&nodes[0], COUNTER_ATOMICS), run.count);
}

static void free_window(void)
{
    memory_close(&nodes[0], &run.own_window);
    memory_close(&nodes[1], &run.word);
    simulation_end();
}

static void set_loss(struct softib_config fabric, enum softib_loss loss)
{
    for (int port = 1; port <= MAX(fabric.ports, 1); port++)
        softib_set_loss(port_at(0, 0, port), loss);
}

static void lost_requests_and_lost_replies_are_resumed(void **state UNUSED)
{
    for (size_t i = 0; i < ARRAY_LENGTH(fabrics); i++) {
        for (enum softib_loss loss = SOFTIB_LOSE_REQUESTS; loss <= SOFTIB_LOSE_REPLIES; loss++) {
            create_window(fabrics[i]);
            set_loss(fabrics[i], loss);
            start_burst();
            simulation_run_for(20 * SECOND);
            assert_int_equal(run.adds[0].completions, 0);
            assert_int_equal(word_value() > 0, loss == SOFTIB_LOSE_REPLIES);
            assert_int_equal(node_count_notices(&nodes[0], "They will be resumed"), 1);
            set_loss(fabrics[i], SOFTIB_LOSE_NOTHING);
            finish_burst(10 * SECOND);
            free_window();
        }
    }
}

static void the_target_may_compute_while_its_atomics_are_resumed(void **state UNUSED)
{
    create_window(fabrics[0]);
    nodes[1].is_asleep = true;
    softib_fail_after_delivery(port_at(0, 0, 1));
    start_burst();
    finish_burst(5 * SECOND);
    assert_true(softib_stats().duplicates > 0 && node_counter(&nodes[0], COUNTER_REPLAYED) > 0);
    free_window();
}

static void one_outage_gets_one_notice_of_waiting(void **state UNUSED)
{
    create_window(fabrics[0]);
    for (int outage = 1; outage <= 5; outage++) {
        softib_set_cable(port_at(0, 0, 1), SOFTIB_CUT_BOTH);
        start_burst();
        node_send(&nodes[0], 1, 8);
        simulation_run_for(61 * SECOND + outage * 170 * MILLISECOND);
        softib_set_cable(port_at(0, 0, 1), SOFTIB_MENDED);
        finish_burst(10 * SECOND);
        simulation_deliver(10 * SECOND);
        assert_int_equal(node_count_notices(&nodes[0], "waiting for a path"), outage);
    }
    free_window();
}

static void either_port_may_go_down_under_atomics(void **state UNUSED)
{
    for (size_t i = 0; i < 2 * ARRAY_LENGTH(fabrics); i++) {
        create_window(fabrics[i / 2]);
        softib_set_loss(port_at(0, 0, 1), SOFTIB_LOSE_REPLIES);
        start_burst();
        softib_set_port_up(port_at(i % 2, 0, 1), false);
        softib_set_loss(port_at(0, 0, 1), SOFTIB_LOSE_NOTHING);
        simulation_run_for(60 * SECOND);
        softib_set_port_up(port_at(i % 2, 0, 1), true);
        finish_burst(10 * SECOND);
        free_window();
    }
}

static void a_path_that_cannot_come_back_is_a_loud_loss(void **state UNUSED)
{
    enum { ORIGIN_RESET, TARGET_RESET, ORIGIN_MOVES, WAYS };

    for (int way = 0; way < WAYS; way++) {
        create_window(fabrics[0]);
        softib_set_loss(port_at(0, 0, 1), SOFTIB_LOSE_REPLIES);
        start_burst();
        if (way == ORIGIN_MOVES)
            softib_change_lid(port_at(0, 0, 1));
        else
            softib_fail_object(way == TARGET_RESET, 0, SOFTIB_CQ, 0);
        simulation_run_for(100 * MILLISECOND);
        softib_set_loss(port_at(0, 0, 1), SOFTIB_LOSE_NOTHING);
        RUN_UNTIL(run.adds[0].completions && run.adds[BURST - 1].completions,
                  way == ORIGIN_MOVES ? ADDRESS_RETURN_LIMIT + 10 * SECOND : 10 * SECOND);
        EXPECT(run.adds[0].error == EHOSTUNREACH, "way %d lost no atomic", way);
        assert_non_null(strstr(nodes[0].failure, "hardware atomic was in flight"));
        assert_non_null(strstr(nodes[0].failure, "btl_verbs_atomics=messages"));
        free_window();
    }
}

static void the_origins_address_may_return_late(void **state UNUSED)
{
    create_window(fabrics[0]);
    softib_set_loss(port_at(0, 0, 1), SOFTIB_LOSE_REPLIES);
    start_burst();
    softib_change_lid(port_at(0, 0, 1));
    softib_set_loss(port_at(0, 0, 1), SOFTIB_LOSE_NOTHING);
    simulation_run_for(20 * SECOND);
    assert_int_equal(run.adds[0].completions, 0);
    softib_restore_lid(port_at(0, 0, 1));
    finish_burst(5 * SECOND);
    free_window();
}

static void with_no_atomic_in_flight_a_new_address_loses_nothing(void **state UNUSED)
{
    for (int host = 0; host < 2; host++) {
        create_window(fabrics[0]);
        softib_change_lid(port_at(host, 0, 1));
        simulation_run_for(SECOND);
        start_burst();
        finish_burst(SECOND);
        free_window();
    }
}

static void an_atomic_by_message_survives_a_reset(void **state UNUSED)
{
    create_window((struct softib_config){.adapters = 2});
    softib_fail_after_delivery(port_at(0, 0, 1));
    start_burst();
    softib_fail_object(0, 0, SOFTIB_CQ, 0);
    RUN_UNTIL(run.adds[BURST - 1].completions, 5 * SECOND);
    assert_int_equal(run.old[BURST - 1], BURST - 1);
    assert_int_equal(word_value(), BURST);
    assert_int_equal(node_counter(&nodes[0], COUNTER_COPIED), BURST);
    free_window();
}

static void an_unaligned_atomic_gives_the_right_value(void **state UNUSED)
{
    simulation_connect(fabrics[0]);

    struct memory window = window_open(&nodes[1], 16), word = window;
    struct tracked_transfer atomic;
    word.data += 4;
    for (uint64_t expected = 0, old = 99; expected < 3; expected++) {
        node_transfer(&nodes[0], 1, &atomic, expected ? TRANSFER_FETCH_ADD : TRANSFER_COMPARE_SWAP,
                      &(struct memory){.data = (uint8_t *)&old}, &word, sizeof old);
        RUN_UNTIL(atomic.completions, SECOND);
        assert_int_equal(old, expected);
    }
    assert_memory_equal(word.data, &(uint64_t){3}, sizeof(uint64_t));
    memory_close(&nodes[1], &window);
    simulation_end();
}

static void only_a_job_with_windows_has_qps_for_atomics(void **state UNUSED)
{
    simulation_connect(fabrics[0]);
    simulation_run_for(SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 1);
    simulation_end();
    create_window(fabrics[0]);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 3);
    free_window();
}

static void a_target_that_can_make_no_responder_is_waited_for_aloud(void **state UNUSED)
{
    simulation_connect(fabrics[0]);
    memset(&run, 0, sizeof run);
    run.word = window_open(&nodes[1], sizeof(uint64_t));
    simulation_run_for(SECOND);
    run.own_window = window_open(&nodes[0], sizeof(uint64_t));
    start_burst();
    for (uint64_t end = softib_now() + 5 * SECOND; softib_now() < end; simulation_step())
        softib_fail_call(1, "ibv_create_qp", 1, ENOMEM);
    assert_int_equal(node_count_notices(&nodes[0], "serves its atomics"), 1);
    finish_burst(5 * SECOND);
    free_window();
}

static void a_lasting_want_of_qps_ends_the_job(void **state UNUSED)
{
    for (int host = 0; host < 2; host++) {
        simulation_connect(fabrics[0]);
        memset(&run, 0, sizeof run);
        /* The target's own requester is made first, as only one call fails in each step. */
        run.word = window_open(&nodes[1], sizeof(uint64_t));
        simulation_run_for(SECOND);
        run.own_window = window_open(&nodes[0], sizeof(uint64_t));
        softib_fail_call(host, "ibv_create_qp", 1, ENOMEM);
        start_burst();
        for (uint64_t end = softib_now() + 30 * SECOND; softib_now() < end; simulation_step())
            softib_fail_call(host, "ibv_create_qp", 1, ENOMEM);
        assert_non_null(strstr(nodes[0].failure, "cannot make a queue pair for atomics"));
        free_window();
    }
}

static void a_first_atomic_waits_aloud_for_a_target_outside_mpi(void **state UNUSED)
{
    simulation_connect(fabrics[0]);
    open_window();
    nodes[0].transport->config.peer_timeout = 200;
    nodes[1].is_asleep = true;
    start_burst();
    simulation_run_for(100 * SECOND);
    assert_string_equal(nodes[0].notices, "");
    RUN_UNTIL(run.adds[0].completions, 110 * SECOND);
    assert_int_equal(node_count_notices(&nodes[0], "waits for the peer to enter MPI"), 1);
    assert_non_null(strstr(nodes[0].failure, "btl_verbs_peer_timeout"));
    free_window();
}

static void chaos_that_keeps_the_addresses_loses_no_atomic(void **state UNUSED)
{
    uint64_t faults = 0;

    for (uint64_t seed = 0; seed < 4 * ARRAY_LENGTH(fabrics); seed++) {
        struct softib_config fabric = fabrics[seed % ARRAY_LENGTH(fabrics)];

        snprintf(simulation_context, sizeof simulation_context, "seed %" PRIu64, seed);
        fabric.seed = seed;
        simulation_create(fabric);
        simulation_start();
        open_window();
        assert_int_equal(
            softib_start_chaos(5,
                               "port,cable,route,delivered,late,datagrams,events,requests,replies"),
            0);
        for (uint64_t end = softib_now() + 30 * SECOND; softib_now() < end;) {
            start_burst();
            finish_burst(300 * SECOND);
            simulation_run_for(50 * MILLISECOND);
        }
        softib_stop_chaos();
        faults += softib_stats().faults;
        free_window();
    }
    print_message("%" PRIu64 " faults\n", faults);
    assert_true(faults > 1000);
}

/* The origin has one rail, and its primary connection leads to the target's second adapter. */
static void start_atomic_beside_the_messages(struct tracked_transfer *add, struct memory *word)
{
    static uint64_t old;

    simulation_create((struct softib_config){.adapters = 2});
    assert_null(parse_interfaces("softib0", &nodes[0].config.if_include));
    nodes[1].config.atomics = ATOMICS_HARDWARE;
    simulation_start();
    *word = window_open(&nodes[1], sizeof old);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    node_send(&nodes[0], 1, 8);
    simulation_deliver(5 * SECOND);
    node_transfer(&nodes[0], 1, add, TRANSFER_FETCH_ADD, &(struct memory){.data = (uint8_t *)&old},
                  word, sizeof old);
}

static void a_hardware_atomic_waits_aloud_for_its_adapter(void **state UNUSED)
{
    struct tracked_transfer add;
    struct memory word;

    start_atomic_beside_the_messages(&add, &word);
    simulation_run_for(60 * SECOND);
    assert_int_equal(add.completions, 0);
    assert_int_equal(node_count_notices(&nodes[0], "serves its atomics"), 1);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_MENDED);
    RUN_UNTIL(add.completions, 5 * SECOND);
    assert_int_equal(word.data[0], 1);
    assert_int_equal(node_count_notices(&nodes[0], "resumed after"), 1);
    memory_close(&nodes[1], &word);
    simulation_end();
}

static void the_limit_for_a_peer_ends_the_wait_of_an_atomic(void **state UNUSED)
{
    struct tracked_transfer add;
    struct memory word;

    start_atomic_beside_the_messages(&add, &word);
    nodes[0].transport->config.peer_timeout = 30;
    RUN_UNTIL(add.completions, 35 * SECOND);
    assert_int_equal(add.error, EHOSTUNREACH);
    assert_non_null(strstr(nodes[0].failure, "btl_verbs_peer_timeout"));
    memory_close(&nodes[1], &word);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lost_requests_and_lost_replies_are_resumed),
        cmocka_unit_test(the_target_may_compute_while_its_atomics_are_resumed),
        cmocka_unit_test(one_outage_gets_one_notice_of_waiting),
        cmocka_unit_test(either_port_may_go_down_under_atomics),
        cmocka_unit_test(a_path_that_cannot_come_back_is_a_loud_loss),
        cmocka_unit_test(with_no_atomic_in_flight_a_new_address_loses_nothing),
        cmocka_unit_test(an_atomic_by_message_survives_a_reset),
        cmocka_unit_test(an_unaligned_atomic_gives_the_right_value),
        cmocka_unit_test(only_a_job_with_windows_has_qps_for_atomics),
        cmocka_unit_test(a_target_that_can_make_no_responder_is_waited_for_aloud),
        cmocka_unit_test(the_origins_address_may_return_late),
        cmocka_unit_test(a_lasting_want_of_qps_ends_the_job),
        cmocka_unit_test(a_first_atomic_waits_aloud_for_a_target_outside_mpi),
        cmocka_unit_test(chaos_that_keeps_the_addresses_loses_no_atomic),
        cmocka_unit_test(a_hardware_atomic_waits_aloud_for_its_adapter),
        cmocka_unit_test(the_limit_for_a_peer_ends_the_wait_of_an_atomic),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
