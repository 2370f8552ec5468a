/* What follows a fault: how soon traffic goes on, what is said, and when the waiting ends. */
#include <errno.h>
#include <string.h>

#include "btl/connect/handshake.h"
#include "test/transport/traffic.h"

static const struct softib_config two_adapters = {.adapters = 2};

static uint64_t bytes_of_a_get(unsigned rail)
{
    uint64_t before = node_rail_bytes(&nodes[0], rail);

    simulation_get(2 * MIB);
    return node_rail_bytes(&nodes[0], rail) - before;
}

static void a_port_event_at_either_end_moves_traffic_at_once(void **state UNUSED)
{
    for (int host = 0; host < 2; host++) {
        simulation_connect(two_adapters);
        /* With both windows full, no credit is left for news of the fault. */
        for (int i = 0; i < 400; i++)
            node_send(&nodes[i % 2], !(i % 2), 8);
        softib_set_port_up(port_at(host, 0, 1), false);
        assert_in_range(simulation_exchange(), 0, 20 * MILLISECOND);
        assert_int_equal(node_count_notices(&nodes[host], "softib0:1 stopped working"), 1);
        assert_string_equal(nodes[!host].notices, "");
        simulation_end();
    }
}

static void silent_loss_is_found_in_about_a_second(void **state UNUSED)
{
    for (enum softib_cut cut = SOFTIB_CUT_IN; cut <= SOFTIB_CUT_BOTH; cut++) {
        simulation_connect(two_adapters);
        softib_set_cable(port_at(1, 0, 1), cut);
        assert_in_range(simulation_exchange(), 900 * MILLISECOND, 1100 * MILLISECOND);
        simulation_end();
    }
}

static void the_only_port_may_be_gone_for_twenty_minutes(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_set_port_up(port_at(0, 0, 1), false);
    node_send(&nodes[0], 1, 8);
    node_send(&nodes[1], 0, 8);
    simulation_run_for(1200 * SECOND);
    softib_set_port_up(port_at(0, 0, 1), true);
    assert_in_range(simulation_exchange(), 0, 100 * MILLISECOND);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(node_count_notices(&nodes[i], "waiting for a path between rank"), 1);
        assert_int_equal(node_count_notices(&nodes[i], "resumed after 1199 s"), 1);
    }
    simulation_end();
}

static void expect_giving_up_after(uint64_t limit, const char *parameter)
{
    for (int i = 0; i < 100; i++)
        node_send(&nodes[0], 1, 8);
    simulation_run_for(limit - SECOND);
    assert_string_equal(nodes[0].failure, "");
    simulation_run_for(3 * SECOND);
    assert_non_null(strstr(nodes[0].failure, parameter));
    assert_int_equal(nodes[0].queued, 0);
    simulation_end();
}

static void a_host_without_a_port_gives_up_after_half_an_hour(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_set_port_up(port_at(0, 0, 1), false);
    expect_giving_up_after(1800 * SECOND, "btl_verbs_no_port_timeout");
}

static void a_port_that_returned_while_we_computed_is_not_given_up(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_set_port_up(port_at(0, 0, 1), false);
    node_send(&nodes[0], 1, 8);
    simulation_run_for(5 * SECOND);
    nodes[0].is_asleep = true;
    softib_set_port_up(port_at(0, 0, 1), true);
    simulation_run_for(2000 * SECOND);
    nodes[0].is_asleep = false;
    simulation_deliver(5 * SECOND);
    assert_string_equal(nodes[0].failure, "");
    simulation_end();
}

static void a_verb_that_keeps_failing_is_named_while_we_wait(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
    node_send(&nodes[0], 1, 8);
    for (uint64_t end = softib_now() + 3 * SECOND; softib_now() < end; simulation_step())
        softib_fail_call(0, "ibv_create_qp", 1, EPERM);
    assert_int_equal(node_count_notices(&nodes[0], strerror(EPERM)), 1);
    simulation_deliver(5 * SECOND);
    simulation_end();
}

