/* Automatic path migration: faults that never need a repair. */
#include "async/apm.h"
#include "btl/connect/handshake.h"
#include "test/transport/traffic.h"

static const struct softib_config dual_port = {.ports = 2};

/* One connection only, so that each fault is one migration. */
static void connect_once(struct softib_config fabric)
{
    simulation_create(fabric);
    simulation_start();
    node_send(&nodes[0], 1, 8);
    simulation_deliver(SECOND);
}

static struct conn *conn_of(int host)
{
    return primary_conn_of(node_endpoint(&nodes[host], !host));
}

static void expect_armed(void)
{
    for (int host = 0; host < 2; host++) {
        struct apm_status status;

        assert_int_equal(apm_query(conn_of(host)->queue->qp, &status), 0);
        assert_true(status.armed);
    }
}

static void expect_migrations_and_end(uint64_t count)
{
    for (int host = 0; host < 2; host++) {
        assert_int_equal(node_counter(&nodes[host], COUNTER_MIGRATIONS), count);
        assert_int_equal(node_counter(&nodes[host], COUNTER_REPAIRS), 0);
    }
    simulation_end();
}

/* `hosts` has a bit for each host whose ports go down. */
static void flap_ports_in_turn(unsigned hosts, bool is_busy)
{
    connect_once(dual_port);
    for (int flap = 0; flap < 20; flap++) {
        for (int up = 0; up < 2; up++) {
            for (int host = 0; host < 2; host++)
                if (hosts >> host & 1)
                    softib_set_port_up(port_at(host, 0, 1 + flap % 2), up);
            if (is_busy)
                assert_in_range(simulation_exchange(), 0, 20 * MILLISECOND);
            simulation_run_for(up ? 200 * MILLISECOND : SECOND);
        }
        expect_armed();
    }
    expect_migrations_and_end(20);
}

static void twenty_flaps_on_either_host_or_both(void **state UNUSED)
{
    for (unsigned hosts = 1; hosts <= 3; hosts++)
        flap_ports_in_turn(hosts, true);
}

static void an_idle_connection_is_armed_again(void **state UNUSED)
{
    for (unsigned hosts = 1; hosts <= 3; hosts++)
        flap_ports_in_turn(hosts, false);
}

static void routes_cut_in_turn_under_lmc(void **state UNUSED)
{
    connect_once((struct softib_config){.lmc = 2});
    for (int cut = 0; cut < 20; cut++) {
        int offset = conn_of(0)->path.lid_offset;

        softib_set_route_cut(port_at(cut % 2, 0, 1), offset, true);
        simulation_exchange();
        simulation_run_for(SECOND);
        expect_armed();
        softib_set_route_cut(port_at(cut % 2, 0, 1), offset, false);
        simulation_run_for(2 * SECOND);
    }
    expect_migrations_and_end(20);
}

static void the_other_port_is_preferred_to_another_lid(void **state UNUSED)
{
    connect_once((struct softib_config){.ports = 2, .lmc = 2});
    for (int host = 0; host < 2; host++) {
        const struct path *alternate = &conn_of(host)->queue->apm.path;

        assert_true(alternate->local_rail == 1 && alternate->remote_rail == 1);
    }
    expect_migrations_and_end(0);
}

static void transfers_in_flight_migrate_while_the_peer_is_outside_mpi(void **state UNUSED)
{
    for (int host = 0; host < 2; host++) {
        connect_once(dual_port);

        struct memory local = memory_open(&nodes[0], 100 * KIB), old = window_open(&nodes[0], 8);
        struct memory remote = memory_open(&nodes[1], 100 * KIB), word = window_open(&nodes[1], 8);
        struct tracked_transfer get, add;
        /* Creating a window is collective, so both ranks are inside MPI for it. */
        simulation_run_for(100 * MILLISECOND);
        nodes[1].is_asleep = true;
        fill_pattern(remote.data, 100 * KIB, 3);
        softib_set_port_up(port_at(host, 0, 1), false);
        node_transfer(&nodes[0], 1, &get, TRANSFER_GET, &local, &remote, 100 * KIB);
        node_transfer(&nodes[0], 1, &add, TRANSFER_FETCH_ADD, &old, &word, 8);
        RUN_UNTIL(get.completions && add.completions, 2 * SECOND);
        assert_true(has_pattern(local.data, 100 * KIB, 3) && word.data[0] == 1);
        assert_int_equal(node_counter(&nodes[0], COUNTER_ATOMICS), 1);
        nodes[1].is_asleep = false;
        simulation_exchange();
        memory_close(&nodes[0], &local);
        memory_close(&nodes[0], &old);
        memory_close(&nodes[1], &remote);
        memory_close(&nodes[1], &word);
        expect_migrations_and_end(1);
    }
}

