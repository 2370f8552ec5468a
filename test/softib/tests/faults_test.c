/* Each fault, and its healing. */
#include <endian.h>

#include "virtual_time.h"

static void post_write(void)
{
    fill_pattern(a.buffer, 8, 200);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
}

static bool write_arrived(void)
{
    return memcmp(a.buffer, b.buffer, 8) == 0;
}

static void expect_lost_write(void)
{
    post_write();
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    assert_false(write_arrived());
}

static void reconnect(void)
{
    struct peer *peers[] = {&a, &b};

    for (int i = 0; i < 2; i++) {
        require(peer_modify(peers[i], IBV_QPS_RESET, 0) == 0);
        peer_enter_init(peers[i]);
        peer_refresh_address(peers[i]);
        peers[i]->attr.sq_psn = peers[i]->attr.rq_psn += 1000;
    }
    peer_connect(&a, &b);
}

TEST(port_goes_down_with_an_event_and_keeps_its_lid)
{
    uint16_t lid;

    connect_plain_pair();
    lid = b.port.lid;
    require(softib_set_port_up(PORT_B, false) == 0);
    assert_int_equal(expect_event(&b, IBV_EVENT_PORT_ERR).element.port_num, 1);
    expect_no_event(&a);
    peer_refresh_address(&b);
    assert_int_equal(b.port.state, IBV_PORT_DOWN);
    post_write();
    softib_advance(3 * TIMEOUT);
    assert_false(write_arrived());

    require(softib_set_port_up(PORT_B, true) == 0);
    expect_event(&b, IBV_EVENT_PORT_ACTIVE);
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_true(write_arrived());
    peer_refresh_address(&b);
    assert_int_equal(b.port.lid, lid);
}

TEST(cable_is_cut_in_silence)
{
    connect_plain_pair();
    require(softib_set_cable(PORT_B, SOFTIB_CUT_BOTH) == 0);
    expect_lost_write();
    expect_no_event(&a);
    expect_no_event(&b);
    require(softib_set_cable(PORT_B, SOFTIB_MENDED) == 0);
    reconnect();
    expect_working(&a, &b);
}

TEST(lost_acknowledgements_deliver_the_whole_queue_once)
{
    connect_plain_pair();
    for (int i = 0; i < 4; i++)
        post_receive(&b, i, 0, 8);
    require(softib_set_cable(PORT_B, SOFTIB_CUT_OUT) == 0);
    for (int i = 0; i < 2; i++)
        post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
    for (int i = 0; i < 2; i++)
        assert_int_equal(expect_completion(&b, IBV_WC_SUCCESS).wr_id, i);
    expect_no_completion(&b);
}