/* The ports fail one after the other, and the first one's news needs a buffer that is not there. */
static void a_dual_port_adapter_may_fail_with_its_pool_empty(void **state UNUSED)
{
    simulation_connect((struct softib_config){.ports = 2, .profile = "no-inline"});
    softib_set_port_up(port_at(0, 0, 1), false);
    simulation_exchange();
    simulation_run_for(SECOND);

    devices_of(nodes[0].transport)->small_buffers.free_buffers = NULL;
    softib_fail_object(0, 0, SOFTIB_CQ, 0);
    simulation_exchange();
    assert_int_equal(devices_of(nodes[0].transport)->adapters[0].generation, 2);
    simulation_end();
}

static void a_site_may_limit_the_wait_for_a_peer(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    nodes[0].transport->config.peer_timeout = 30;
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    expect_giving_up_after(30 * SECOND, "btl_verbs_peer_timeout");
}

static void a_dead_peer_ends_only_its_own_work(void **state UNUSED)
{
    simulation_connect((struct softib_config){.hosts = 3});

    struct memory local = memory_open(&nodes[0], MIB), remote = memory_open(&nodes[1], MIB);
    struct tracked_transfer put;
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    node_transfer(&nodes[0], 1, &put, TRANSFER_PUT, &local, &remote, MIB);
    for (int i = 0; i < 100; i++)
        node_send(&nodes[0], 1, 1000);
    transport_abandon_peer(nodes[0].transport, 1);
    node_send(&nodes[0], 2, 8);
    RUN_UNTIL(put.completions && nodes[2].received[0] && !nodes[0].queued, SECOND);
    assert_int_equal(put.error, EHOSTUNREACH);
    assert_int_equal(devices_of(nodes[0].transport)->large_buffers.in_use, 0);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 1);
    memory_close(&nodes[0], &local);
    memory_close(&nodes[1], &remote);
    simulation_end();
}

static void a_rail_is_used_again_after_hours(void **state UNUSED)
{
    simulation_connect(two_adapters);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    simulation_exchange();
    simulation_run_for(7200 * SECOND);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_MENDED);
    simulation_run_for(8 * SECOND);
    assert_true(bytes_of_a_get(0) >= MIB / 2 && bytes_of_a_get(1) >= MIB / 2);
    for (int i = 0; i < 2; i++) {
        const struct path *path = &primary_conn_of(node_endpoint(&nodes[i], !i))->path;

        assert_int_equal(path->local_rail + path->remote_rail, 0);
    }
    simulation_exchange();
    simulation_end();
}

static uint64_t count_parked(void)
{
    const uint64_t for_datagrams = 4;

    return softib_stats().qps - for_datagrams - node_counter(&nodes[0], COUNTER_QUEUE_PAIRS) -
           node_counter(&nodes[1], COUNTER_QUEUE_PAIRS);
}

static void on_ethernet_a_lost_queue_pair_is_destroyed_once_its_port_is_back(void **state UNUSED)
{
    simulation_connect((struct softib_config){.adapters = 2, .profile = "roce"});
    softib_set_port_up(port_at(0, 0, 1), false);
    simulation_exchange();
    simulation_run_for(10 * SECOND);
    assert_int_equal(count_parked(), 1);
    softib_set_port_up(port_at(0, 0, 1), true);
    simulation_run_for(10 * SECOND);
    assert_int_equal(count_parked(), 0);
    simulation_end();
}

static void a_flapping_rail_is_held_down_unless_it_is_the_last(void **state UNUSED)
{
    simulation_connect(two_adapters);
    for (int flap = 0; flap < 5; flap++) {
        softib_set_port_up(port_at(0, 0, 1), false);
        simulation_run_for(SECOND);
        softib_set_port_up(port_at(0, 0, 1), true);
        simulation_run_for(SECOND);
    }
    simulation_run_for(5 * SECOND);
    assert_int_equal(bytes_of_a_get(0), 0);
    softib_set_port_up(port_at(0, 1, 1), false);
    assert_in_range(simulation_exchange(), 0, 20 * MILLISECOND);
    assert_true(bytes_of_a_get(0) >= 2 * MIB);
    simulation_end();
}

