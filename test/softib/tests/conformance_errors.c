/* Requests that fail, and what that does to the two QPs. */
#include "conformance.h"

#include <time.h>

static void expect_failure(struct work work, enum ibv_wc_status status)
{
    struct ibv_wc wc;

    work.wr.wr_id = 5;
    work.wr.send_flags = 0;
    post(&sender, work);
    wc = expect_completion(&sender, status);
    assert_int_equal(wc.wr_id, 5);
    assert_int_equal(wc.qp_num, sender.qp->qp_num);
    settle();
    assert_int_equal(peer_query(&sender).qp_state, IBV_QPS_ERR);
    assert_int_equal(receiver.buffer[0], 0);
}

TEST(wrong_rkey_fails_both_ends)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8);
    work.wr.wr.rdma.rkey ^= 1;
    expect_failure(work, IBV_WC_REM_ACCESS_ERR);
    assert_int_equal(peer_query(&receiver).qp_state, IBV_QPS_ERR);
    if (on_soft_roce())
        expect_no_event(&receiver);
    else
        assert_ptr_equal(expect_event(&receiver, IBV_EVENT_QP_ACCESS_ERR).element.qp, receiver.qp);
}

TEST(write_past_the_end_is_refused)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8);
    work.wr.wr.rdma.remote_addr += BUFFER_SIZE - 7;
    expect_failure(work, IBV_WC_REM_ACCESS_ERR);
}

static void register_again(struct peer *peer, unsigned access)
{
    require(ibv_dereg_mr(peer->mr) == 0);
    peer->mr = ibv_reg_mr(peer->pd, peer->buffer, BUFFER_SIZE, access);
    require(peer->mr);
}

TEST(write_needs_the_right_of_the_region)
{
    connect_peers((struct peer_options){0});
    register_again(&receiver, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    expect_failure(work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8), IBV_WC_REM_ACCESS_ERR);
}

TEST(write_needs_the_right_of_the_qp)
{
    connect_peers((struct peer_options){0});
    receiver.attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    require(peer_modify(&receiver, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS) == 0);
    expect_failure(work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8), IBV_WC_REM_INV_REQ_ERR);
}

TEST(key_dies_with_its_region)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8);
    register_again(&receiver, ALL_ACCESS);
    expect_failure(work, IBV_WC_REM_ACCESS_ERR);
}

TEST(lkey_of_another_domain_is_refused)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8);
    work.sge = (struct ibv_sge){(uintptr_t)receiver.buffer, 8, receiver.mr->lkey};
    if (on_soft_roce()) {
        enum ibv_wc_status status;

        post(&sender, work);
        status = next_completion(&sender).status;
        assert_true(status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_LOC_QP_OP_ERR);
    } else {
        expect_failure(work, IBV_WC_LOC_PROT_ERR);
    }
    assert_int_equal(peer_query(&receiver).qp_state, IBV_QPS_RTS);
}

TEST(read_needs_a_writable_sink)
{
    connect_peers((struct peer_options){0});
    register_again(&sender, 0);
    expect_failure(work_for(&sender, &receiver, IBV_WR_RDMA_READ, 8), IBV_WC_LOC_PROT_ERR);
}

TEST(atomic_must_be_aligned)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    work.wr.wr.atomic.remote_addr += 4;
    if (on_soft_roce())
        assert_int_equal(try_post(&sender, work), EINVAL);
    else
        expect_failure(work, IBV_WC_REM_INV_REQ_ERR);
}

static void expect_failed_receive(enum ibv_wc_status status)
{
    assert_int_equal(
        expect_completion(&receiver, on_soft_roce() ? IBV_WC_LOC_QP_OP_ERR : status).wr_id, 3);
}

