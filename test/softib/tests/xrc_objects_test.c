/* XRC's domains, SRQs and shared QPs: who sees them, how long they live, and their rules. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "xrc_ranks.h"

static void expect_failure(const void *result, int error)
{
    assert_int_equal(result ? 0 : errno, error);
}

static void expect_mistake(const void *result, const char *text)
{
    expect_failure(result, EINVAL);
    expect_misuse(text);
}

TEST(only_two_profiles_have_xrc)
{
    const char *name;

    for (unsigned i = 0; (name = softib_profile_name(i)); i++) {
        bool has_xrc = strcmp(name, "modern") == 0 || strcmp(name, "dual-port") == 0;
        struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_XRC_SEND};
        struct ibv_device_attr device;

        open_pair((struct softib_config){.profile = name}, (struct peer_options){0});
        require(ibv_query_device(a.context, &device) == 0);
        assert_int_equal(!!(device.device_cap_flags & IBV_DEVICE_XRC), has_xrc);
        a.xrcd = try_open_domain(&a, -1, O_CREAT);
        expect_failure(a.xrcd, has_xrc ? 0 : EOPNOTSUPP);
        peer_drop_qp(&a);
        init.send_cq = a.cq;
        a.qp = ibv_create_qp(a.pd, &init);
        expect_failure(a.qp, has_xrc ? 0 : EOPNOTSUPP);
        end_fabric(NULL);
    }
}

TEST(domain_lives_until_its_last_user_closes)
{
    open_ranks((struct softib_config){0});
    peer_close(&b);
    peer_open(&b, (struct peer_options){0});
    expect_failure(try_open_domain(&b, domain_file, O_CREAT | O_EXCL), EINVAL);
    b.xrcd = try_open_domain(&b, domain_file, 0);
    require(b.xrcd && ibv_close_xrcd(b.xrcd) == 0);
    peer_close(&c);
    expect_failure(try_open_domain(&b, domain_file, 0), EAGAIN);
    b.xrcd = try_open_domain(&b, domain_file, O_CREAT | O_EXCL);
    assert_non_null(b.xrcd);
}

TEST(domain_belongs_to_one_inode_on_one_adapter)
{
    int other_file = memfd_create("domain", MFD_CLOEXEC), same_file;
    char path[32];

    open_ranks((struct softib_config){.adapters = 2});
    expect_failure(try_open_domain(&a, domain_file, 0), EAGAIN);
    expect_failure(try_open_domain(&b, other_file, 0), EAGAIN);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", domain_file);
    same_file = open(path, O_RDONLY);
    expect_failure(try_open_domain(&b, same_file, O_CREAT | O_EXCL), EINVAL);
    peer_close(&c);
    peer_open(&c, (struct peer_options){.device = "softib1"});
    expect_failure(try_open_domain(&c, domain_file, 0), EAGAIN);
    close(same_file);
    close(other_file);
}

/* ext4 and others give a deleted file's inode number to the next file. */
TEST(new_file_never_inherits_the_domain_of_a_deleted_one)
{
    FILE *file = tmpfile();

    open_pair((struct softib_config){0}, (struct peer_options){0});
    require(file);
    peer_join_domain(&b, fileno(file));
    fclose(file);
    file = tmpfile();
    require(file);
    expect_failure(try_open_domain(&b, fileno(file), 0), EAGAIN);
    fclose(file);
}

TEST(private_domains_are_all_different)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    peer_open(&c, (struct peer_options){0});
    peer_join_domain(&b, -1);
    peer_join_domain(&c, -1);
    peer_create_xrc_qp(&b, IBV_QPT_XRC_RECV);
    expect_mistake(try_open_receiver(&c, b.qp->qp_num), "another XRC domain");
}

TEST(opening_a_domain_has_rules)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    expect_mistake(try_open_domain(&a, -1, 0), "needs O_CREAT");
    expect_mistake(ibv_open_xrcd(a.context, &(struct ibv_xrcd_init_attr){.fd = -1}), "comp_mask");
    expect_failure(try_open_domain(&a, -2, O_CREAT), EBADF);
    expect_misuse("neither an open file nor -1");
}

TEST(domain_and_cq_are_busy_while_their_own_users_remain)
{
    open_ranks((struct softib_config){0});
    assert_int_equal(ibv_close_xrcd(c.xrcd), EBUSY);
    expect_misuse("in use by 2");
    assert_int_equal(ibv_destroy_cq(c.cq), EBUSY);
    expect_misuse("in use by 1");
    peer_drop_qp(&c);
    assert_int_equal(ibv_close_xrcd(c.xrcd), EBUSY);
    expect_misuse("in use by 1");
}