TEST(retried_atomic_is_applied_once)
{
    connect_plain_pair();
    *(uint64_t *)b.buffer = 10;
    require(softib_set_cable(PORT_A, SOFTIB_CUT_IN) == 0);
    post(&a, work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    softib_advance(2 * TIMEOUT);
    assert_int_equal(*(uint64_t *)a.buffer, 0);
    require(softib_set_cable(PORT_A, SOFTIB_MENDED) == 0);
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_int_equal(*(uint64_t *)a.buffer, 10);
    assert_int_equal(*(uint64_t *)b.buffer, 11);
}

TEST(cut_route_affects_one_lid)
{
    connect_pair((struct softib_config){.lmc = 1}, (struct peer_options){0});
    require(softib_set_route_cut(PORT_B, 1, true) == 0);
    expect_working(&a, &b);
    require(softib_set_route_cut(PORT_B, 0, true) == 0);
    expect_lost_write();
    assert_int_equal(softib_set_route_cut(PORT_B, 2, true), EINVAL);
}

TEST(lost_adapter_comes_back_with_new_keys)
{
    struct ibv_port_attr port;
    struct ibv_device **list;
    uint32_t old_key;
    int count;

    connect_plain_pair();
    old_key = b.mr->rkey;
    post_receive(&b, 0, 0, 8);
    require(softib_set_adapter_lost(1, 0, true) == 0);
    expect_event(&b, IBV_EVENT_DEVICE_FATAL);
    expect_completion(&b, IBV_WC_WR_FLUSH_ERR);
    list = ibv_get_device_list(&count);
    assert_int_equal(count, 0);
    ibv_free_device_list(list);
    expect_lost_write();

    require(softib_set_adapter_lost(1, 0, false) == 0);
    assert_int_equal(ibv_query_port(b.context, 1, &port), EIO);
    assert_null(ibv_alloc_pd(b.context));
    peer_close(&b);
    peer_open(&b, (struct peer_options){0});
    assert_int_not_equal(b.mr->rkey, old_key);
    reconnect();
    expect_working(&a, &b);
}

TEST(changed_lid_breaks_old_paths)
{
    uint16_t first;

    connect_plain_pair();
    first = b.port.lid;
    require(softib_change_lid(PORT_B) == 0);
    expect_event(&b, IBV_EVENT_LID_CHANGE);
    expect_lost_write();
    reconnect();
    assert_int_not_equal(b.port.lid, first);
    expect_working(&a, &b);
    require(softib_restore_lid(PORT_B) == 0);
    peer_refresh_address(&b);
    assert_int_equal(b.port.lid, first);
}

TEST(changed_gid_breaks_old_paths)
{
    connect_pair((struct softib_config){.profile = "roce"}, (struct peer_options){0});
    require(softib_change_gids(PORT_B) == 0);
    expect_event(&b, IBV_EVENT_GID_CHANGE);
    expect_lost_write();
    reconnect();
    expect_working(&a, &b);
}

TEST(gid_returns_at_another_index)
{
    struct ibv_gid_entry before;

    connect_pair((struct softib_config){.profile = "roce"}, (struct peer_options){0});
    before = a.gid;
    require(softib_remove_gids(PORT_A) == 0);
    assert_null(ibv_create_ah(a.pd, &a.attr.ah_attr));
    assert_null(ibv_create_ah(b.pd, &b.attr.ah_attr));
    assert_int_equal(errno, ETIMEDOUT);
    require(softib_restore_gids(PORT_A) == 0);
    expect_lost_write();
    reconnect();
    assert_int_not_equal(a.gid.gid_index, before.gid_index);
    assert_memory_equal(a.gid.gid.raw, before.gid.raw, sizeof(before.gid.raw));
    expect_working(&a, &b);
}

TEST(two_limited_members_cannot_talk)
{
    connect_plain_pair();
    require(softib_set_pkey(PORT_A, 0, 0x7fff) == 0);
    expect_event(&a, IBV_EVENT_PKEY_CHANGE);
    assert_int_equal(ibv_get_pkey_index(a.context, 1, htobe16(0x7fff)), 0);
    assert_int_equal(ibv_get_pkey_index(a.context, 1, htobe16(0xffff)), -1);
    expect_working(&a, &b);
    require(softib_set_pkey(PORT_B, 0, 0x7fff) == 0);
    expect_lost_write();
}

TEST(smaller_mtu_loses_only_large_packets)
{
    connect_plain_pair();
    require(softib_set_mtu(PORT_B, IBV_MTU_512) == 0);
    expect_working(&a, &b);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 513));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
}

TEST(subnets_do_not_meet)
{
    connect_plain_pair();
    require(softib_set_subnet(PORT_B, 1) == 0);
    expect_lost_write();
}

TEST(qp_is_forced_into_error)
{
    connect_plain_pair();
    post_receive(&a, 0, 0, 8);
    assert_int_equal(softib_fail_object(0, 0, SOFTIB_UD_QP, 0), ENOENT);
    assert_int_equal(softib_fail_object(0, 0, SOFTIB_RC_QP, 5), 0);
    assert_ptr_equal(expect_event(&a, IBV_EVENT_QP_FATAL).element.qp, a.qp);
    expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(softib_fail_qp(1, 0, b.qp->qp_num), 0);
    assert_int_equal(peer_query(&b).qp_state, IBV_QPS_ERR);
}

