/* First contact, the choice of paths, and disconnecting. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/connect/handshake.h"
#include "btl/device/recv_queue.h"
#include "btl/peer/path.h"
#include "test/transport/traffic.h"

static void start_pair(struct softib_config fabric)
{
    simulation_create(fabric);
    simulation_start();
}

static void expect_silence_and_end(void)
{
    for (int i = 0; i < node_count; i++)
        assert_string_equal(nodes[i].notices, "");
    simulation_end();
}

static void nothing_is_set_up_before_first_use(void **state UNUSED)
{
    start_pair((struct softib_config){.adapters = 2});
    node_endpoint(&nodes[0], 1);
    simulation_run_for(SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 0);
    assert_in_range(node_counter(&nodes[0], COUNTER_PINNED), 1, 100 * KIB);
    expect_silence_and_end();
}

static void a_peer_may_speak_before_it_is_named(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    node_send(&nodes[0], 1, 8);
    simulation_deliver(SECOND);
    node_send(&nodes[1], 0, 8);
    simulation_deliver(SECOND);
    assert_int_equal(node_counter(&nodes[1], COUNTER_CONNECTIONS), 1);
    expect_silence_and_end();
}

static void crossed_lost_and_repeated_packets_make_one_connection(void **state UNUSED)
{
    for (uint64_t seed = 1; seed <= 200; seed++) {
        start_pair((struct softib_config){.seed = seed});
        softib_disturb_datagrams(seed % 3 * 30, 40, 40);
        simulation_exchange();
        simulation_run_for(SECOND);
        for (int i = 0; i < 2; i++) {
            assert_int_equal(node_counter(&nodes[i], COUNTER_QUEUE_PAIRS), 1);
            assert_int_equal(node_counter(&nodes[i], COUNTER_REPAIRS), 0);
        }
        expect_silence_and_end();
    }
}

static void a_peer_that_computes_for_an_hour_is_waited_for(void **state UNUSED)
{
    start_pair((struct softib_config){.adapters = 2});
    nodes[1].is_asleep = true;
    node_send(&nodes[0], 1, 8);
    simulation_run_for(100 * SECOND);
    assert_string_equal(nodes[0].notices, "");
    simulation_run_for(3500 * SECOND);
    assert_int_equal(nodes[0].queued, 1);
    nodes[1].is_asleep = false;
    simulation_deliver(SECOND);
    assert_int_equal(node_count_notices(&nodes[0], "waiting"), 1);
    assert_int_equal(node_count_notices(&nodes[0], "resumed"), 1);
    assert_int_equal(node_counter(&nodes[1], COUNTER_QUEUE_PAIRS), 1);
    simulation_end();
}

static void nap_or_connect_to_all(struct node *node)
{
    node->is_asleep = lrand48() % 3;
    for (int peer = 0; peer < node_count && !node->is_asleep; peer++)
        if (peer != node->rank)
            endpoint_connect(node_endpoint(node, peer), lrand48() % 2);
}

/* A sleeper's best port drops requests for want of receives, while its other one keeps guesses. */
static void naps_at_first_contact_add_no_link_across_the_rails(void **state UNUSED)
{
    for (uint64_t seed = 1; seed <= 30; seed++) {
        start_pair((struct softib_config){.hosts = 8, .ports = 2, .seed = seed});
        srand48((long)seed);
        for (int nap = 0; nap < 20; nap++) {
            for (int i = 0; i < node_count; i++)
                nap_or_connect_to_all(&nodes[i]);
            simulation_run_for(1 + lrand48() % (400 * MILLISECOND));
        }
        for (int i = 0; i < node_count; i++)
            nodes[i].is_asleep = false;
        simulation_run_for(5 * SECOND);
        for (int i = 0; i < node_count; i++)
            assert_int_equal(node_counter(&nodes[i], COUNTER_QUEUE_PAIRS), 2 * (node_count - 1));
        simulation_end();
    }
}

static void a_node_reaches_itself(void **state UNUSED)
{
    start_pair((struct softib_config){.adapters = 2});
    for (int i = 0; i < 200; i++)
        node_send(&nodes[0], 0, i * 7 % 900);
    simulation_deliver(SECOND);
    softib_set_adapter_lost(0, 0, true);
    for (int i = 0; i < 200; i++)
        node_send(&nodes[0], 0, i);
    simulation_deliver(SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 1);
    simulation_end();
}

static void a_node_reaches_itself_at_a_new_lid(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    for (int round = 0; round < 2; round++) {
        node_send(&nodes[0], 0, 8);
        simulation_deliver(2 * SECOND);
        softib_change_lid(port_at(0, 0, 1));
    }
    simulation_end();
}

static void separate_fabrics_in_another_order_are_found(void **state UNUSED)
{
    simulation_create((struct softib_config){.adapters = 2});
    softib_set_subnet(port_at(0, 1, 1), 1);
    softib_set_subnet(port_at(1, 0, 1), 1);
    simulation_start();
    simulation_exchange();
    simulation_get(MIB);
    simulation_run_for(5 * SECOND);

    uint64_t before[] = {node_rail_bytes(&nodes[0], 0), node_rail_bytes(&nodes[0], 1)};
    simulation_get(4 * MIB);
    for (unsigned rail = 0; rail < 2; rail++)
        assert_int_equal(node_rail_bytes(&nodes[0], rail) - before[rail], 2 * MIB);
    expect_silence_and_end();
}

