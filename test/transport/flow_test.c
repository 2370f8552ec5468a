/* Credits, buffers, rings and memory on a healthy fabric. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/device/recv_queue.h"
#include "btl/message/eager_ring.h"
#include "test/transport/traffic.h"

static void flood(int from, int to, unsigned count, size_t length)
{
    for (unsigned i = 0; i < count; i++)
        node_send(&nodes[from], to, length);
}

static void every_size_passes_under_every_profile(void **state UNUSED)
{
    static const size_t boundaries[] = {
        0, 204, SMALL_PAYLOAD, RING_PAYLOAD, LARGE_PAYLOAD, 2 * LARGE_PAYLOAD};

    for (unsigned i = 0; softib_profile_name(i); i++) {
        simulation_connect(
            (struct softib_config){.profile = softib_profile_name(i), .adapters = 2});
        for (size_t at = 0; at < ARRAY_LENGTH(boundaries); at++)
            for (size_t size = boundaries[at] - MIN(boundaries[at], 20); size < boundaries[at] + 20;
                 size++)
                flood(size % 2, !(size % 2), 3, size);
        simulation_deliver(10 * SECOND);
        simulation_get(5 * MIB + 1);
        assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 0);
        assert_int_equal(node_counter(&nodes[0], COUNTER_COPIED), 0);
        simulation_end();
    }
}

static void sequence_numbers_and_send_slots_wrap(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    for (int i = 0; i < 2; i++) {
        struct endpoint *endpoint = node_endpoint(&nodes[i], !i);
        struct conn *primary_conn = primary_conn_of(endpoint);
        uint32_t jump = UINT32_MAX - 300;

        tx_of(endpoint)->next_sequence = tx_of(endpoint)->acknowledged = jump;
        rx_of(endpoint)->expected = rx_of(endpoint)->ack_sent = rx_of(endpoint)->ack_overdue = jump;
        rx_of(endpoint)->ack_check = jump + 1;
        primary_conn->queue->posted += jump;
        primary_conn->queue->signaled += jump;
        primary_conn->queue->completed += jump;
    }
    for (int round = 0; round < 10; round++) {
        flood(0, 1, 100, 8);
        flood(1, 0, 100, 600);
        if (round == 3)
            softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
        simulation_deliver(SECOND);
    }
    assert_in_range(tx_of(node_endpoint(&nodes[0], 1))->next_sequence, 1, 1000);
    assert_int_equal(node_counter(&nodes[0], COUNTER_REPAIRS), 1);
    simulation_end();
}

static void ping_pong_needs_no_acknowledgement_of_its_own(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});

    uint64_t before = softib_stats().work_requests;
    for (int i = 0; i < 2000; i++) {
        node_send(&nodes[i % 2], !(i % 2), 8);
        simulation_deliver(SECOND);
    }
    assert_in_range(softib_stats().work_requests - before, 2000, 2005);
    assert_in_range(node_counter(&nodes[0], COUNTER_RING_RECEIVES), 950, 1000);
    simulation_end();
}

static void one_lonely_message_is_acknowledged(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    node_send(&nodes[0], 1, 8);
    assert_int_equal(devices_of(nodes[0].transport)->small_buffers.in_use, 1);
    simulation_wake();
    simulation_run_for(20 * MILLISECOND);
    assert_int_equal(devices_of(nodes[0].transport)->small_buffers.in_use, 0);
    simulation_end();
}

static void rings_follow_the_adapter_and_the_switch(void **state UNUSED)
{
    static const struct {
        const char *profile;
        enum config_rings setting;
        bool used;
    } cases[] = {{"modern", RINGS_AUTO, true},
                 {"modern", RINGS_OFF, false},
                 {"unordered", RINGS_AUTO, false}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        simulation_create((struct softib_config){.profile = cases[i].profile});
        nodes[1].config.rings = cases[i].setting;
        simulation_start();
        flood(0, 1, 500, 8);
        simulation_deliver(SECOND);
        assert_int_equal(node_counter(&nodes[1], COUNTER_RING_RECEIVES) > 0, cases[i].used);
        simulation_end();
    }
}

static void an_idle_ring_goes_to_a_busy_peer(void **state UNUSED)
{
    const int latecomer = MAX_RINGS + 1;

    simulation_create((struct softib_config){.hosts = latecomer + 1});
    simulation_start();
    for (int peer = 1; peer < latecomer; peer++)
        flood(peer, 0, 100, 8);
    simulation_deliver(SECOND);
    assert_int_equal(nodes[0].transport->layers.rings->count, MAX_RINGS);
    for (int round = 0; round < 30; round++) {
        flood(latecomer, 0, 64, 8);
        flood(1, 0, 64, 8);
        simulation_run_for(100 * MILLISECOND);
    }
    assert_true(node_counter(&nodes[latecomer], COUNTER_RING_SENDS) > 0);
    assert_non_null(stream_of(node_endpoint(&nodes[0], 1))->ring);
    for (int peer = 1; peer <= latecomer; peer++)
        flood(peer, 0, 100, 8);
    simulation_deliver(SECOND);
    simulation_end();
}

static void sleepers_neither_starve_a_peer_nor_pin_without_bound(void **state UNUSED)
{
    simulation_create((struct softib_config){.hosts = MAX_NODES});
    simulation_start();
    for (int peer = 1; peer < MAX_NODES; peer++)
        node_send(&nodes[0], peer, 8);
    simulation_deliver(SECOND);
    for (int peer = 2; peer < MAX_NODES; peer++) {
        nodes[peer].is_asleep = true;
        flood(0, peer, 100, LARGE_PAYLOAD);
    }
    flood(0, 1, 500, LARGE_PAYLOAD);
    RUN_UNTIL(nodes[1].received[0] == nodes[0].sent[1], 100 * MILLISECOND);

    const struct buffer_pool *pool = &devices_of(nodes[0].transport)->large_buffers;
    assert_in_range(pool->in_use, pool->ceiling - 1, pool->ceiling + MAX_NODES);
    for (int peer = 2; peer < MAX_NODES; peer++)
        nodes[peer].is_asleep = false;
    simulation_deliver(SECOND);
    simulation_end();
}

static void a_small_message_does_not_hold_up_a_large_one_in_a_shortage(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});

    struct buffer_pool *pool = &devices_of(nodes[0].transport)->large_buffers;
    pool->in_use += pool->ceiling;
    node_send(&nodes[0], 1, 8);
    node_send(&nodes[0], 1, LARGE_PAYLOAD);
    assert_int_equal(nodes[0].queued, 0);
    node_send(&nodes[0], 1, LARGE_PAYLOAD);
    assert_int_equal(nodes[0].queued, 1);
    assert_in_range(simulation_deliver(SECOND), 0, MILLISECOND);
    pool->in_use -= pool->ceiling;
    simulation_end();
}

static void a_low_lock_limit_means_fewer_rings(void **state UNUSED)
{
    simulation_create((struct softib_config){.hosts = 6});
    simulation_start();
    nodes[0].transport->memlock_limit = 8 * MIB;
    for (int peer = 1; peer < node_count; peer++)
        flood(peer, 0, 100, 8);
    simulation_deliver(SECOND);
    assert_int_equal(nodes[0].transport->layers.rings->count, 1);
    simulation_end();
}

static void no_large_buffer_starts_a_page(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});

    const struct recv_queue *queue = devices_of(nodes[0].transport)->adapters[0].shared_receives;
    for (unsigned i = 0; i < queue->size; i++)
        assert_true((uintptr_t)queue->slots[i].data % (4 * KIB) >= CACHE_LINE);
    assert_non_null(devices_of(nodes[0].transport)->large_buffers.free_buffers);
    for (struct send_buffer *buffer = devices_of(nodes[0].transport)->large_buffers.free_buffers;
         buffer; buffer = buffer->next)
        assert_true((uintptr_t)buffer->data % (4 * KIB) >= CACHE_LINE);
    simulation_end();
}

/* No software device lets a message pass a write, so this looks for the read that prevents it. */
static void a_put_through_another_adapter_is_read_back(void **state UNUSED)
{
    static const struct {
        struct softib_config fabric;
        uint64_t bytes_read;
    } cases[] = {{{.adapters = 2}, 1}, {{.ports = 2}, 0}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        simulation_connect(cases[i].fabric);

        struct memory local = memory_open(&nodes[0], MIB), remote = {.data = calloc(1, MIB)};
        struct tracked_transfer put;
        remote.region = region_open(nodes[1].transport, remote.data, MIB, IBV_ACCESS_REMOTE_WRITE);
        remote.handle = remote.region->handle;
        fill_pattern(local.data, MIB, i);

        uint64_t before = softib_stats().bytes;
        node_transfer(&nodes[0], 1, &put, TRANSFER_PUT, &local, &remote, MIB);
        RUN_UNTIL(put.completions, SECOND);
        assert_int_equal(put.error, 0);
        assert_true(has_pattern(remote.data, MIB, i));
        assert_int_equal(node_counter(&nodes[0], COUNTER_PUTS), 2);
        assert_int_equal(softib_stats().bytes - before, MIB + cases[i].bytes_read);
        memory_close(&nodes[0], &local);
        memory_close(&nodes[1], &remote);
        simulation_end();
    }
}