static void repeated_spurious_timeouts_lengthen_the_timeout(void **state UNUSED)
{
    static const uint8_t timeouts[] = {15, 16, 16, 17, 17, 18, 18, 18, 18};

    simulation_connect((struct softib_config){0});
    for (size_t i = 0; i < ARRAY_LENGTH(timeouts); i++) {
        softib_fail_after_delivery(port_at(0, 0, 1));
        simulation_exchange();
        simulation_run_for(SECOND);
        assert_int_equal(primary_conn_of(node_endpoint(&nodes[0], 1))->timeout, timeouts[i]);
    }
    simulation_end();
}

static void keys_of_a_reopened_adapter_are_never_used(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});

    struct memory local = memory_open(&nodes[0], MIB), window = memory_open(&nodes[1], MIB);
    struct tracked_transfer put;
    softib_set_adapter_lost(1, 0, true);
    simulation_run_for(SECOND);
    softib_set_adapter_lost(1, 0, false);
    simulation_exchange();
    fill_pattern(local.data, MIB, 5);
    node_transfer(&nodes[0], 1, &put, TRANSFER_PUT, &local, &window, MIB);
    RUN_UNTIL(put.completions, SECOND);
    assert_true(has_pattern(window.data, MIB, 5));
    assert_int_equal(node_counter(&nodes[0], COUNTER_PUTS), 0);
    simulation_get(MIB);
    assert_int_equal(node_counter(&nodes[0], COUNTER_GETS), 1);
    memory_close(&nodes[0], &local);
    memory_close(&nodes[1], &window);
    simulation_end();
}

static void a_put_is_replayed_only_after_the_target_has_stopped_its_qp(void **state UNUSED)
{
    simulation_connect(two_adapters);

    struct memory local = memory_open(&nodes[0], KIB), window = memory_open(&nodes[1], KIB);
    struct tracked_transfer put;
    nodes[1].is_asleep = true;
    softib_fail_before_delivery(port_at(0, 0, 1));
    node_transfer(&nodes[0], 1, &put, TRANSFER_PUT, &local, &window, KIB);
    simulation_run_for(10 * SECOND);
    assert_int_equal(put.completions, 0);
    nodes[1].is_asleep = false;
    RUN_UNTIL(put.completions, SECOND);
    assert_int_equal(softib_release_late_packets(), 0);
    memory_close(&nodes[0], &local);
    memory_close(&nodes[1], &window);
    simulation_end();
}

static void a_queue_pair_that_will_not_go_takes_its_adapter_along(void **state UNUSED)
{
    /* Its handle cannot be freed, so LeakSanitizer must find it here. */
    static struct ibv_qp *volatile undestroyed UNUSED;

    simulation_connect((struct softib_config){.quiet = true});
    undestroyed = primary_conn_of(node_endpoint(&nodes[0], 1))->queue->qp;
    softib_fail_call(0, "ibv_destroy_qp", 1, EIO);
    softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
    RUN_UNTIL(devices_of(nodes[0].transport)->adapters[0].generation == 2, SECOND);
    simulation_exchange();
    assert_int_equal(node_count_notices(&nodes[0], "cannot be destroyed"), 1);
    /* The queue pair, and what it holds on to, went only with the context. */
    simulation_orphans_expected = softib_stats().orphans;
    simulation_misuses_expected = softib_stats().misuses;
    simulation_end();
}

static void an_idle_connection_that_breaks_is_found_and_limited(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    nodes[0].transport->config.peer_timeout = 30;
    nodes[1].is_asleep = true;
    simulation_run_for(600 * SECOND);
    assert_string_equal(nodes[0].notices, "");

    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    RUN_UNTIL(node_count_notices(&nodes[0], "waiting for a path") == 1, 15 * SECOND);
    RUN_UNTIL(nodes[0].failure[0], 30 * SECOND);
    assert_non_null(strstr(nodes[0].failure, "btl_verbs_peer_timeout"));
    simulation_end();
}