static void ranks_may_differ_in_rails_and_mtu(void **state UNUSED)
{
    simulation_create((struct softib_config){.adapters = 3});
    assert_null(parse_interfaces("softib2", &nodes[1].config.if_include));
    softib_set_mtu(port_at(1, 2, 1), IBV_MTU_256);
    simulation_start();
    simulation_exchange();
    simulation_get(3 * MIB);
    assert_int_equal(primary_conn_of(node_endpoint(&nodes[0], 1))->mtu, IBV_MTU_256);
    assert_int_equal(primary_conn_of(node_endpoint(&nodes[1], 0))->mtu, IBV_MTU_256);
    expect_silence_and_end();
}

static void the_gid_is_chosen_by_kind_in_a_table_with_holes(void **state UNUSED)
{
    simulation_connect((struct softib_config){.profile = "roce"});
    assert_int_equal(primary_conn_of(node_endpoint(&nodes[0], 1))->path.gid_kind, GID_V2_IPV4);
    expect_silence_and_end();
}

static void lost_datagrams_seldom_leave_a_connection_on_a_lesser_path(void **state UNUSED)
{
    unsigned lesser = 0;

    for (uint64_t seed = 1; seed <= 200; seed++) {
        start_pair((struct softib_config){.profile = "roce", .seed = seed});
        softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
        node_send(&nodes[0], 1, 8);
        simulation_run_for(SECOND);
        softib_set_cable(port_at(1, 0, 1), SOFTIB_MENDED);
        softib_disturb_datagrams(30, 0, 0);
        simulation_deliver(60 * SECOND);
        lesser += primary_conn_of(node_endpoint(&nodes[0], 1))->path.gid_kind != GID_V2_IPV4;
        simulation_end();
    }
    assert_in_range(lesser, 0, 2);
}

static void a_full_membership_is_chosen_before_a_limited_one(void **state UNUSED)
{
    simulation_create((struct softib_config){0});
    for (int host = 0; host < 2; host++) {
        softib_set_pkey(port_at(host, 0, 1), 0, 0x7fff);
        softib_set_pkey(port_at(host, 0, 1), 1, 0x8001);
    }
    simulation_start();
    simulation_exchange();
    expect_silence_and_end();
}

static void both_addresses_may_be_stale_at_first_contact(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    for (int change = 0; change < 10; change++) {
        softib_change_lid(port_at(change % 2, 0, 1));
        simulation_run_for(SECOND);
    }
    assert_in_range(simulation_exchange(), SECOND, 5 * SECOND);
    simulation_end();
}

static void both_addresses_may_change_after_a_long_wait(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    simulation_exchange();
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    node_send(&nodes[0], 1, 8);
    node_send(&nodes[1], 0, 8);
    simulation_run_for(200 * SECOND);
    softib_change_lid(port_at(0, 0, 1));
    softib_change_lid(port_at(1, 0, 1));
    softib_set_cable(port_at(1, 0, 1), SOFTIB_MENDED);
    simulation_deliver(3 * SECOND);
    simulation_end();
}

static void our_own_lid_may_change_without_an_event(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    softib_disturb_events(100, 0);
    softib_change_lid(port_at(0, 0, 1));
    node_send(&nodes[0], 1, 8);
    simulation_deliver(5 * SECOND);
    simulation_end();
}

static void a_port_that_is_down_at_the_start_is_used_later(void **state UNUSED)
{
    simulation_create((struct softib_config){.adapters = 2});
    softib_set_port_up(port_at(1, 1, 1), false);
    simulation_start();
    simulation_exchange();
    softib_set_port_up(port_at(1, 1, 1), true);
    softib_set_port_up(port_at(1, 0, 1), false);
    assert_in_range(simulation_exchange(), 0, 100 * MILLISECOND);
    simulation_end();
}

static void another_job_is_dropped_and_counted(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    node_endpoint(&nodes[0], 1)->address->nonce++;
    endpoint_connect(node_endpoint(&nodes[0], 1), false);
    simulation_run_for(SECOND);
    assert_true(node_counter(&nodes[1], COUNTER_DROPPED) > 0);
    assert_int_equal(node_counter(&nodes[1], COUNTER_QUEUE_PAIRS), 0);
    expect_silence_and_end();
}

static void another_wire_version_is_named(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    nodes[1].address[4]++;
    assert_null(endpoint_acquire(nodes[0].transport, 1));
    assert_int_equal(node_count_notices(&nodes[0], "another wire version"), 1);
    simulation_end();
}

static void a_peer_that_leaves_costs_nothing_and_may_return(void **state UNUSED)
{
    start_pair((struct softib_config){0});
    for (int session = 0; session < 3; session++) {
        simulation_exchange();
        transport_start_shutdown(nodes[1].transport);
        RUN_UNTIL(transport_is_shut_down(nodes[1].transport), 100 * MILLISECOND);
        node_stop(&nodes[1]);
        simulation_run_for(3 * SECOND);
        assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 0);
        assert_true(node_try_start(&nodes[1]));
    }
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 0);
    expect_silence_and_end();
}

