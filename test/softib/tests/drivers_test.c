/* The habits of real drivers, as their profiles have them. */
#include "virtual_time.h"

static void connect_driver(const char *name, struct peer_options options)
{
    connect_pair((struct softib_config){.profile = name}, options);
}

static struct ibv_device_attr describe(const struct peer *peer)
{
    struct ibv_device_attr device;

    require(ibv_query_device(peer->context, &device) == 0);
    return device;
}

static bool grants_inline(const struct peer *peer, uint32_t bytes)
{
    struct ibv_qp_init_attr init = {.send_cq = peer->cq,
                                    .recv_cq = peer->cq,
                                    .cap.max_inline_data = bytes,
                                    .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(peer->pd, &init);

    return qp && ibv_destroy_qp(qp) == 0 && init.cap.max_inline_data == bytes;
}

static bool grants_srq(const struct peer *peer)
{
    struct ibv_srq *srq = ibv_create_srq(peer->pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}});

    return srq && ibv_destroy_srq(srq) == 0;
}

TEST(irdma_has_no_way_back_from_reset)
{
    enum { INIT_MASK = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS };
    struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC};

    connect_driver("irdma", (struct peer_options){0});
    expect_working(&a, &b);
    assert_int_equal(peer_modify(&a, IBV_QPS_RESET, 0), 0);
    assert_int_equal(peer_modify(&a, IBV_QPS_INIT, INIT_MASK), EINVAL);

    require(ibv_destroy_qp(a.qp) == 0);
    init.send_cq = init.recv_cq = a.cq;
    a.qp = ibv_create_qp(a.pd, &init);
    require(a.qp);
    assert_int_equal(peer_modify(&a, IBV_QPS_RESET, 0), 0);
    assert_int_equal(peer_modify(&a, IBV_QPS_INIT, INIT_MASK), EINVAL);
}

/* How long a send takes to fail, when its QPs were given this code for both timers. */
static uint64_t time_to_fail_on_irdma(uint8_t code, enum ibv_wc_status status)
{
    uint64_t time;

    open_pair((struct softib_config){.profile = "irdma"}, (struct peer_options){0});
    a.attr.timeout = b.attr.min_rnr_timer = code;
    a.attr.rnr_retry = 3;
    peer_connect(&a, &b);
    if (status == IBV_WC_RETRY_EXC_ERR)
        require(softib_set_cable(PORT_A, SOFTIB_CUT_BOTH) == 0);
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    expect_completion(&a, status);
    time = softib_now();
    end_fabric(NULL);
    return time;
}

TEST(irdma_ignores_both_timers)
{
    assert_int_equal(time_to_fail_on_irdma(8, IBV_WC_RETRY_EXC_ERR),
                     time_to_fail_on_irdma(18, IBV_WC_RETRY_EXC_ERR));
    assert_int_equal(time_to_fail_on_irdma(8, IBV_WC_RNR_RETRY_EXC_ERR),
                     time_to_fail_on_irdma(18, IBV_WC_RNR_RETRY_EXC_ERR));
}

TEST(irdma_has_an_odd_inline_limit_and_no_srq)
{
    connect_driver("irdma", (struct peer_options){0});
    assert_true(grants_inline(&a, 101));
    assert_false(grants_inline(&a, 102));
    assert_false(grants_srq(&a));
}

TEST(bnxt_re_refuses_one_region_too_many_with_eio)
{
    struct ibv_mr *regions[1000];
    int count = 0;

    connect_driver("bnxt_re", (struct peer_options){0});
    while ((regions[count] = ibv_reg_mr(a.pd, a.buffer, 8, 0)))
        require(++count < (int)ARRAY_LENGTH(regions));
    assert_int_equal(errno, EIO);
    assert_int_equal(count + 1, describe(&a).max_mr);
    require(count > 0 && ibv_dereg_mr(regions[0]) == 0);
    regions[0] = ibv_reg_mr(a.pd, a.buffer, 8, 0);
    require(regions[0]);
    while (count--)
        require(ibv_dereg_mr(regions[count]) == 0);
}

TEST(bnxt_re_loses_a_shared_receive_in_silence)
{
    connect_driver("bnxt_re", (struct peer_options){.shared_receives = true, .depth = 2});
    post_receive(&b, 1, 0, 8);
    post_receive(&b, 2, 0, 8);
    require(peer_modify(&b, IBV_QPS_ERR, 0) == 0);
    expect_no_completion(&b);
    post_receive(&b, 3, 0, 8);
    peer_resume(&b, FIRST_PSN);
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    assert_int_equal(expect_completion(&b, IBV_WC_SUCCESS).wr_id, 2);
}

TEST(mana_grants_inline_data_and_ignores_the_flag)
{
    struct work work;

    connect_driver("mana", (struct peer_options){0});
    assert_true(grants_inline(&a, 100000));
    work = work_for(&a, &b, IBV_WR_SEND, 8);
    work.wr.send_flags |= IBV_SEND_INLINE;
    post(&a, work);
    a.buffer[0] = 7;
    post_receive(&b, 0, 0, 8);
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_int_equal(b.buffer[0], 7);

    work.sge.lkey = 0;
    post(&a, work);
    expect_completion(&a, IBV_WC_LOC_PROT_ERR);
    expect_misuse("the lkey names no memory region");
}

TEST(bond_ties_each_qp_to_one_member)
{
    struct peer c, d;
    struct softib_stats stats;

    connect_driver("bond", (struct peer_options){0});
    assert_int_equal(describe(&a).phys_port_cnt, 1);
    expect_working(&a, &b);
    expect_working(&a, &b);
    stats = softib_stats();
    assert_true(stats.member_bytes[0] == 16 && stats.member_bytes[1] == 0);

    peer_open(&d, (struct peer_options){0});
    require(softib_set_host(0) == 0);
    peer_open(&c, (struct peer_options){0});
    peer_connect(&c, &d);
    expect_working(&c, &d);
    stats = softib_stats();
    assert_true(stats.member_bytes[0] == 16 && stats.member_bytes[1] == 8);
    peer_close(&c);
    peer_close(&d);
}

TEST(unlike_host_lists_its_weak_adapter_first)
{
    connect_driver("unlike", (struct peer_options){0});
    peer_close(&b);
    peer_open(&b, (struct peer_options){.device = "softib1"});
    require(peer_modify(&a, IBV_QPS_RESET, 0) == 0);
    peer_enter_init(&a);
    peer_connect(&a, &b);
    expect_working(&a, &b);

    assert_true(a.port.active_width < b.port.active_width);
    assert_true(describe(&a).max_srq == 0 && describe(&b).max_srq > 0);
    assert_true(!grants_srq(&a) && grants_srq(&b));
    assert_true(!grants_inline(&a, 49) && grants_inline(&b, 512));
    assert_false(ibv_query_qp_data_in_order(a.qp, IBV_WR_RDMA_WRITE, 0));
    assert_true(ibv_query_qp_data_in_order(b.qp, IBV_WR_RDMA_WRITE, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(irdma_has_no_way_back_from_reset),
        cmocka_unit_test(irdma_ignores_both_timers),
        FABRIC_TEST(irdma_has_an_odd_inline_limit_and_no_srq),
        FABRIC_TEST(bnxt_re_refuses_one_region_too_many_with_eio),
        FABRIC_TEST(bnxt_re_loses_a_shared_receive_in_silence),
        FABRIC_TEST(mana_grants_inline_data_and_ignores_the_flag),
        FABRIC_TEST(bond_ties_each_qp_to_one_member),
        FABRIC_TEST(unlike_host_lists_its_weak_adapter_first),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
