/* What an XRC request does, given the SRQ that it names. */
#include "xrc_ranks.h"

static void send_to(const struct peer *rank, uint32_t length)
{
    post(&a, work_for(&a, rank, IBV_WR_SEND, length));
}

TEST(send_lands_in_the_srq_that_it_names)
{
    struct ibv_wc wc;

    connect_ranks();
    fill_pattern(a.buffer, 3000, 1);
    post_receive(&b, 1, 0, 3000);
    post_receive(&c, 2, 0, 3000);
    send_to(&c, 3000);
    assert_int_equal(expect_completion(&a, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
    wc = expect_completion(&c, IBV_WC_SUCCESS);
    assert_true(wc.wr_id == 2 && wc.opcode == IBV_WC_RECV && wc.byte_len == 3000);
    assert_int_equal(wc.qp_num, b.qp->qp_num);
    assert_int_equal(wc.src_qp, c.srq_number);
    assert_memory_equal(c.buffer, a.buffer, 3000);
    expect_no_completion(&b);
    assert_int_equal(b.buffer[0], 0);
    send_to(&b, 8);
    assert_int_equal(expect_completion(&b, IBV_WC_SUCCESS).wr_id, 1);
}

TEST(one_sided_operations_reach_a_rank_with_no_handle)
{
    struct work work;

    connect_ranks();
    peer_drop_qp(&c);
    *(uint64_t *)a.buffer = 40;
    post_receive(&c, 0, 0, 0);
    work = work_for(&a, &c, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
    work.wr.imm_data = 7;
    post(&a, work);
    assert_int_equal(expect_completion(&c, IBV_WC_SUCCESS).imm_data, 7);
    post(&a, work_for(&a, &c, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    work = work_for(&a, &c, IBV_WR_ATOMIC_CMP_AND_SWP, 8);
    work.wr.wr.atomic.compare_add = 41;
    work.wr.wr.atomic.swap = 99;
    post(&a, work);
    post(&a, work_for(&a, &c, IBV_WR_RDMA_READ, 8));
    for (int i = 0; i < 4; i++)
        expect_completion(&a, IBV_WC_SUCCESS);
    assert_int_equal(*(uint64_t *)a.buffer, 99);
}

TEST(rkey_is_checked_against_the_pd_of_the_srq)
{
    struct work work;

    connect_ranks();
    work = work_for(&a, &b, IBV_WR_RDMA_WRITE, 8);
    work.wr.qp_type.xrc.remote_srqn = c.srq_number;
    post(&a, work);
    expect_completion(&a, IBV_WC_REM_ACCESS_ERR);
    expect_misuse("another protection domain");
    expect_shared_event(IBV_EVENT_QP_ACCESS_ERR);
}

TEST(rights_are_those_of_the_receive_qp)
{
    connect_ranks();
    c.attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    require(peer_modify(&c, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 8));
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_misuse("qp_access_flags");
    expect_shared_event(IBV_EVENT_QP_REQ_ERR);
}

TEST(even_an_empty_write_needs_an_srq)
{
    struct work work;

    connect_ranks();
    work = work_for(&a, &b, IBV_WR_RDMA_WRITE, 0);
    work.wr.qp_type.xrc.remote_srqn = 0;
    expect_srq_refused(work);
    expect_misuse("remote_srqn 0 was never an SRQ");
}

TEST(srq_of_another_domain_is_refused)
{
    struct peer stranger;

    connect_ranks();
    peer_open(&stranger, (struct peer_options){0});
    peer_join_domain(&stranger, -1);
    post_receive(&stranger, 0, 0, 8);
    expect_srq_refused(work_for(&a, &stranger, IBV_WR_SEND, 8));
    expect_misuse("another XRC domain");
    expect_no_completion(&stranger);
    peer_close(&stranger);
}

TEST(basic_srq_is_refused)
{
    struct peer stranger;

    connect_ranks();
    peer_open(&stranger, (struct peer_options){.shared_receives = true});
    stranger.srq_number = c.srq_number + 1;
    expect_srq_refused(work_for(&a, &stranger, IBV_WR_SEND, 8));
    expect_misuse("is not an XRC SRQ");
    peer_close(&stranger);
}

TEST(destroyed_srq_fails_the_connection_and_is_nobodys_mistake)
{
    connect_ranks();
    require(ibv_destroy_srq(c.srq) == 0);
    c.srq = NULL;
    expect_working(&a, &b);
    expect_srq_refused(work_for(&a, &c, IBV_WR_RDMA_READ, 8));
}

TEST(empty_srq_blocks_every_later_request)
{
    connect_ranks();
    post_receive(&b, 0, 0, 8);
    send_to(&c, 8);
    send_to(&b, 8);
    post_receive(&b, 0, 0, 8);
    softib_advance(SECOND);
    expect_no_completion(&a);
    expect_no_completion(&b);
    assert_true(softib_stats().rnrs > 0);
    post_receive(&c, 0, 0, 8);
    softib_advance(MILLISECOND);
    assert_int_equal(softib_stats().completions, 4);
    expect_completion(&c, IBV_WC_SUCCESS);
    expect_completion(&b, IBV_WC_SUCCESS);
}

TEST(rnr_retries_run_out_and_leave_the_receive_qp_alone)
{
    open_ranks((struct softib_config){0});
    a.attr.rnr_retry = 2;
    peer_connect(&a, &b);
    send_to(&c, 8);
    send_to(&b, 8);
    expect_completion(&a, IBV_WC_RNR_RETRY_EXC_ERR);
    expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
    assert_int_equal(peer_query(&b).qp_state, IBV_QPS_RTS);
}

TEST(starved_sender_learns_that_the_srq_has_gone)
{
    connect_ranks();
    send_to(&c, 8);
    peer_close(&c);
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
}

TEST(short_receive_fails_on_its_own_cq)
{
    connect_ranks();
    post_receive(&b, 0, 0, 8);
    post_receive(&c, 5, 0, 8);
    post_receive(&c, 6, 0, 8);
    send_to(&c, 9);
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_misuse("met a receive of 8");
    assert_int_equal(expect_completion(&c, IBV_WC_LOC_LEN_ERR).wr_id, 5);
    assert_int_equal(peer_query(&b).qp_state, IBV_QPS_ERR);
    expect_no_completion(&b);
    expect_no_completion(&c);
}

TEST(limit_event_goes_once_to_the_owner_of_the_srq)
{
    connect_ranks();
    for (int i = 0; i < 3; i++)
        post_receive(&c, 0, 0, 8);
    require(ibv_modify_srq(c.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT) == 0);
    send_to(&c, 8);
    expect_no_event(&c);
    send_to(&c, 8);
    send_to(&c, 8);
    assert_ptr_equal(expect_event(&c, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, c.srq);
    expect_no_event(&c);
    expect_no_event(&b);
}

TEST(completion_outlives_the_receive_qp_and_holds_its_slot)
{
    connect_ranks();
    for (int i = 0; i < 8; i++)
        post_receive(&c, i, 0, 8);
    send_to(&c, 8);
    require(peer_modify(&c, IBV_QPS_RESET, 0) == 0);
    peer_drop_qp(&b);
    peer_drop_qp(&c);
    assert_int_equal(try_post_receive(&c, 8, 0, 8), ENOMEM);
    expect_misuse("receive slots");
    assert_int_equal(expect_completion(&c, IBV_WC_SUCCESS).wr_id, 0);
    post_receive(&c, 8, 0, 8);
}

TEST(completion_of_a_destroyed_srq_fails_the_poll)
{
    struct ibv_wc wc;

    connect_ranks();
    post_receive(&c, 0, 0, 8);
    send_to(&c, 8);
    require(ibv_destroy_srq(c.srq) == 0);
    c.srq = NULL;
    assert_true(ibv_poll_cq(c.cq, 1, &wc) < 0);
    expect_misuse("drain the CQ first");
    expect_no_completion(&c);
}

TEST(receive_qp_works_in_rtr)
{
    open_ranks((struct softib_config){0});
    peer_aim(&a, &b);
    peer_aim(&b, &a);
    peer_start(&a);
    require(peer_modify(&b, IBV_QPS_RTR, RTR_MASK) == 0);
    expect_working(&a, &c);
    expect_shared_event(IBV_EVENT_COMM_EST);
}

TEST(send_qp_answers_no_request)
{
    open_ranks((struct softib_config){0});
    peer_create_xrc_qp(&b, IBV_QPT_XRC_SEND);
    peer_connect(&a, &b);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    expect_misuse("XRC connects a send QP with a receive QP");
}

TEST(rc_qp_cannot_reach_a_receive_qp)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    peer_join_domain(&b, -1);
    peer_create_xrc_qp(&b, IBV_QPT_XRC_RECV);
    peer_connect(&a, &b);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    expect_misuse("XRC connects a send QP with a receive QP");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RANKS_TEST(send_lands_in_the_srq_that_it_names),
        RANKS_TEST(one_sided_operations_reach_a_rank_with_no_handle),
        RANKS_TEST(rkey_is_checked_against_the_pd_of_the_srq),
        RANKS_TEST(rights_are_those_of_the_receive_qp),
        RANKS_TEST(even_an_empty_write_needs_an_srq),
        RANKS_TEST(srq_of_another_domain_is_refused),
        RANKS_TEST(basic_srq_is_refused),
        RANKS_TEST(destroyed_srq_fails_the_connection_and_is_nobodys_mistake),
        RANKS_TEST(empty_srq_blocks_every_later_request),
        RANKS_TEST(rnr_retries_run_out_and_leave_the_receive_qp_alone),
        RANKS_TEST(starved_sender_learns_that_the_srq_has_gone),
        RANKS_TEST(short_receive_fails_on_its_own_cq),
        RANKS_TEST(limit_event_goes_once_to_the_owner_of_the_srq),
        RANKS_TEST(completion_outlives_the_receive_qp_and_holds_its_slot),
        RANKS_TEST(completion_of_a_destroyed_srq_fails_the_poll),
        RANKS_TEST(receive_qp_works_in_rtr),
        RANKS_TEST(send_qp_answers_no_request),
        RANKS_TEST(rc_qp_cannot_reach_a_receive_qp),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