static void one_peer_on_two_rails_pins_under_4_mib(void **state UNUSED)
{
    simulation_connect((struct softib_config){.adapters = 2});
    for (size_t size = 8; size < 4 * LARGE_PAYLOAD; size *= 4) {
        flood(0, 1, 1000, size);
        flood(1, 0, 1000, size);
        simulation_deliver(SECOND);
    }
    assert_in_range(node_counter(&nodes[0], COUNTER_PINNED_PEAK), MIB, 4 * MIB);
    simulation_end();
}

static void memory_that_cannot_be_pinned_is_copied(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    softib_set_lock_limit(1, 2 * MIB);
    simulation_get(3 * MIB);
    assert_int_equal(node_counter(&nodes[0], COUNTER_GETS), 0);
    assert_true(node_counter(&nodes[0], COUNTER_COPIED) > 3 * MIB / LARGE_PAYLOAD);
    simulation_end();
}

static void atomics_are_right_on_every_kind_of_adapter(void **state UNUSED)
{
    static const struct {
        const char *profile;
        uint16_t origin_pkey;
        bool in_hardware;
    } cases[] = {{"modern", 0xffff, true},
                 {"modern", 0x7fff, true},
                 {"swapped-atomics", 0xffff, true},
                 {"no-atomics", 0xffff, false}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        simulation_create((struct softib_config){.profile = cases[i].profile});
        softib_set_pkey(port_at(0, 0, 1), 0, cases[i].origin_pkey);
        simulation_start();

        struct memory word = window_open(&nodes[1], sizeof(uint64_t));
        struct tracked_transfer atomic;
        for (uint64_t expected = 0, old = 99; expected < 3; expected++) {
            node_transfer(&nodes[0], 1, &atomic,
                          expected ? TRANSFER_FETCH_ADD : TRANSFER_COMPARE_SWAP,
                          &(struct memory){.data = (uint8_t *)&old}, &word, sizeof old);
            RUN_UNTIL(atomic.completions, SECOND);
            assert_int_equal(old, expected);
        }
        assert_int_equal(node_counter(&nodes[0], COUNTER_ATOMICS), cases[i].in_hardware ? 3 : 0);
        memory_close(&nodes[1], &word);
        simulation_end();
    }
}

