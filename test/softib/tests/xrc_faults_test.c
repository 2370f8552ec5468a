/* XRC under faults, and its path migration. */
#include "xrc_ranks.h"

static void set_alternate(struct peer *peer, const struct peer *remote, int port)
{
    struct ibv_port_attr attr;

    require(ibv_query_port(remote->context, port, &attr) == 0);
    peer->attr.alt_ah_attr = (struct ibv_ah_attr){.dlid = attr.lid, .port_num = port};
    peer->attr.alt_port_num = port;
    peer->attr.alt_timeout = peer->attr.timeout;
    peer->attr.path_mig_state = IBV_MIG_REARM;
}

static void rearm(struct peer *peer, const struct peer *remote, int port)
{
    set_alternate(peer, remote, port);
    require(peer_modify(peer, IBV_QPS_RTS, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE) == 0);
}

static void connect_dual_port_ranks(void)
{
    open_ranks((struct softib_config){.profile = "dual-port"});
    peer_connect(&a, &b);
}

static void arm(struct peer *holder, int port)
{
    rearm(&a, holder, port);
    rearm(holder, &a, port);
    expect_working(&a, &b);
    assert_int_equal(peer_query(&a).path_mig_state, IBV_MIG_ARMED);
    assert_int_equal(peer_query(&b).path_mig_state, IBV_MIG_ARMED);
}

