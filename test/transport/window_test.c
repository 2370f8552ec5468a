/* A sender that keeps within its window finds a receive posted, even at a rank that computes. */
#include "btl/device/recv_queue.h"
#include "test/transport/traffic.h"

enum { RECEIVER = 0 };

static void start_without_rings(const char *profile, int senders, uint64_t lock_limit)
{
    simulation_create((struct softib_config){.profile = profile, .hosts = 1 + senders});
    for (struct node *node = nodes; node < nodes + node_count; node++) {
        struct survey survey;

        node->config.rings = RINGS_OFF;
        softib_set_host(node->host);
        softib_set_lock_limit(node->host, lock_limit);
        assert_int_equal(survey_take(&survey, &node->config, &(struct log){0}), 0);
        survey.memlock_limit = lock_limit;
        survey.memlock_is_waived = false;
        node_start_with(node, &survey);
        survey_free(&survey);
    }
    for (int sender = 1; sender < node_count; sender++)
        node_send(&nodes[sender], RECEIVER, 8);
    simulation_deliver(SECOND);
    simulation_run_for(SECOND);
}

static void burst_at_the_sleeper(size_t length)
{
    nodes[RECEIVER].is_asleep = true;
    for (int sender = 1; sender < node_count; sender++)
        for (int i = 0; i < MAX_WINDOW + 10; i++)
            node_send(&nodes[sender], RECEIVER, length);
    simulation_wake();
    simulation_run_for(20 * MILLISECOND);
}

static void bursts_meet_no_rnr(void **state UNUSED)
{
    static const struct {
        const char *profile;
        uint64_t lock_limit;
        int senders;
        unsigned window;
    } cases[] = {
        {"modern", UINT64_MAX, 1, 64},  {"modern", UINT64_MAX, 3, 64},
        {"modern", UINT64_MAX, 16, 64}, {"modern", 8 * MIB, 1, 64},
        {"modern", 8 * MIB, 3, 37},     {"modern", 8 * MIB, 6, 16},
        {"no-srq", UINT64_MAX, 3, 24},  {"tiny", UINT64_MAX, 1, 57},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        start_without_rings(cases[i].profile, cases[i].senders, cases[i].lock_limit);
        /* Each round leaves another number of used receives waiting for their batch. */
        for (int round = 0; round < RECEIVE_BATCH; round++) {
            for (int sender = 1; sender < node_count; sender++)
                node_send(&nodes[RECEIVER], sender, 8);
            burst_at_the_sleeper(round == 0 ? LARGE_PAYLOAD : 8);
            if (round > 0)
                assert_int_equal(send_unacked_count(node_endpoint(&nodes[1], RECEIVER)),
                                 cases[i].window);
            nodes[RECEIVER].is_asleep = false;
            node_send(&nodes[1], RECEIVER, 8);
            simulation_deliver(SECOND);
            simulation_run_for(100 * MILLISECOND);
        }
        assert_int_equal(softib_stats().rnrs, 0);
        simulation_end();
    }
}

static void a_read_does_not_wait_behind_sends(void **state UNUSED)
{
    start_without_rings("modern", 1, UINT64_MAX);

    struct memory local = memory_open(&nodes[1], MIB), remote = memory_open(&nodes[RECEIVER], MIB);
    struct tracked_transfer get;
    burst_at_the_sleeper(8);
    node_transfer(&nodes[1], RECEIVER, &get, TRANSFER_GET, &local, &remote, MIB);
    RUN_UNTIL(get.completions, 10 * MILLISECOND);
    memory_close(&nodes[1], &local);
    memory_close(&nodes[RECEIVER], &remote);
    nodes[RECEIVER].is_asleep = false;
    simulation_deliver(SECOND);
    simulation_end();
}

static void more_senders_than_the_srq_serves_only_wait(void **state UNUSED)
{
    start_without_rings("modern", MAX_NODES - 1, UINT64_MAX);
    burst_at_the_sleeper(8);
    assert_true(softib_stats().rnrs > 0);
    nodes[RECEIVER].is_asleep = false;
    simulation_deliver(SECOND);
    assert_int_equal(devices_of(nodes[RECEIVER].transport)->adapters[0].shared_receives->size,
                     receives_for(16, MAX_WINDOW));
    assert_int_equal(node_counter(&nodes[RECEIVER], COUNTER_REPAIRS), 0);
    simulation_end();
}

static void a_sleeper_cannot_take_the_last_send_buffers(void **state UNUSED)
{
    struct memory windows[64];

    start_without_rings("modern", 3, 8 * MIB);
    for (size_t i = 0; i < ARRAY_LENGTH(windows); i++)
        windows[i] = memory_open(&nodes[0], 128 * KIB);
    /* As if QPs had since taken what the windows left for buffers. */
    devices_of(nodes[0].transport)->lock_budget.qp_bytes[0] += MIB;
    nodes[1].is_asleep = nodes[2].is_asleep = true;
    for (int i = 0; i < 300; i++)
        node_send(&nodes[0], 1 + i / 100, LARGE_PAYLOAD);
    RUN_UNTIL(nodes[3].received[0] == nodes[0].sent[3], SECOND);
    assert_in_range(devices_of(nodes[0].transport)->large_buffers.ceiling, 16, 32);
    nodes[1].is_asleep = nodes[2].is_asleep = false;
    simulation_deliver(SECOND);
    for (size_t i = 0; i < ARRAY_LENGTH(windows); i++)
        memory_close(&nodes[0], &windows[i]);
    simulation_end();
}

/* The receiver has had none, some or all of the messages when the fast adapter's port fails. */
static void a_replay_keeps_within_a_weaker_adapters_window(void **state UNUSED)
{
    for (int arrived = 0; arrived <= MAX_WINDOW; arrived += MAX_WINDOW / 2) {
        simulation_connect((struct softib_config){.profile = "unlike"});
        for (int i = 0; i < MAX_WINDOW + 10; i++) {
            if (i == arrived)
                softib_set_cable(port_at(1, 1, 1), SOFTIB_CUT_BOTH);
            node_send(&nodes[1], RECEIVER, 8);
        }
        assert_int_equal(send_unacked_count(node_endpoint(&nodes[1], RECEIVER)), MAX_WINDOW);
        softib_set_port_up(port_at(1, 1, 1), false);
        softib_set_port_up(port_at(0, 1, 1), false);
        simulation_deliver(5 * SECOND);
        assert_int_equal(primary_conn_of(node_endpoint(&nodes[1], RECEIVER))->window, 24);
        assert_int_equal(softib_stats().rnrs, 0);
        simulation_end();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bursts_meet_no_rnr),
        cmocka_unit_test(a_read_does_not_wait_behind_sends),
        cmocka_unit_test(more_senders_than_the_srq_serves_only_wait),
        cmocka_unit_test(a_sleeper_cannot_take_the_last_send_buffers),
        cmocka_unit_test(a_replay_keeps_within_a_weaker_adapters_window),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
