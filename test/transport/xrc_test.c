/* XRC, with several ranks on each host. Ranks 0 to 3 are on the first, and 4 to 7 on the second. */
#include <errno.h>
#include <string.h>

#include "btl/conn/xrc_send.h"
#include "test/transport/traffic.h"

enum { RANKS_ON_HOST = 4, FIRST_REMOTE = RANKS_ON_HOST };

static void start(struct softib_config fabric)
{
    simulation_create_ranks(fabric, RANKS_ON_HOST);
    for (int i = 0; i < node_count; i++)
        nodes[i].config.transport = TRANSPORT_XRC;
    simulation_start();
}

static void send_all_to_all(size_t length)
{
    for (int from = 0; from < node_count; from++)
        for (int to = 0; to < node_count; to++)
            if (nodes[from].host != nodes[to].host && nodes[from].transport && nodes[to].transport)
                node_send(&nodes[from], to, length);
}

static uint64_t all_to_all(size_t length)
{
    send_all_to_all(length);
    return simulation_deliver(10 * SECOND);
}

static void connect_all(void)
{
    all_to_all(100);
    simulation_run_for(SECOND);
}

static void start_connected(struct softib_config fabric)
{
    start(fabric);
    connect_all();
}

static uint64_t total(enum counter counter)
{
    uint64_t sum = 0;

    for (int i = 0; i < node_count; i++)
        sum += nodes[i].transport ? node_counter(&nodes[i], counter) : 0;
    return sum;
}

static bool says(const struct node *node, const char *words)
{
    char line[LOG_TEXT_SIZE];

    stats_format(node->transport, line, sizeof line);
    return strstr(line, words);
}

static void queue_pairs_follow_hosts_in_any_storm(void **state UNUSED)
{
    for (uint64_t seed = 1; seed <= 20; seed++) {
        start((struct softib_config){.hosts = 4, .seed = seed});
        softib_disturb_datagrams(seed % 3 * 20, seed % 2 * 30, seed % 4 * 10);
        all_to_all(100);
        all_to_all(30000);
        simulation_run_for(SECOND);
        assert_int_equal(total(COUNTER_QUEUE_PAIRS), node_count * 3);
        /* For each other host one to send and one to receive, and one for datagrams. */
        assert_int_equal(softib_stats().qps, node_count * (2 * 3 + 1));
        assert_int_equal(total(COUNTER_REPAIRS), 0);
        assert_true(says(&nodes[0], " transport=xrc "));
        simulation_end();
    }
}

/* Rank 4 offers the receive QP that rank 0 takes, and leaves MPI before connecting that QP. */
static void nobody_waits_for_a_rank_that_sleeps_in_its_handshake(void **state UNUSED)
{
    for (int first_speaker = 0; first_speaker < 2; first_speaker++) {
        start((struct softib_config){0});
        if (first_speaker == 0)
            node_send(&nodes[0], FIRST_REMOTE + 1, 8);
        nodes[FIRST_REMOTE + 1].is_asleep = nodes[FIRST_REMOTE].is_asleep = true;
        node_send(&nodes[FIRST_REMOTE], 0, 8);
        simulation_run_for(5 * MILLISECOND);
        nodes[FIRST_REMOTE + 1].is_asleep = false;
        node_send(&nodes[0], FIRST_REMOTE + 1, 8);
        RUN_UNTIL(nodes[FIRST_REMOTE + 1].received[0] == nodes[0].sent[FIRST_REMOTE + 1],
                  100 * MILLISECOND);
        nodes[FIRST_REMOTE].is_asleep = false;
        simulation_deliver(SECOND);
        assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 1);
        assert_int_equal(total(COUNTER_REPAIRS), 0);
        simulation_end();
    }
}

/* As under a low lock limit, the sleeper's SRQ has only one sender's receives. */
static void start_with_a_short_srq(void)
{
    start((struct softib_config){0});

    struct queue_sizes *sizes = &devices_of(nodes[FIRST_REMOTE].transport)->adapters[0].sizes;
    sizes->receive_ceiling = sizes->receive_depth;
}