static void an_access_past_the_region_is_reported_and_not_retried(void **state UNUSED)
{
    for (int by_message = 0; by_message < 2; by_message++) {
        simulation_connect((struct softib_config){0});

        struct memory local = memory_open(&nodes[0], 2 * KIB), remote = memory_open(&nodes[1], KIB);
        struct tracked_transfer put;
        simulation_misuses_expected = !by_message;
        if (by_message)
            remote.handle.rkeys[0] = 0;
        node_transfer(&nodes[0], 1, &put, TRANSFER_PUT, &local, &remote, KIB + 1);
        RUN_UNTIL(put.completions, SECOND);
        assert_int_equal(put.error, EHOSTUNREACH);
        assert_non_null(
            strstr(nodes[0].failure, "rank 0 on host0 (softib0:1) and rank 1 on host1"));
        assert_non_null(strstr(nodes[0].failure, "no retry can mend"));
        assert_int_equal(node_counter(&nodes[0], COUNTER_PUTS), !by_message);
        memory_close(&nodes[0], &local);
        memory_close(&nodes[1], &remote);
        simulation_end();
    }
}

/* Nothing of it may reach the client, whose receive callback checks every message. */
static void a_damaged_sender_is_dropped_and_counted(void **state UNUSED)
{
    simulation_connect((struct softib_config){0});
    srand48(1);
    for (int i = 0; i < 2000; i++) {
        struct conn *primary_conn = primary_conn_of(node_endpoint(&nodes[0], 1));
        uint8_t bytes[64];
        struct ibv_sge range = {(uintptr_t)bytes, 1 + lrand48() % sizeof bytes, 0};

        fill_pattern(bytes, sizeof bytes, i);
        if (i % 8 == 0 && range.length >= sizeof(struct trailer) && primary_conn)
            memcpy(bytes + range.length - sizeof(struct trailer), &primary_conn->peer_key,
                   sizeof(__le32));
        if (primary_conn && conn_free_slots(primary_conn) > 0)
            conn_post_send(primary_conn, range, IBV_SEND_INLINE);
        simulation_exchange();
    }
    assert_in_range(node_counter(&nodes[1], COUNTER_DROPPED), 1900, 2000);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_passes_under_every_profile),
        cmocka_unit_test(sequence_numbers_and_send_slots_wrap),
        cmocka_unit_test(ping_pong_needs_no_acknowledgement_of_its_own),
        cmocka_unit_test(one_lonely_message_is_acknowledged),
        cmocka_unit_test(rings_follow_the_adapter_and_the_switch),
        cmocka_unit_test(an_idle_ring_goes_to_a_busy_peer),
        cmocka_unit_test(sleepers_neither_starve_a_peer_nor_pin_without_bound),
        cmocka_unit_test(a_small_message_does_not_hold_up_a_large_one_in_a_shortage),
        cmocka_unit_test(a_low_lock_limit_means_fewer_rings),
        cmocka_unit_test(no_large_buffer_starts_a_page),
        cmocka_unit_test(a_put_through_another_adapter_is_read_back),
        cmocka_unit_test(one_peer_on_two_rails_pins_under_4_mib),
        cmocka_unit_test(memory_that_cannot_be_pinned_is_copied),
        cmocka_unit_test(atomics_are_right_on_every_kind_of_adapter),
        cmocka_unit_test(an_access_past_the_region_is_reported_and_not_retried),
        cmocka_unit_test(a_damaged_sender_is_dropped_and_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