static void a_receiver_finds_out_that_its_absent_sender_has_lost_a_message(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_hold_late_packets(true);
    softib_fail_before_delivery(port_at(1, 0, 1));
    node_send(&nodes[1], 0, 8);
    nodes[1].is_asleep = true;
    RUN_UNTIL(node_count_notices(&nodes[0], "waiting for a path") == 1, 15 * SECOND);
    nodes[1].is_asleep = false;
    simulation_deliver(5 * SECOND);
    simulation_end();
}

static void idle_peers_cost_one_wr_in_each_period(void **state UNUSED)
{
    simulation_connect((struct softib_config){.hosts = 9});
    for (int peer = 2; peer < node_count; peer++)
        node_send(&nodes[0], peer, 8);
    simulation_run_for(20 * SECOND);
    for (int peer = 1; peer < node_count; peer++)
        nodes[peer].is_asleep = true;

    uint64_t before = softib_stats().work_requests;
    simulation_run_for(10 * KEEPALIVE_PERIOD);
    assert_in_range(softib_stats().work_requests - before, 8 * 8, 8 * 10);
    simulation_end();
}

static void a_storm_of_faults_makes_few_notices(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    for (int i = 0; i < 100; i++) {
        softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
        simulation_exchange();
    }
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 100);
    assert_int_equal(node_count_notices(&nodes[0], "\n"), 12);
    assert_int_equal(node_count_notices(&nodes[0], "held back"), 1);
    simulation_end();
}

enum { LOCK_LIMIT = 8 * MIB, SMALL_WINDOW = 256 * KIB, WINDOWS = LOCK_LIMIT / SMALL_WINDOW };

/* Host 0's second adapter has no cable yet, so nothing is pinned on it. Counts pinned windows. */
static unsigned fill_the_lock_limit(struct memory windows[WINDOWS], bool limit_binds)
{
    unsigned pinned = 0;

    simulation_create(two_adapters);
    softib_set_port_up(port_at(0, 1, 1), false);
    simulation_start();
    nodes[0].transport->memlock_limit = LOCK_LIMIT;
    if (limit_binds)
        softib_set_lock_limit(0, LOCK_LIMIT);
    for (int i = 0; i < WINDOWS; i++) {
        windows[i] = memory_open(&nodes[0], SMALL_WINDOW);
        pinned += region_mr_count(windows[i].region);
    }
    return pinned;
}

static void close_windows_and_end(struct memory windows[WINDOWS])
{
    for (int i = 0; i < WINDOWS; i++)
        memory_close(&nodes[0], &windows[i]);
    simulation_end();
}

static void windows_leave_locked_memory_for_a_failover(void **state UNUSED)
{
    struct memory windows[WINDOWS];

    assert_in_range(fill_the_lock_limit(windows, true), WINDOWS / 3, WINDOWS - 1);
    softib_set_port_up(port_at(0, 1, 1), true);
    softib_set_port_up(port_at(0, 0, 1), false);
    simulation_exchange();
    assert_true(node_rail_bytes(&nodes[0], 1) > 0);
    close_windows_and_end(windows);
}

static void a_lock_limit_that_does_not_bind_keeps_no_reserve(void **state UNUSED)
{
    struct memory windows[WINDOWS];

    assert_int_equal(fill_the_lock_limit(windows, false), WINDOWS);
    close_windows_and_end(windows);
}

static void a_refused_post_changes_no_connection_under_its_caller(void **state UNUSED)
{
    simulation_connect(two_adapters);

    const struct conn *conn = primary_conn_of(node_endpoint(&nodes[0], 1));
    softib_fail_call(0, "ibv_post_send", 1, ENOMEM);
    node_send(&nodes[0], 1, 8);
    node_send(&nodes[0], 1, 8);
    assert_ptr_equal(primary_conn_of(node_endpoint(&nodes[0], 1)), conn);
    assert_true(conn->has_failed && conn->state == CONN_READY);
    assert_int_equal(nodes[0].queued, 1);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 0);
    node_progress(&nodes[0]);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 1);
    simulation_deliver(SECOND);
    simulation_end();
}