static void a_sleeper_without_receives_holds_up_its_neighbours_only_briefly(void **state UNUSED)
{
    start_with_a_short_srq();
    connect_all();
    nodes[FIRST_REMOTE].is_asleep = true;
    for (int i = 0; i < 100; i++)
        node_send(&nodes[i % 2], FIRST_REMOTE, 8);
    simulation_run_for(100 * MILLISECOND);
    assert_true(softib_stats().rnrs > 0);
    for (int from = 0; from < 2; from++)
        node_send(&nodes[from], FIRST_REMOTE + 1, 8);
    RUN_UNTIL(nodes[FIRST_REMOTE + 1].received[0] == 2 && nodes[FIRST_REMOTE + 1].received[1] == 2,
              4 * SECOND);
    nodes[FIRST_REMOTE].is_asleep = false;
    simulation_deliver(5 * SECOND);
    simulation_end();
}

static void a_sleeper_may_hold_every_slot_of_the_send_qp(void **state UNUSED)
{
    start_with_a_short_srq();
    connect_all();

    const struct conn *primary_conn = primary_conn_of(node_endpoint(&nodes[0], FIRST_REMOTE));
    struct memory source = memory_open(&nodes[0], KIB),
                  target = memory_open(&nodes[FIRST_REMOTE], KIB);
    struct tracked_transfer puts[32];
    /* A signalled put leaves nothing outstanding of the neighbours'. */
    node_transfer(&nodes[0], FIRST_REMOTE, puts, TRANSFER_PUT, &source, &target, KIB);
    for (int i = 0; i < 50; i++)
        node_send(&nodes[0], FIRST_REMOTE, 8);
    simulation_run_for(100 * MILLISECOND);
    nodes[FIRST_REMOTE].is_asleep = true;
    for (int i = 0; i < RANKS_ON_HOST * 64; i++)
        node_send(&nodes[RANKS_ON_HOST - 1 - i / 64], FIRST_REMOTE, 8);
    for (size_t i = 0; i < ARRAY_LENGTH(puts); i++)
        node_transfer(&nodes[0], FIRST_REMOTE, &puts[i], TRANSFER_PUT, &source, &target, KIB);
    simulation_run_for(100 * MILLISECOND);
    assert_int_equal(conn_free_slots(primary_conn), 0);
    node_send(&nodes[0], FIRST_REMOTE + 1, 8);
    RUN_UNTIL(nodes[FIRST_REMOTE + 1].received[0] == 2, 4 * SECOND);
    nodes[FIRST_REMOTE].is_asleep = false;
    RUN_UNTIL(puts[ARRAY_LENGTH(puts) - 1].completions, 5 * SECOND);
    simulation_deliver(5 * SECOND);
    memory_close(&nodes[0], &source);
    memory_close(&nodes[FIRST_REMOTE], &target);
    simulation_end();
}

static void first_contact_over_a_full_send_qp_costs_no_repair(void **state UNUSED)
{
    start_with_a_short_srq();
    for (int peer = FIRST_REMOTE; peer < FIRST_REMOTE + 3; peer++)
        node_send(&nodes[0], peer, 8);
    node_send(&nodes[1], FIRST_REMOTE, 8);
    simulation_run_for(SECOND);
    nodes[FIRST_REMOTE].is_asleep = true;
    for (int i = 0; i < 64; i++)
        node_send(&nodes[1], FIRST_REMOTE, 8);
    for (int i = 0; i < 3 * 64; i++)
        node_send(&nodes[0], FIRST_REMOTE + i % 3, 8);
    node_send(&nodes[0], FIRST_REMOTE + 3, 8);
    simulation_run_for(100 * MILLISECOND);
    assert_int_equal(conn_free_slots(primary_conn_of(node_endpoint(&nodes[0], FIRST_REMOTE + 3))),
                     0);
    nodes[FIRST_REMOTE].is_asleep = false;
    simulation_deliver(SECOND);
    assert_int_equal(total(COUNTER_REPAIRS), 0);
    simulation_end();
}

static void a_sleeper_with_receives_to_spare_costs_no_repair(void **state UNUSED)
{
    start_connected((struct softib_config){0});
    nodes[FIRST_REMOTE].is_asleep = nodes[FIRST_REMOTE + 1].is_asleep = true;
    send_all_to_all(8);
    simulation_run_for(60 * SECOND);
    nodes[FIRST_REMOTE].is_asleep = nodes[FIRST_REMOTE + 1].is_asleep = false;
    simulation_deliver(SECOND);
    assert_int_equal(total(COUNTER_REPAIRS), 0);
    simulation_end();
}