static void a_connection_to_oneself_migrates_with_its_atomics(void **state UNUSED)
{
    simulation_create(dual_port);
    simulation_start();

    struct memory word = window_open(&nodes[0], 8), old = memory_open(&nodes[0], 8);
    struct tracked_transfer add;
    node_send(&nodes[0], 0, 8);
    for (int port = 1; port <= 2; port++) {
        simulation_run_for(5 * SECOND);
        softib_set_port_up(port_at(0, 0, port), false);
        node_transfer(&nodes[0], 0, &add, TRANSFER_FETCH_ADD, &old, &word, 8);
        node_send(&nodes[0], 0, 8);
        RUN_UNTIL(add.completions, 2 * SECOND);
        simulation_deliver(SECOND);
        assert_int_equal(word.data[0], port);
        softib_set_port_up(port_at(0, 0, port), true);
    }
    assert_int_equal(node_counter(&nodes[0], COUNTER_MIGRATIONS), 2);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 0);
    memory_close(&nodes[0], &word);
    memory_close(&nodes[0], &old);
    simulation_end();
}

static void the_way_home_is_armed_at_once_and_taken_later(void **state UNUSED)
{
    connect_once(dual_port);
    softib_set_port_up(port_at(1, 0, 1), false);
    simulation_run_for(SECOND);
    softib_set_port_up(port_at(1, 0, 1), true);
    simulation_wake();
    simulation_run_for(50 * MILLISECOND);
    expect_armed();
    assert_int_equal(conn_of(1)->queue->apm.path.local_rail, 0);
    simulation_run_for(20 * SECOND);
    assert_int_equal(conn_of(1)->path.local_rail, 1);
    simulation_run_for(20 * SECOND);
    assert_int_equal(conn_of(1)->path.local_rail, 0);
    expect_armed();
    expect_migrations_and_end(2);
}

static void a_migration_that_fails_becomes_a_repair(void **state UNUSED)
{
    connect_once(dual_port);
    softib_set_cable(port_at(1, 0, 2), SOFTIB_CUT_BOTH);
    softib_set_port_up(port_at(0, 0, 1), false);
    simulation_exchange();
    assert_true(node_counter(&nodes[0], COUNTER_REPAIRS) > 0);
    simulation_end();
}

static void it_can_be_turned_off_at_one_end(void **state UNUSED)
{
    simulation_create(dual_port);
    nodes[1].config.apm = false;
    simulation_start();
    simulation_exchange();
    softib_set_port_up(port_at(0, 0, 1), false);
    assert_in_range(simulation_exchange(), 0, 20 * MILLISECOND);
    assert_int_equal(softib_stats().migrations, 0);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 1);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(twenty_flaps_on_either_host_or_both),
        cmocka_unit_test(an_idle_connection_is_armed_again),
        cmocka_unit_test(routes_cut_in_turn_under_lmc),
        cmocka_unit_test(the_other_port_is_preferred_to_another_lid),
        cmocka_unit_test(transfers_in_flight_migrate_while_the_peer_is_outside_mpi),
        cmocka_unit_test(a_connection_to_oneself_migrates_with_its_atomics),
        cmocka_unit_test(the_way_home_is_armed_at_once_and_taken_later),
        cmocka_unit_test(a_migration_that_fails_becomes_a_repair),
        cmocka_unit_test(it_can_be_turned_off_at_one_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