TEST(broken_cq_or_srq_takes_its_qps)
{
    connect_pair((struct softib_config){0}, (struct peer_options){.shared_receives = true});
    require(softib_fail_object(0, 0, SOFTIB_CQ, 0) == 0);
    expect_event(&a, IBV_EVENT_CQ_ERR);
    expect_event(&a, IBV_EVENT_QP_FATAL);
    require(softib_fail_object(1, 0, SOFTIB_SRQ, 0) == 0);
    expect_event(&b, IBV_EVENT_SRQ_ERR);
    expect_event(&b, IBV_EVENT_QP_FATAL);
    assert_int_equal(try_post_receive(&b, 0, 0, 8), EIO);
}

TEST(request_is_delivered_though_it_fails)
{
    connect_plain_pair();
    require(softib_fail_after_delivery(PORT_A) == 0);
    post_write();
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    assert_true(write_arrived());
}

TEST(late_write_lands_with_its_old_data)
{
    char sent[8];

    connect_plain_pair();
    require(softib_fail_before_delivery(PORT_A) == 0);
    expect_lost_write();
    memcpy(sent, a.buffer, sizeof(sent));
    peer_close(&a);
    assert_int_equal(softib_release_late_packets(), 1);
    assert_memory_equal(b.buffer, sent, sizeof(sent));
    assert_int_equal(softib_release_late_packets(), 0);
}

TEST(flushed_requests_arrive_late_in_order)
{
    connect_plain_pair();
    softib_hold_late_packets(true);
    post_receive(&b, 0, 100, 8);
    require(softib_set_cable(PORT_A, SOFTIB_CUT_BOTH) == 0);
    post_write();
    post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 8));
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    require(peer_modify(&a, IBV_QPS_ERR, 0) == 0);
    expect_no_completion(&b);
    assert_int_equal(softib_release_late_packets(), 3);
    assert_true(write_arrived());
    expect_completion(&b, IBV_WC_SUCCESS);
}

TEST(fence_stops_a_late_write)
{
    connect_plain_pair();
    require(softib_fail_before_delivery(PORT_A) == 0);
    expect_lost_write();
    require(peer_modify(&b, IBV_QPS_ERR, 0) == 0);
    assert_int_equal(softib_release_late_packets(), 0);
    assert_false(write_arrived());
}

TEST(fresh_psn_stops_a_late_write)
{
    connect_plain_pair();
    require(softib_fail_before_delivery(PORT_A) == 0);
    expect_lost_write();
    reconnect();
    assert_int_equal(softib_release_late_packets(), 0);
    assert_false(write_arrived());
}

/* Sends lengths 1 to `count`, and returns how many datagrams arrived. */
static int exchange_datagrams(int count, bool *in_order)
{
    struct ibv_wc wc[64];
    int arrived;

    for (int i = 0; i < 2 * count; i++)
        post_receive(&b, i, 0, 100);
    for (int length = 1; length <= count; length++) {
        post(&a, work_for(&a, &b, IBV_WR_SEND, length));
        expect_completion(&a, IBV_WC_SUCCESS);
    }
    softib_advance(2 * MILLISECOND);
    arrived = ibv_poll_cq(b.cq, ARRAY_LENGTH(wc), wc);
    *in_order = true;
    for (int i = 1; i < arrived; i++)
        *in_order &= wc[i - 1].byte_len <= wc[i].byte_len;
    return arrived;
}