static void ranks_leave_in_any_order_and_the_rest_go_on(void **state UNUSED)
{
    for (int first = 0; first < RANKS_ON_HOST; first++) {
        start_connected((struct softib_config){0});
        for (int i = 0; i < RANKS_ON_HOST - 1; i++) {
            struct node *leaver = &nodes[FIRST_REMOTE + (first + i) % RANKS_ON_HOST];

            transport_start_shutdown(leaver->transport);
            RUN_UNTIL(transport_is_shut_down(leaver->transport), SECOND);
            node_stop(leaver);
            all_to_all(5000);
        }
        assert_int_equal(total(COUNTER_REPAIRS), 0);
        assert_string_equal(nodes[0].notices, "");
        simulation_end();
    }
}

static void a_message_to_a_killed_rank_costs_its_neighbours_a_repair(void **state UNUSED)
{
    start_connected((struct softib_config){0});
    node_stop(&nodes[FIRST_REMOTE]);
    node_send(&nodes[0], FIRST_REMOTE, 8);
    nodes[0].sent[FIRST_REMOTE]--;
    assert_in_range(all_to_all(5000), 0, 100 * MILLISECOND);
    assert_true(node_counter(&nodes[0], COUNTER_REPAIRS) > 0);
    assert_string_equal(nodes[0].failure, "");
    transport_abandon_peer(nodes[0].transport, FIRST_REMOTE);
    simulation_end();
}

static void one_broken_send_qp_is_repaired_for_all_on_it_and_harms_no_other(void **state UNUSED)
{
    start_connected((struct softib_config){0});
    send_all_to_all(5000);
    softib_fail_qp(0, 0,
                   primary_conn_of(node_endpoint(&nodes[0], FIRST_REMOTE))->queue->qp->qp_num);
    all_to_all(30000);
    simulation_run_for(SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), RANKS_ON_HOST);
    assert_int_equal(total(COUNTER_REPAIRS), 2 * RANKS_ON_HOST);
    assert_int_equal(total(COUNTER_QUEUE_PAIRS), node_count);
    simulation_end();
}

/* The sleeper keeps the old receive QP alive, so only XRC_STOP shuts out the first put. */
static void a_late_put_finds_the_shared_receiver_stopped(void **state UNUSED)
{
    start_connected((struct softib_config){0});

    struct memory source = memory_open(&nodes[0], KIB);
    struct memory target = memory_open(&nodes[FIRST_REMOTE], KIB);
    struct tracked_transfer put;
    nodes[FIRST_REMOTE + 1].is_asleep = true;
    softib_fail_before_delivery(port_at(0, 0, 1));
    for (uint64_t version = 1; version <= 2; version++) {
        fill_pattern(source.data, KIB, version);
        node_transfer(&nodes[0], FIRST_REMOTE, &put, TRANSFER_PUT, &source, &target, KIB);
        RUN_UNTIL(put.completions, 5 * SECOND);
    }
    assert_int_equal(softib_release_late_packets(), 0);
    assert_true(has_pattern(target.data, KIB, 2));
    assert_true(node_counter(&nodes[0], COUNTER_REPLAYED) > 0);
    memory_close(&nodes[0], &source);
    memory_close(&nodes[FIRST_REMOTE], &target);
    simulation_end();
}

static void port_flaps_migrate_senders_and_receivers(void **state UNUSED)
{
    start_connected((struct softib_config){.ports = 2});
    for (int flap = 0; flap < 8; flap++) {
        struct softib_port port = port_at(flap / 2 % 2, 0, 1 + flap % 2);
        uint64_t before = total(COUNTER_MIGRATIONS);

        softib_set_port_up(port, false);
        assert_in_range(all_to_all(5000), 0, 100 * MILLISECOND);
        simulation_run_for(SECOND);
        softib_set_port_up(port, true);
        simulation_run_for(2 * SECOND);
        assert_int_equal(total(COUNTER_MIGRATIONS) - before, 2 * node_count);
    }
    assert_int_equal(total(COUNTER_REPAIRS), 0);
    simulation_end();
}

static void another_rank_tends_the_recv_qp_when_its_owner_has_left(void **state UNUSED)
{
    start_connected((struct softib_config){.ports = 2});

    const struct send_queue *queue = primary_conn_of(node_endpoint(&nodes[0], FIRST_REMOTE))->queue;
    struct node *owner = &nodes[endpoint_name(queue->apm.leader->endpoint)];
    transport_start_shutdown(owner->transport);
    RUN_UNTIL(transport_is_shut_down(owner->transport), SECOND);
    node_stop(owner);
    simulation_run_for(100 * MILLISECOND);
    for (int port = 1; port <= 2; port++) {
        softib_set_port_up(port_at(0, 0, port), false);
        all_to_all(5000);
        softib_set_port_up(port_at(0, 0, port), true);
        simulation_run_for(3 * SECOND);
    }
    assert_int_equal(total(COUNTER_REPAIRS), 0);
    simulation_end();
}

