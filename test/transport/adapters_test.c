/* What real drivers do differently, and what a host with several adapters should cost. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#include "btl/device/recv_queue.h"
#include "test/transport/traffic.h"

static struct adapter *adapter_of(int node, unsigned index)
{
    return &devices_of(nodes[node].transport)->adapters[index];
}

static bool rail_0_works(void)
{
    return rail_works(rail_at(nodes[0].transport, 0));
}

static struct surveyed_port first_port_of_host_0(void)
{
    struct survey survey;

    softib_set_host(0);
    assert_int_equal(survey_take(&survey, &nodes[0].config, &(struct log){0}), 0);

    struct surveyed_port port = survey.ports[0];
    survey_free(&survey);
    return port;
}

static void every_driver_carries_messages_and_transfers(void **state UNUSED)
{
    for (unsigned i = 0; softib_driver_name(i); i++) {
        simulation_connect((struct softib_config){.profile = softib_driver_name(i)});
        for (size_t size = 0; size < 300; size++)
            node_send(&nodes[size % 2], !(size % 2), size);
        simulation_deliver(SECOND);
        simulation_get(MIB + 1);
        assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 0);
        assert_int_equal(node_counter(&nodes[0], COUNTER_COPIED), 0);
        simulation_end();
    }
}

static void inline_data_is_measured_and_proven(void **state UNUSED)
{
    static const struct {
        const char *profile;
        uint32_t max_inline;
    } cases[] = {{"modern", 220}, {"irdma", 96}, {"bnxt_re", 96}, {"mana", 0}, {"no-inline", 0}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        simulation_create((struct softib_config){.profile = cases[i].profile});
        assert_int_equal(first_port_of_host_0().abilities.max_inline, cases[i].max_inline);
        assert_int_equal(softib_stats().work_requests, cases[i].profile[0] != 'n');
        simulation_end();
    }
}

static void the_probe_takes_a_ud_qp_to_rts(void **state UNUSED)
{
    unsigned refusals = 0;

    for (unsigned nth = 1; nth < 12; nth++) {
        simulation_create((struct softib_config){0});
        softib_fail_call(0, "ibv_modify_qp", nth, EINVAL);

        struct surveyed_port port = first_port_of_host_0();
        if (port.verdict == PORT_BROKEN) {
            assert_non_null(strstr(port.reason, "datagram queue pair ready to send"));
            refusals++;
        }
        simulation_end();
    }
    assert_int_equal(refusals, 3);
}

static void irdma_gets_a_new_ud_qp_and_repairs_through_it(void **state UNUSED)
{
    simulation_connect((struct softib_config){.profile = "irdma"});
    for (int round = 0; round < 3; round++) {
        uint32_t number = rail_at(nodes[0].transport, 0)->connector_number;

        /* With both broken at once, neither end knows where to reach the other. */
        for (int host = 0; host <= round % 2; host++)
            softib_fail_object(host, 0, SOFTIB_UD_QP, 0);
        softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
        simulation_exchange();
        assert_int_not_equal(rail_at(nodes[0].transport, 0)->connector_number, number);
    }
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 3);
    simulation_end();
}

static void a_rail_without_a_handshake_queue_does_not_work(void **state UNUSED)
{
    simulation_connect((struct softib_config){.profile = "irdma"});
    softib_fail_call(0, "ibv_create_qp", 1, ENOMEM);
    softib_fail_object(0, 0, SOFTIB_UD_QP, 0);
    RUN_UNTIL(!rail_0_works(), 100 * MILLISECOND);
    assert_int_equal(node_count_notices(&nodes[0], "queue for handshakes"), 1);
    RUN_UNTIL(rail_0_works(), SECOND);
    softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
    simulation_exchange();
    simulation_end();
}

static void burst_meets_no_rnr(void)
{
    uint64_t before = softib_stats().rnrs;

    nodes[1].is_asleep = true;
    for (int i = 0; i < 2 * MAX_WINDOW; i++)
        node_send(&nodes[0], 1, 8);
    simulation_run_for(10 * MILLISECOND);
    nodes[1].is_asleep = false;
    simulation_deliver(SECOND);
    assert_int_equal(softib_stats().rnrs, before);
}