TEST(receive_qp_lives_until_its_last_handle_goes)
{
    struct softib_stats stats;
    uint32_t number;

    connect_ranks();
    number = b.qp->qp_num;
    stats = softib_stats();
    assert_true(stats.qps == 2 && stats.xrc_handles == 2 && stats.xrcds == 2 && stats.srqs == 2);
    peer_drop_qp(&b);
    expect_working(&a, &b);
    peer_open_receiver(&b, number);
    assert_ptr_equal(b.qp->qp_context, &b);
    peer_drop_qp(&c);
    expect_working(&a, &c);
    peer_drop_qp(&b);
    stats = softib_stats();
    assert_true(stats.qps == 1 && stats.xrc_handles == 0);
    expect_failure(try_open_receiver(&c, number), EINVAL);
    post(&a, work_for(&a, &c, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
}

TEST(any_holder_modifies_and_queries)
{
    open_ranks((struct softib_config){0});
    peer_connect(&a, &c);
    assert_int_equal(peer_query(&b).dest_qp_num, a.qp->qp_num);
    expect_working(&a, &b);
    require(peer_modify(&b, IBV_QPS_ERR, 0) == 0);
    assert_int_equal(peer_query(&c).qp_state, IBV_QPS_ERR);
    expect_no_event(&c);
}

TEST(only_the_holder_of_an_unacknowledged_event_cannot_let_go)
{
    struct ibv_async_event event;

    connect_ranks();
    require(softib_fail_qp(1, 0, b.qp->qp_num) == 0);
    require(ibv_get_async_event(c.context, &event) == 0);
    peer_drop_qp(&b);
    expect_no_event(&b);
    assert_int_equal(ibv_destroy_qp(c.qp), EDEADLK);
    expect_misuse("not acknowledged");
    ibv_ack_async_event(&event);
}

TEST(order_is_promised_to_a_handle_that_has_seen_rts)
{
    open_ranks((struct softib_config){0});
    assert_false(ibv_query_qp_data_in_order(b.qp, IBV_WR_RDMA_WRITE, 0));
    peer_connect(&a, &b);
    assert_true(ibv_query_qp_data_in_order(b.qp, IBV_WR_RDMA_WRITE, 0));
    assert_int_equal(c.qp->state, IBV_QPS_UNKNOWN);
    assert_false(ibv_query_qp_data_in_order(c.qp, IBV_WR_RDMA_WRITE, 0));
    peer_query(&c);
    assert_true(ibv_query_qp_data_in_order(c.qp, IBV_WR_RDMA_WRITE, 0));
}

static void expect_needed(struct peer *peer, enum ibv_qp_state state, int mask)
{
    for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
        if (mask & bit) {
            assert_int_equal(peer_modify(peer, state, mask & ~bit), EINVAL);
            expect_misuse("needs IBV_QP_");
        }
    }
    assert_int_equal(peer_modify(peer, state, mask), 0);
}

enum { BOTH_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN };

TEST(send_qp_needs_the_requester_half)
{
    open_ranks((struct softib_config){0});
    peer_aim(&a, &b);
    expect_needed(&a, IBV_QPS_RTR, BOTH_RTR);
    expect_needed(&a, IBV_QPS_RTS, RTS_MASK);
    assert_int_equal(peer_modify(&a, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER), 0);
    assert_int_equal(peer_query(&a).min_rnr_timer, 0);
}

TEST(receive_qp_needs_the_responder_half)
{
    open_ranks((struct softib_config){0});
    peer_aim(&b, &a);
    expect_needed(&b, IBV_QPS_RTR, RTR_MASK);
    expect_needed(&b, IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_SQ_PSN);
    assert_int_equal(peer_modify(&b, IBV_QPS_RTS, IBV_QP_RETRY_CNT), 0);
    assert_int_equal(peer_query(&b).retry_cnt, 0);
    assert_int_equal(peer_modify(&b, IBV_QPS_RTS, IBV_QP_DEST_QPN), EINVAL);
    expect_misuse("does not take IBV_QP_DEST_QPN");
}

TEST(xrc_qps_have_only_their_own_queues)
{
    struct ibv_recv_wr receive = {0}, *bad;

    connect_ranks();
    assert_int_equal(try_post(&b, work_for(&b, &a, IBV_WR_SEND, 8)), EINVAL);
    expect_misuse("has no send queue");
    assert_int_equal(ibv_post_recv(b.qp, &receive, &bad), EINVAL);
    expect_misuse("receives go to an XRC SRQ");
    assert_int_equal(ibv_post_recv(a.qp, &receive, &bad), EINVAL);
    expect_misuse("receives go to an XRC SRQ");
    assert_int_equal(peer_query(&a).cap.max_recv_wr, 0);
}

TEST(creating_an_srq_has_rules)
{
    struct ibv_srq_init_attr_ex init;
    uint32_t number;

    open_ranks((struct softib_config){0});
    init = xrc_srq_attributes(&b);
    init.comp_mask &= ~IBV_SRQ_INIT_ATTR_CQ;
    expect_mistake(ibv_create_srq_ex(b.context, &init), "a domain and a CQ");
    init = xrc_srq_attributes(&b);
    init.xrcd = c.xrcd;
    expect_mistake(ibv_create_srq_ex(b.context, &init), "must belong to this context");
    init.srq_type = IBV_SRQT_TM;
    expect_failure(ibv_create_srq_ex(b.context, &init), EOPNOTSUPP);
    a.srq = ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}});
    require(a.srq);
    assert_int_equal(ibv_get_srq_num(a.srq, &number), EOPNOTSUPP);
}