TEST(short_receive_fails_both_ends)
{
    connect_peers((struct peer_options){0});
    post_receive(&receiver, 3, 100, 7);
    expect_failure(work_for(&sender, &receiver, IBV_WR_SEND, 8),
                   on_soft_roce() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
    expect_failed_receive(IBV_WC_LOC_LEN_ERR);
    assert_int_equal(peer_query(&receiver).qp_state, IBV_QPS_ERR);
}

TEST(receive_outside_its_region_fails_both_ends)
{
    connect_peers((struct peer_options){0});
    post_receive(&receiver, 3, BUFFER_SIZE, 8);
    expect_failure(work_for(&sender, &receiver, IBV_WR_SEND, 8), IBV_WC_REM_OP_ERR);
    expect_failed_receive(IBV_WC_LOC_PROT_ERR);
}

TEST(rnr_retries_run_out)
{
    open_peers((struct peer_options){0});
    sender.attr.rnr_retry = 2;
    peer_connect(&sender, &receiver);
    expect_failure(work_for(&sender, &receiver, IBV_WR_SEND, 8), IBV_WC_RNR_RETRY_EXC_ERR);
    assert_int_equal(peer_query(&receiver).qp_state, IBV_QPS_RTS);
}

TEST(retries_run_out_against_a_qp_in_error)
{
    connect_peers((struct peer_options){0});
    require(peer_modify(&receiver, IBV_QPS_ERR, 0) == 0);
    expect_failure(work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
}

static double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Only the firmware knows how long an adapter retries, so the time is printed, and not judged. */
TEST(retries_run_out_with_the_timeout_of_a_job)
{
    open_peers((struct peer_options){0});
    sender.attr.timeout = 15;
    sender.attr.retry_cnt = 6;
    peer_connect(&sender, &receiver);
    require(peer_modify(&receiver, IBV_QPS_ERR, 0) == 0);

    double start = seconds_now();
    post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&sender, IBV_WC_RETRY_EXC_ERR);
    print_message("A silent path was given up after %.2f s; the nominal time is 0.94 s.\n",
                  seconds_now() - start);
}

TEST(psn_ahead_of_the_responder_is_never_taken)
{
    open_peers((struct peer_options){0});
    sender.attr.sq_psn = 100;
    peer_connect(&sender, &receiver);
    expect_failure(work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
}

TEST(error_flushes_everything_in_order)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_SEND, 8);
    work.wr.send_flags = 0;
    for (work.wr.wr_id = 0; work.wr.wr_id < 3; work.wr.wr_id++)
        post(&sender, work);
    require(peer_modify(&sender, IBV_QPS_ERR, 0) == 0);
    post(&sender, work);
    for (int id = 0; id < 4; id++)
        assert_int_equal(expect_completion(&sender, IBV_WC_WR_FLUSH_ERR).wr_id, id);

    post_receive(&receiver, 10, 0, 8);
    post_receive(&receiver, 11, 0, 8);
    require(peer_modify(&receiver, IBV_QPS_ERR, 0) == 0);
    for (int id = 10; id < 12; id++)
        assert_int_equal(expect_completion(&receiver, IBV_WC_WR_FLUSH_ERR).wr_id, id);
}

TEST(datagram_above_the_mtu_is_not_sent)
{
    connect_peers((struct peer_options){.datagram = true});
    post_receive(&receiver, 0, 0, BUFFER_SIZE);
    post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, (128 << sender.port.active_mtu) + 1));
    expect_completion(&sender, on_soft_roce() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR);
    assert_int_equal(peer_query(&sender).qp_state, on_soft_roce() ? IBV_QPS_RTS : IBV_QPS_SQE);
    settle();
    expect_no_completion(&receiver);
}

TEST(datagram_needs_room_for_the_grh)
{
    struct ibv_wc wc;

    connect_peers((struct peer_options){.datagram = true});
    post_receive(&receiver, 3, 0, 100);
    post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 100));
    expect_completion(&sender, IBV_WC_SUCCESS);
    settle();
    /* Older kernels' Soft-RoCE gives no completion at all. */
    if (!on_soft_roce())
        expect_completion(&receiver, IBV_WC_LOC_LEN_ERR);
    else if (ibv_poll_cq(receiver.cq, 1, &wc) != 0)
        assert_int_equal(wc.status, IBV_WC_LOC_QP_OP_ERR);
}

int run_error_tests(void)
{
    const struct CMUnitTest errors[] = {
        CONFORMANCE_TEST(wrong_rkey_fails_both_ends),
        CONFORMANCE_TEST(write_past_the_end_is_refused),
        CONFORMANCE_TEST(write_needs_the_right_of_the_region),
        CONFORMANCE_TEST(write_needs_the_right_of_the_qp),
        CONFORMANCE_TEST(key_dies_with_its_region),
        CONFORMANCE_TEST(lkey_of_another_domain_is_refused),
        CONFORMANCE_TEST(read_needs_a_writable_sink),
        CONFORMANCE_TEST(atomic_must_be_aligned),
        CONFORMANCE_TEST(short_receive_fails_both_ends),
        CONFORMANCE_TEST(receive_outside_its_region_fails_both_ends),
        CONFORMANCE_TEST(rnr_retries_run_out),
        CONFORMANCE_TEST(retries_run_out_against_a_qp_in_error),
        CONFORMANCE_TEST(retries_run_out_with_the_timeout_of_a_job),
        CONFORMANCE_TEST(psn_ahead_of_the_responder_is_never_taken),
        CONFORMANCE_TEST(error_flushes_everything_in_order),
        CONFORMANCE_TEST(datagram_above_the_mtu_is_not_sent),
        CONFORMANCE_TEST(datagram_needs_room_for_the_grh),
    };

    return cmocka_run_group_tests(errors, NULL, NULL);
}