static void receives_that_bnxt_re_loses_are_replaced(void **state UNUSED)
{
    simulation_connect((struct softib_config){.profile = "bnxt_re"});
    for (int repair = 1; repair <= 400; repair++) {
        softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
        simulation_exchange();
        if (repair % 50 == 0 && repair <= 200)
            burst_meets_no_rnr();
    }
    assert_int_equal(node_count_notices(&nodes[1], "giving up"), 0);
    simulation_end();
}

static void an_srq_that_loses_nothing_does_not_grow(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    for (int repair = 0; repair < 100; repair++) {
        softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
        simulation_exchange();
    }
    assert_int_equal(adapter_of(1, 0)->shared_receives->size, receives_for(1, MAX_WINDOW));
    simulation_end();
}

static struct region *spare_region;

static void give_up_the_spare(void *context)
{
    if (spare_region)
        region_retire(((struct node *)context)->transport, spare_region);
    spare_region = NULL;
}

static void a_cached_region_yields_when_bnxt_re_has_no_mr_left(void **state UNUSED)
{
    static char bytes[600];
    struct region *regions[ARRAY_LENGTH(bytes)];
    unsigned count = 0;

    simulation_connect((struct softib_config){.profile = "bnxt_re"});
    softib_set_host(0);
    do
        regions[count] = region_open(nodes[0].transport, &bytes[count], 1, IBV_ACCESS_REMOTE_READ);
    while (region_mr_count(regions[count++]) == 1 && count < ARRAY_LENGTH(bytes));
    assert_int_equal(region_mr_count(regions[count - 1]), 0);

    spare_region = regions[0];
    nodes[0].transport->client.reclaim = give_up_the_spare;
    region_refresh(nodes[0].transport, regions[count - 1]);
    assert_int_equal(region_mr_count(regions[count - 1]), 1);
    while (--count > 0)
        region_close(nodes[0].transport, regions[count]);
    simulation_end();
}

static void a_refused_registration_gets_one_notice(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    for (int i = 0; i < 3; i++) {
        softib_fail_call(0, "ibv_reg_mr", 1, EINVAL);
        simulation_get(100 * KIB);
    }
    assert_int_equal(node_counter(&nodes[0], COUNTER_GETS), 0);
    assert_int_equal(node_count_notices(&nodes[0], "cannot register a buffer of 102400 bytes"), 1);
    simulation_end();
}

static uint64_t strict_mrs(void)
{
    return softib_stats().mrs - softib_stats().relaxed_mrs;
}

static void only_rings_and_windows_have_strict_ordering(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});

    struct memory buffer = memory_open(&nodes[0], MIB);
    assert_true(softib_stats().mrs > 0);
    assert_int_equal(strict_mrs(), 0);

    struct memory window = window_open(&nodes[0], MIB);
    assert_int_equal(strict_mrs(), 1);
    burst_meets_no_rnr();
    assert_true(node_counter(&nodes[1], COUNTER_RING_RECEIVES) > 0);
    assert_int_equal(strict_mrs(), 2);
    memory_close(&nodes[0], &buffer);
    memory_close(&nodes[0], &window);
    simulation_end();
}

static void without_strict_ordering_there_are_no_rings_nor_hardware_atomics(void **state UNUSED)
{
    simulation_create((struct softib_config){.profile = "relaxed-only"});
    nodes[1].config.rings = RINGS_ON;
    simulation_start();
    simulation_exchange();
    burst_meets_no_rnr();

    struct memory word = window_open(&nodes[1], sizeof(uint64_t));
    struct tracked_transfer add;
    uint64_t old;
    node_transfer(&nodes[0], 1, &add, TRANSFER_FETCH_ADD, &(struct memory){.data = (uint8_t *)&old},
                  &word, sizeof old);
    RUN_UNTIL(add.completions, SECOND);
    assert_int_equal(*(uint64_t *)word.data, 1);
    assert_int_equal(region_mr_count(word.region), 1);
    assert_int_equal(node_counter(&nodes[0], COUNTER_ATOMICS), 0);
    assert_int_equal(node_counter(&nodes[1], COUNTER_RING_RECEIVES), 0);
    memory_close(&nodes[1], &word);
    simulation_end();
}