TEST(creating_and_opening_a_qp_have_rules)
{
    struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_XRC_RECV};
    struct ibv_qp_open_attr attr = {.qp_type = IBV_QPT_XRC_SEND};

    open_ranks((struct softib_config){0});
    init.pd = b.pd;
    init.comp_mask = IBV_QP_INIT_ATTR_PD;
    expect_mistake(ibv_create_qp_ex(b.context, &init), "needs IBV_QP_INIT_ATTR_XRCD");
    init.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    init.xrcd = attr.xrcd = c.xrcd;
    expect_mistake(ibv_create_qp_ex(b.context, &init), "a domain of this context");
    init.qp_type = IBV_QPT_XRC_SEND;
    expect_mistake(ibv_create_qp_ex(b.context, &init), "needs IBV_QP_INIT_ATTR_PD");
    init.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    expect_failure(ibv_create_qp_ex(b.context, &init), EOPNOTSUPP);
    init.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD;
    init.qp_type = IBV_QPT_RC;
    init.send_cq = init.recv_cq = b.cq;
    init.srq = b.srq;
    expect_mistake(ibv_create_qp_ex(b.context, &init), "no QP is attached to an XRC SRQ");

    expect_mistake(ibv_open_qp(c.context, &attr), "comp_mask");
    attr.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    expect_mistake(ibv_open_qp(b.context, &attr), "opened in this context");
    expect_mistake(ibv_open_qp(c.context, &attr), "only a QP of type IBV_QPT_XRC_RECV");
}

TEST(xrc_verbs_fail_on_demand)
{
    struct ibv_qp_init_attr_ex qp = {.qp_type = IBV_QPT_XRC_RECV};
    struct ibv_srq_init_attr_ex srq;

    open_ranks((struct softib_config){0});
    srq = xrc_srq_attributes(&b);
    qp.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    qp.xrcd = b.xrcd;
    require(softib_fail_call(1, "ibv_open_xrcd", 1, ENOMEM) == 0);
    expect_failure(try_open_domain(&b, domain_file, 0), ENOMEM);
    require(softib_fail_call(1, "ibv_open_qp", 1, ENOMEM) == 0);
    expect_failure(try_open_receiver(&b, b.qp->qp_num), ENOMEM);
    require(softib_fail_call(1, "ibv_create_qp", 1, ENOMEM) == 0);
    expect_failure(ibv_create_qp_ex(b.context, &qp), ENOMEM);
    require(softib_fail_call(1, "ibv_create_srq", 1, ENOMEM) == 0);
    expect_failure(ibv_create_srq_ex(b.context, &srq), ENOMEM);
    require(softib_fail_call(1, "ibv_close_xrcd", 1, EIO) == 0);
    assert_int_equal(ibv_close_xrcd(b.xrcd), EIO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_two_profiles_have_xrc),
        RANKS_TEST(domain_lives_until_its_last_user_closes),
        RANKS_TEST(domain_belongs_to_one_inode_on_one_adapter),
        RANKS_TEST(new_file_never_inherits_the_domain_of_a_deleted_one),
        RANKS_TEST(private_domains_are_all_different),
        RANKS_TEST(opening_a_domain_has_rules),
        RANKS_TEST(domain_and_cq_are_busy_while_their_own_users_remain),
        RANKS_TEST(receive_qp_lives_until_its_last_handle_goes),
        RANKS_TEST(any_holder_modifies_and_queries),
        RANKS_TEST(only_the_holder_of_an_unacknowledged_event_cannot_let_go),
        RANKS_TEST(order_is_promised_to_a_handle_that_has_seen_rts),
        RANKS_TEST(send_qp_needs_the_requester_half),
        RANKS_TEST(receive_qp_needs_the_responder_half),
        RANKS_TEST(xrc_qps_have_only_their_own_queues),
        RANKS_TEST(creating_an_srq_has_rules),
        RANKS_TEST(creating_and_opening_a_qp_have_rules),
        RANKS_TEST(xrc_verbs_fail_on_demand),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