TEST(both_types_migrate_and_any_holder_rearms)
{
    connect_dual_port_ranks();
    for (int port = 1; port <= 2; port++) {
        struct softib_port old = {1, 0, port};

        arm(port == 1 ? &b : &c, 3 - port);
        require(softib_set_cable(old, SOFTIB_CUT_BOTH) == 0);
        post(&a, work_for(&a, &c, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
        expect_completion(&a, IBV_WC_SUCCESS);
        assert_int_equal(*(uint64_t *)c.buffer, port);
        expect_event(&a, IBV_EVENT_PATH_MIG);
        expect_shared_event(IBV_EVENT_PATH_MIG);
        assert_int_equal(peer_query(&c).port_num, 3 - port);
        require(softib_set_cable(old, SOFTIB_MENDED) == 0);
    }
    assert_int_equal(softib_stats().migrations, 4);
}

TEST(receive_qp_arms_only_in_rts)
{
    open_ranks((struct softib_config){.profile = "dual-port"});
    peer_aim(&a, &b);
    peer_aim(&b, &a);
    peer_start(&a);
    rearm(&a, &b, 2);
    set_alternate(&b, &a, 2);
    assert_int_equal(
        peer_modify(&b, IBV_QPS_RTR, RTR_MASK | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE), EINVAL);
    expect_misuse("does not take IBV_QP_PATH_MIG_STATE");
    require(peer_modify(&b, IBV_QPS_RTR, RTR_MASK | IBV_QP_ALT_PATH) == 0);
    expect_working(&a, &b);
    assert_int_equal(peer_query(&a).path_mig_state, IBV_MIG_REARM);
    require(peer_modify(&b, IBV_QPS_RTS, RTS_MASK | IBV_QP_PATH_MIG_STATE) == 0);
    expect_working(&a, &b);
    assert_int_equal(peer_query(&a).path_mig_state, IBV_MIG_ARMED);
    assert_int_equal(peer_query(&b).path_mig_state, IBV_MIG_ARMED);
}

/* It sends nothing of its own, so its sender finds the new path only when the retries run out. */
TEST(sender_is_slow_to_follow_a_receive_qp)
{
    connect_dual_port_ranks();
    arm(&b, 2);
    b.attr.path_mig_state = IBV_MIG_MIGRATED;
    require(peer_modify(&b, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE) == 0);
    expect_shared_event(IBV_EVENT_PATH_MIG);
    post(&a, work_for(&a, &c, IBV_WR_RDMA_WRITE, 8));
    softib_advance(6 * TIMEOUT);
    expect_no_completion(&a);
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_event(&a, IBV_EVENT_PATH_MIG);
}

TEST(lost_acknowledgements_deliver_once_to_each_srq)
{
    connect_ranks();
    require(softib_set_cable(PORT_B, SOFTIB_CUT_OUT) == 0);
    for (int i = 0; i < 2; i++) {
        post_receive(&b, 0, 0, 8);
        post_receive(&c, 0, 0, 8);
    }
    fill_pattern(c.buffer, 64, 3);
    post(&a, work_for(&a, &b, IBV_WR_SEND, 0));
    post(&a, work_for(&a, &c, IBV_WR_SEND, 0));
    post(&a, work_for(&a, &c, IBV_WR_RDMA_READ, 64));
    softib_advance(2 * TIMEOUT);
    require(softib_set_cable(PORT_B, SOFTIB_MENDED) == 0);
    for (int i = 0; i < 3; i++)
        expect_completion(&a, IBV_WC_SUCCESS);
    assert_memory_equal(a.buffer, c.buffer, 64);
    expect_completion(&b, IBV_WC_SUCCESS);
    expect_completion(&c, IBV_WC_SUCCESS);
    expect_no_completion(&b);
    expect_no_completion(&c);
}

TEST(request_is_delivered_though_it_fails)
{
    connect_ranks();
    post_receive(&c, 0, 0, 8);
    require(softib_fail_after_delivery(PORT_A) == 0);
    post(&a, work_for(&a, &c, IBV_WR_SEND, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    expect_completion(&c, IBV_WC_SUCCESS);
}

static void make_late_send(void)
{
    post_receive(&c, 0, 0, 8);
    require(softib_fail_before_delivery(PORT_A) == 0);
    post(&a, work_for(&a, &c, IBV_WR_SEND, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
}

TEST(late_packet_lands_while_any_holder_keeps_the_qp)
{
    connect_ranks();
    make_late_send();
    peer_drop_qp(&c);
    assert_int_equal(softib_release_late_packets(), 1);
    expect_completion(&c, IBV_WC_SUCCESS);
}

TEST(error_state_fences_a_late_packet)
{
    connect_ranks();
    make_late_send();
    require(peer_modify(&c, IBV_QPS_ERR, 0) == 0);
    assert_int_equal(softib_release_late_packets(), 0);
    expect_no_completion(&c);
}

TEST(each_type_can_be_broken_and_reconnected)
{
    connect_ranks();
    post_receive(&c, 0, 0, 8);
    assert_int_equal(softib_fail_object(1, 0, SOFTIB_RC_QP, 0), ENOENT);
    assert_int_equal(softib_fail_object(1, 0, SOFTIB_XRC_SEND_QP, 0), ENOENT);
    assert_int_equal(softib_fail_object(1, 0, SOFTIB_XRC_RECV_QP, 0), 0);
    expect_shared_event(IBV_EVENT_QP_FATAL);
    assert_int_equal(softib_fail_object(0, 0, SOFTIB_XRC_SEND_QP, 0), 0);
    assert_ptr_equal(expect_event(&a, IBV_EVENT_QP_FATAL).element.qp, a.qp);

    require(peer_modify(&a, IBV_QPS_RESET, 0) == 0 && peer_modify(&c, IBV_QPS_RESET, 0) == 0);
    peer_enter_init(&a);
    peer_enter_init(&c);
    peer_connect(&a, &c);
    post(&a, work_for(&a, &c, IBV_WR_SEND, 8));
    expect_completion(&c, IBV_WC_SUCCESS);
}

static void expect_failure_when_named(enum softib_victim kind, enum ibv_event_type event)
{
    connect_ranks();
    require(softib_fail_object(1, 0, kind, 1) == 0);
    expect_event(&c, event);
    expect_working(&a, &b);
    expect_srq_refused(work_for(&a, &c, IBV_WR_SEND, 8));
}

TEST(broken_srq_fails_the_receive_qp_when_it_is_named)
{
    expect_failure_when_named(SOFTIB_SRQ, IBV_EVENT_SRQ_ERR);
}

TEST(broken_cq_fails_the_receive_qp_when_its_srq_is_named)
{
    expect_failure_when_named(SOFTIB_CQ, IBV_EVENT_CQ_ERR);
}

TEST(delayed_event_reaches_the_holders_that_remain)
{
    connect_ranks();
    require(softib_disturb_events(0, MILLISECOND) == 0);
    require(softib_fail_qp(1, 0, b.qp->qp_num) == 0);
    expect_no_event(&c);
    peer_drop_qp(&b);
    assert_ptr_equal(expect_event(&c, IBV_EVENT_QP_FATAL).element.qp, c.qp);
    expect_no_event(&b);
}

TEST(restored_adapter_has_none_of_the_old_domains)
{
    connect_ranks();
    require(softib_set_adapter_lost(1, 0, true) == 0);
    expect_event(&c, IBV_EVENT_DEVICE_FATAL);
    require(softib_set_adapter_lost(1, 0, false) == 0);
    assert_int_equal(peer_modify(&c, IBV_QPS_RESET, 0), EIO);
    peer_close(&b);
    peer_open(&b, (struct peer_options){0});
    assert_null(try_open_domain(&b, domain_file, 0));
    peer_join_domain(&b, domain_file);
    assert_null(try_open_receiver(&b, c.qp->qp_num));

    peer_create_xrc_qp(&a, IBV_QPT_XRC_SEND);
    peer_create_xrc_qp(&b, IBV_QPT_XRC_RECV);
    peer_connect(&a, &b);
    expect_working(&a, &b);
    post(&a, work_for(&a, &c, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
}

TEST(chaos_starts_with_xrc_and_breaks_both_types)
{
    open_ranks((struct softib_config){.seed = 1});
    require(softib_start_chaos(10, "qp") == 0);
    peer_connect(&a, &b);
    softib_advance(SECOND);
    assert_int_equal(softib_stats().faults, 2);
    expect_event(&a, IBV_EVENT_QP_FATAL);
    expect_shared_event(IBV_EVENT_QP_FATAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RANKS_TEST(both_types_migrate_and_any_holder_rearms),
        RANKS_TEST(receive_qp_arms_only_in_rts),
        RANKS_TEST(sender_is_slow_to_follow_a_receive_qp),
        RANKS_TEST(lost_acknowledgements_deliver_once_to_each_srq),
        RANKS_TEST(request_is_delivered_though_it_fails),
        RANKS_TEST(late_packet_lands_while_any_holder_keeps_the_qp),
        RANKS_TEST(error_state_fences_a_late_packet),
        RANKS_TEST(each_type_can_be_broken_and_reconnected),
        RANKS_TEST(broken_srq_fails_the_receive_qp_when_it_is_named),
        RANKS_TEST(broken_cq_fails_the_receive_qp_when_its_srq_is_named),
        RANKS_TEST(delayed_event_reaches_the_holders_that_remain),
        RANKS_TEST(restored_adapter_has_none_of_the_old_domains),
        RANKS_TEST(chaos_starts_with_xrc_and_breaks_both_types),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