static void a_port_without_a_cable_costs_next_to_nothing(void **state UNUSED)
{
    simulation_create((struct softib_config){.adapters = 2});
    softib_set_port_up(port_at(0, 1, 1), false);
    assert_true(node_try_start(&nodes[0]));
    assert_int_equal(softib_stats().qps, 1);
    assert_int_equal(softib_stats().cqs, 1);
    assert_int_equal(softib_stats().mrs, 1);

    uint64_t before = softib_stats().port_queries;
    simulation_run_for(600 * SECOND);
    assert_in_range(softib_stats().port_queries - before, 1, 20);

    /* Its return is noticed soon once it is needed, even with no event. */
    simulation_start();
    simulation_exchange();
    softib_disturb_events(100, 0);
    softib_set_port_up(port_at(0, 1, 1), true);
    softib_set_port_up(port_at(0, 0, 1), false);
    assert_in_range(simulation_exchange(), 0, 3 * SECOND);
    simulation_end();
}

static void further_adapters_cost_little_until_they_carry_data(void **state UNUSED)
{
    simulation_create((struct softib_config){.adapters = 4});
    assert_true(node_try_start(&nodes[0]));
    /* The one send is the proof of inline data. */
    assert_int_equal(softib_stats().work_requests, 1);
    simulation_start();
    simulation_exchange();

    struct memory short_buffer = memory_open(&nodes[0], STRIPE_FROM - 1);
    assert_int_equal(region_mr_count(short_buffer.region), 1);
    for (unsigned i = 1; i < 4; i++)
        assert_null(adapter_of(0, i)->cq.verbs);

    struct memory long_buffer = memory_open(&nodes[0], STRIPE_FROM);
    assert_int_equal(region_mr_count(long_buffer.region), 4);
    memory_close(&nodes[0], &short_buffer);
    memory_close(&nodes[0], &long_buffer);
    simulation_end();
}

static void a_peer_in_another_subnet_is_unreachable(void **state UNUSED)
{
    simulation_create((struct softib_config){.hosts = 4, .adapters = 2});
    for (int adapter = 0; adapter < 2; adapter++) {
        softib_set_subnet(port_at(1, adapter, 1), 1);
        softib_set_prefix(port_at(2, adapter, 1), 1);
    }
    softib_set_subnet(port_at(3, 0, 1), 1);
    simulation_start();
    for (int one = 0; one < 4; one++) {
        for (int other = 0; other < 4; other++) {
            bool is_joined = one == other || (MAX(one, other) == 3 && MIN(one, other) != 2);

            assert_int_equal(transport_can_reach(nodes[one].transport, other), is_joined);
        }
    }
    simulation_end();
}

static uint32_t flow_labels[2];

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah *(*next)(struct ibv_pd *, struct ibv_ah_attr *);

    *(void **)&next = dlsym(RTLD_NEXT, "ibv_create_ah");
    flow_labels[1] = flow_labels[0];
    flow_labels[0] = attr->grh.flow_label;
    return next(pd, attr);
}

static void each_ethernet_ah_takes_another_route(void **state UNUSED)
{
    simulation_connect((struct softib_config){.profile = "roce"});
    assert_in_range(flow_labels[0], 1, IB_GRH_FLOWLABEL_MASK);
    assert_in_range(flow_labels[1], 1, IB_GRH_FLOWLABEL_MASK);
    assert_int_not_equal(flow_labels[0], flow_labels[1]);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_driver_carries_messages_and_transfers),
        cmocka_unit_test(inline_data_is_measured_and_proven),
        cmocka_unit_test(the_probe_takes_a_ud_qp_to_rts),
        cmocka_unit_test(irdma_gets_a_new_ud_qp_and_repairs_through_it),
        cmocka_unit_test(a_rail_without_a_handshake_queue_does_not_work),
        cmocka_unit_test(receives_that_bnxt_re_loses_are_replaced),
        cmocka_unit_test(an_srq_that_loses_nothing_does_not_grow),
        cmocka_unit_test(a_cached_region_yields_when_bnxt_re_has_no_mr_left),
        cmocka_unit_test(a_refused_registration_gets_one_notice),
        cmocka_unit_test(only_rings_and_windows_have_strict_ordering),
        cmocka_unit_test(without_strict_ordering_there_are_no_rings_nor_hardware_atomics),
        cmocka_unit_test(a_port_without_a_cable_costs_next_to_nothing),
        cmocka_unit_test(further_adapters_cost_little_until_they_carry_data),
        cmocka_unit_test(a_peer_in_another_subnet_is_unreachable),
        cmocka_unit_test(each_ethernet_ah_takes_another_route),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