static void xrc_and_rc_ranks_mix_and_reach_themselves(void **state UNUSED)
{
    simulation_create_ranks((struct softib_config){0}, RANKS_ON_HOST);
    for (int i = 0; i < node_count; i += 2)
        nodes[i].config.transport = TRANSPORT_XRC;
    simulation_start();
    for (int i = 0; i < node_count * node_count; i++)
        node_send(&nodes[i / node_count], i % node_count, 20000);
    simulation_deliver(SECOND);
    simulation_get(MIB);
    assert_true(says(&nodes[0], " transport=xrc,rc "));
    assert_true(says(&nodes[1], " transport=rc "));
    simulation_end();
}

static void auto_takes_it_only_for_large_jobs_and_full_hosts(void **state UNUSED)
{
    static const struct {
        unsigned job_size;
        int ranks_on_host;
        const char *words;
    } cases[] = {
        {2047, 4, " transport=rc "}, {2048, 3, " transport=rc "}, {2048, 4, " transport=xrc "}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        simulation_create_ranks((struct softib_config){0}, cases[i].ranks_on_host);
        simulation_job_size = cases[i].job_size;
        simulation_start();
        all_to_all(8);
        assert_true(says(&nodes[0], cases[i].words));
        simulation_end();
    }
}

static void an_adapter_without_it_says_so_and_uses_rc(void **state UNUSED)
{
    start_connected((struct softib_config){.profile = "roce"});
    assert_int_equal(node_count_notices(&nodes[0], "has no XRC"), 1);
    assert_true(says(&nodes[0], " transport=rc "));
    simulation_end();
}

static void refuse_to_modify(uint64_t step UNUSED, enum softib_step kind UNUSED,
                             void *argument UNUSED)
{
    softib_fail_call(0, "ibv_modify_qp", 1, EIO);
}

static void a_send_qp_that_will_not_stop_takes_its_adapter_along(void **state UNUSED)
{
    start_connected((struct softib_config){0});
    softib_set_step_hook(refuse_to_modify, NULL);
    softib_fail_after_delivery(port_at(0, 0, 1));
    node_send(&nodes[0], FIRST_REMOTE, 8);
    for (uint64_t end = softib_now() + SECOND;
         devices_of(nodes[0].transport)->adapters[0].generation == 1; simulation_step())
        assert_true(softib_now() < end);
    softib_set_step_hook(NULL, NULL);
    softib_fail_call(0, "ibv_modify_qp", 0, 0);
    all_to_all(100);
    assert_int_equal(node_count_notices(&nodes[0], "cannot be stopped"), 1);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(queue_pairs_follow_hosts_in_any_storm),
        cmocka_unit_test(nobody_waits_for_a_rank_that_sleeps_in_its_handshake),
        cmocka_unit_test(a_sleeper_without_receives_holds_up_its_neighbours_only_briefly),
        cmocka_unit_test(a_sleeper_may_hold_every_slot_of_the_send_qp),
        cmocka_unit_test(first_contact_over_a_full_send_qp_costs_no_repair),
        cmocka_unit_test(a_sleeper_with_receives_to_spare_costs_no_repair),
        cmocka_unit_test(ranks_leave_in_any_order_and_the_rest_go_on),
        cmocka_unit_test(a_message_to_a_killed_rank_costs_its_neighbours_a_repair),
        cmocka_unit_test(one_broken_send_qp_is_repaired_for_all_on_it_and_harms_no_other),
        cmocka_unit_test(a_late_put_finds_the_shared_receiver_stopped),
        cmocka_unit_test(port_flaps_migrate_senders_and_receivers),
        cmocka_unit_test(another_rank_tends_the_recv_qp_when_its_owner_has_left),
        cmocka_unit_test(xrc_and_rc_ranks_mix_and_reach_themselves),
        cmocka_unit_test(auto_takes_it_only_for_large_jobs_and_full_hosts),
        cmocka_unit_test(an_adapter_without_it_says_so_and_uses_rc),
        cmocka_unit_test(a_send_qp_that_will_not_stop_takes_its_adapter_along),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