static void routine_and_unknown_events_change_nothing(void **state UNUSED)
{
    static const int types[] = {IBV_EVENT_PORT_ACTIVE,       IBV_EVENT_PORT_ERR,
                                IBV_EVENT_LID_CHANGE,        IBV_EVENT_PKEY_CHANGE,
                                IBV_EVENT_SM_CHANGE,         IBV_EVENT_GID_CHANGE,
                                IBV_EVENT_CLIENT_REREGISTER, 77};

    simulation_connect((struct softib_config){0});
    for (size_t i = 0; i < 3000; i++)
        softib_raise_event(devices_of(nodes[0].transport)->adapters[0].context,
                           &(struct ibv_async_event){.element.port_num = 1 + i % 3,
                                                     .event_type = types[i % ARRAY_LENGTH(types)]});
    RUN_UNTIL(node_counter(&nodes[0], COUNTER_EVENTS) == 3000, 10 * SECOND);
    simulation_exchange();
    assert_int_equal(node_counter(&nodes[0], COUNTER_CONNECTIONS), 1);
    assert_string_equal(nodes[0].notices, "");
    simulation_end();
}

static void a_partition_key_may_move_in_its_table(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_set_pkey(port_at(0, 0, 1), 3, 0xffff);
    softib_set_pkey(port_at(0, 0, 1), 0, 0);
    assert_in_range(simulation_exchange(), 0, 100 * MILLISECOND);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_port_event_at_either_end_moves_traffic_at_once),
        cmocka_unit_test(silent_loss_is_found_in_about_a_second),
        cmocka_unit_test(the_only_port_may_be_gone_for_twenty_minutes),
        cmocka_unit_test(a_host_without_a_port_gives_up_after_half_an_hour),
        cmocka_unit_test(a_port_that_returned_while_we_computed_is_not_given_up),
        cmocka_unit_test(a_verb_that_keeps_failing_is_named_while_we_wait),
        cmocka_unit_test(a_dual_port_adapter_may_fail_with_its_pool_empty),
        cmocka_unit_test(a_site_may_limit_the_wait_for_a_peer),
        cmocka_unit_test(a_dead_peer_ends_only_its_own_work),
        cmocka_unit_test(a_rail_is_used_again_after_hours),
        cmocka_unit_test(on_ethernet_a_lost_queue_pair_is_destroyed_once_its_port_is_back),
        cmocka_unit_test(a_flapping_rail_is_held_down_unless_it_is_the_last),
        cmocka_unit_test(repeated_spurious_timeouts_lengthen_the_timeout),
        cmocka_unit_test(keys_of_a_reopened_adapter_are_never_used),
        cmocka_unit_test(a_put_is_replayed_only_after_the_target_has_stopped_its_qp),
        cmocka_unit_test(a_queue_pair_that_will_not_go_takes_its_adapter_along),
        cmocka_unit_test(an_idle_connection_that_breaks_is_found_and_limited),
        cmocka_unit_test(a_receiver_finds_out_that_its_absent_sender_has_lost_a_message),
        cmocka_unit_test(idle_peers_cost_one_wr_in_each_period),
        cmocka_unit_test(windows_leave_locked_memory_for_a_failover),
        cmocka_unit_test(a_lock_limit_that_does_not_bind_keeps_no_reserve),
        cmocka_unit_test(a_refused_post_changes_no_connection_under_its_caller),
        cmocka_unit_test(a_storm_of_faults_makes_few_notices),
        cmocka_unit_test(routine_and_unknown_events_change_nothing),
        cmocka_unit_test(a_partition_key_may_move_in_its_table),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