TEST(datagrams_are_lost_repeated_and_reordered)
{
    bool in_order;

    connect_pair((struct softib_config){0}, (struct peer_options){.datagram = true, .depth = 128});
    require(softib_disturb_datagrams(50, 0, 0) == 0);
    assert_in_range(exchange_datagrams(20, &in_order), 1, 19);
    assert_true(in_order);
    require(softib_disturb_datagrams(0, 100, 0) == 0);
    assert_int_equal(exchange_datagrams(20, &in_order), 40);
    require(softib_disturb_datagrams(0, 0, 100) == 0);
    assert_int_equal(exchange_datagrams(20, &in_order), 20);
    assert_false(in_order);
}

TEST(events_are_dropped_or_late)
{
    connect_plain_pair();
    require(softib_disturb_events(100, 0) == 0);
    require(softib_set_port_up(PORT_A, false) == 0);
    require(softib_disturb_events(0, 500) == 0);
    require(softib_set_port_up(PORT_A, true) == 0);
    softib_advance(499);
    expect_no_event(&a);
    softib_advance(1);
    assert_true(is_readable(a.context->async_fd));
    expect_event(&a, IBV_EVENT_PORT_ACTIVE);
    expect_no_event(&a);
}

TEST(any_event_can_be_raised)
{
    connect_plain_pair();
    softib_raise_event(a.context, &(struct ibv_async_event){.element.port_num = 7, 99});
    softib_raise_event(a.context,
                       &(struct ibv_async_event){.element.qp = a.qp, IBV_EVENT_SQ_DRAINED});
    assert_int_equal(expect_event(&a, 99).element.port_num, 7);
    assert_ptr_equal(expect_event(&a, IBV_EVENT_SQ_DRAINED).element.qp, a.qp);
    expect_working(&a, &b);
}

TEST(nth_call_fails_once_on_its_host)
{
    connect_plain_pair();
    assert_int_equal(softib_fail_call(0, "ibv_fly", 1, EIO), EINVAL);
    require(softib_fail_call(0, "ibv_post_send", 2, EIO) == 0);
    expect_working(&a, &b);
    expect_working(&b, &a);
    assert_int_equal(try_post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8)), EIO);
    expect_working(&a, &b);

    require(softib_fail_call(SOFTIB_ANY_HOST, "ibv_reg_mr", 1, EAGAIN) == 0);
    assert_null(ibv_reg_mr(b.pd, b.buffer, 8, 0));
    assert_int_equal(errno, EAGAIN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(port_goes_down_with_an_event_and_keeps_its_lid),
        FABRIC_TEST(cable_is_cut_in_silence),
        FABRIC_TEST(lost_acknowledgements_deliver_the_whole_queue_once),
        FABRIC_TEST(retried_atomic_is_applied_once),
        FABRIC_TEST(cut_route_affects_one_lid),
        FABRIC_TEST(lost_adapter_comes_back_with_new_keys),
        FABRIC_TEST(changed_lid_breaks_old_paths),
        FABRIC_TEST(changed_gid_breaks_old_paths),
        FABRIC_TEST(gid_returns_at_another_index),
        FABRIC_TEST(two_limited_members_cannot_talk),
        FABRIC_TEST(smaller_mtu_loses_only_large_packets),
        FABRIC_TEST(subnets_do_not_meet),
        FABRIC_TEST(qp_is_forced_into_error),
        FABRIC_TEST(broken_cq_or_srq_takes_its_qps),
        FABRIC_TEST(request_is_delivered_though_it_fails),
        FABRIC_TEST(late_write_lands_with_its_old_data),
        FABRIC_TEST(flushed_requests_arrive_late_in_order),
        FABRIC_TEST(fence_stops_a_late_write),
        FABRIC_TEST(fresh_psn_stops_a_late_write),
        FABRIC_TEST(datagrams_are_lost_repeated_and_reordered),
        FABRIC_TEST(events_are_dropped_or_late),
        FABRIC_TEST(any_event_can_be_raised),
        FABRIC_TEST(nth_call_fails_once_on_its_host),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
