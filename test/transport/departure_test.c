/* Peers that leave, or stop calling progress: no message is lost in silence. */
#include <string.h>

#include "test/transport/traffic.h"

static void connect_with_completion_on_delivery(void)
{
    simulation_connect((struct softib_config){0});
    simulation_run_for(SECOND);
    endpoint_complete_on_delivery(node_endpoint(&nodes[0], 1));
}

static void a_send_on_delivery_needs_nothing_of_a_sleeping_peer(void **state UNUSED)
{
    connect_with_completion_on_delivery();
    nodes[1].is_asleep = true;
    for (size_t length = 8; length < 3 * LARGE_PAYLOAD; length *= 8)
        node_send(&nodes[0], 1, length);
    assert_int_equal(nodes[0].queued, 5);
    RUN_UNTIL(nodes[0].queued == 0, 100 * MILLISECOND);
    nodes[0].is_asleep = true;
    nodes[1].is_asleep = false;
    simulation_deliver(SECOND);
    simulation_end();
}

static void a_lost_send_on_delivery_completes_only_after_its_replay(void **state UNUSED)
{
    connect_with_completion_on_delivery();
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    node_send(&nodes[0], 1, 8);
    simulation_run_for(30 * SECOND);
    assert_int_equal(nodes[0].queued, 1);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_MENDED);
    RUN_UNTIL(nodes[0].queued == 0, 5 * SECOND);
    nodes[0].is_asleep = true;
    simulation_deliver(SECOND);
    simulation_end();
}

static void shut_down_behind_a_cut_cable(unsigned lost_messages)
{
    simulation_connect((struct softib_config){0});
    simulation_run_for(SECOND);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_CUT_BOTH);
    while (lost_messages-- > 0)
        node_send(&nodes[0], 1, 8);
    assert_int_equal(nodes[0].queued, 0);
    transport_start_shutdown(nodes[0].transport);
}

static void a_shutdown_waits_aloud_for_a_message_that_the_peer_lacks(void **state UNUSED)
{
    shut_down_behind_a_cut_cable(1);
    simulation_run_for(300 * SECOND);
    assert_false(transport_is_shut_down(nodes[0].transport));
    assert_int_equal(node_count_notices(&nodes[0], "waiting for a path"), 1);
    softib_set_cable(port_at(1, 0, 1), SOFTIB_MENDED);
    simulation_deliver(5 * SECOND);
    RUN_UNTIL(transport_is_shut_down(nodes[0].transport), SECOND);
    simulation_end();
}

static void a_shutdown_that_gives_up_says_for_whom(void **state UNUSED)
{
    shut_down_behind_a_cut_cable(1);
    nodes[0].transport->config.peer_timeout = 30;
    RUN_UNTIL(transport_is_shut_down(nodes[0].transport), 35 * SECOND);
    assert_non_null(strstr(nodes[0].failure, "rank 1 on host1"));
    simulation_end();
}

static void a_shutdown_that_owes_nothing_is_soon_over_and_silent(void **state UNUSED)
{
    shut_down_behind_a_cut_cable(0);
    RUN_UNTIL(transport_is_shut_down(nodes[0].transport), 11 * SECOND);
    assert_string_equal(nodes[0].notices, "");
    assert_string_equal(nodes[0].failure, "");
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_send_on_delivery_needs_nothing_of_a_sleeping_peer),
        cmocka_unit_test(a_lost_send_on_delivery_completes_only_after_its_replay),
        cmocka_unit_test(a_shutdown_waits_aloud_for_a_message_that_the_peer_lacks),
        cmocka_unit_test(a_shutdown_that_gives_up_says_for_whom),
        cmocka_unit_test(a_shutdown_that_owes_nothing_is_soon_over_and_silent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