static void last_messages_reach_a_peer_that_wakes_after_we_left(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    nodes[1].is_asleep = true;
    for (int i = 0; i < 20; i++)
        node_send(&nodes[0], 1, 100);
    transport_start_shutdown(nodes[0].transport);
    RUN_UNTIL(transport_is_shut_down(nodes[0].transport), SECOND);
    node_stop(&nodes[0]);
    nodes[1].is_asleep = false;
    simulation_deliver(SECOND);
    simulation_run_for(5 * SECOND);
    assert_int_equal(node_counter(&nodes[1], COUNTER_QUEUE_PAIRS), 0);
    expect_silence_and_end();
}

static void a_goodbye_does_not_pass_a_damaged_message(void **state UNUSED)
{
    simulation_create((struct softib_config){0});
    nodes[1].config.rings = RINGS_OFF;
    simulation_start();
    simulation_exchange();
    nodes[1].is_asleep = true;
    node_send(&nodes[0], 1, 8);
    transport_start_shutdown(nodes[0].transport);
    simulation_wake();
    simulation_run_for(10 * MILLISECOND);

    const struct recv_queue *queue = devices_of(nodes[1].transport)->adapters[0].shared_receives;
    for (unsigned i = 0; i < queue->size; i++) {
        struct trailer *trailer = (struct trailer *)(queue->slots[i].data + 8);

        if (trailer->kind == MESSAGE_DATA && le16toh(trailer->length) == 8)
            trailer->length = htole16(100);
    }
    nodes[1].is_asleep = false;
    simulation_deliver(SECOND);
    assert_int_equal(node_counter(&nodes[1], COUNTER_DROPPED), 1);
    simulation_end();
}

static void any_one_failed_verb_is_survived_or_explained(void **state UNUSED)
{
    static const char *const verbs[] = {"ibv_reg_mr",     "ibv_create_qp",  "ibv_create_cq",
                                        "ibv_create_srq", "ibv_create_ah",  "ibv_modify_qp",
                                        "ibv_alloc_pd",   "ibv_open_device"};

    for (size_t verb = 0; verb < ARRAY_LENGTH(verbs); verb++) {
        unsigned survived = 0;

        for (unsigned nth = 1; nth <= 20; nth++) {
            simulation_create((struct softib_config){0});
            assert_null(parse_interfaces("softib0", &nodes[0].config.if_include));
            assert_int_equal(softib_fail_call(0, verbs[verb], nth, ENOMEM), 0);
            if (node_try_start(&nodes[0])) {
                simulation_start();
                for (int round = 0; round < 20; round++)
                    simulation_exchange();
                simulation_get(MIB);
                survived++;
            } else {
                assert_int_equal(node_count_notices(&nodes[0], strerror(ENOMEM)), 1);
            }
            simulation_end();
        }
        assert_true(survived >= 15);
    }
}

static void a_device_that_will_not_open_costs_only_itself(void **state UNUSED)
{
    simulation_connect((struct softib_config){.profile = "unopenable", .adapters = 2});
    expect_silence_and_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_set_up_before_first_use),
        cmocka_unit_test(a_peer_may_speak_before_it_is_named),
        cmocka_unit_test(crossed_lost_and_repeated_packets_make_one_connection),
        cmocka_unit_test(a_peer_that_computes_for_an_hour_is_waited_for),
        cmocka_unit_test(naps_at_first_contact_add_no_link_across_the_rails),
        cmocka_unit_test(a_node_reaches_itself),
        cmocka_unit_test(a_node_reaches_itself_at_a_new_lid),
        cmocka_unit_test(separate_fabrics_in_another_order_are_found),
        cmocka_unit_test(ranks_may_differ_in_rails_and_mtu),
        cmocka_unit_test(the_gid_is_chosen_by_kind_in_a_table_with_holes),
        cmocka_unit_test(lost_datagrams_seldom_leave_a_connection_on_a_lesser_path),
        cmocka_unit_test(a_full_membership_is_chosen_before_a_limited_one),
        cmocka_unit_test(both_addresses_may_be_stale_at_first_contact),
        cmocka_unit_test(both_addresses_may_change_after_a_long_wait),
        cmocka_unit_test(our_own_lid_may_change_without_an_event),
        cmocka_unit_test(a_port_that_is_down_at_the_start_is_used_later),
        cmocka_unit_test(another_job_is_dropped_and_counted),
        cmocka_unit_test(another_wire_version_is_named),
        cmocka_unit_test(a_peer_that_leaves_costs_nothing_and_may_return),
        cmocka_unit_test(last_messages_reach_a_peer_that_wakes_after_we_left),
        cmocka_unit_test(a_goodbye_does_not_pass_a_damaged_message),
        cmocka_unit_test(any_one_failed_verb_is_survived_or_explained),
        cmocka_unit_test(a_device_that_will_not_open_costs_only_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
