/* States, limits, lifetimes and events. */
#include <sys/mman.h>

#include "conformance.h"

TEST(transitions_take_exactly_their_attributes)
{
    open_peers((struct peer_options){0});
    peer_aim(&sender, &receiver);
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, RTS_MASK), EINVAL);
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1)
        if (bit & RTR_MASK)
            assert_int_equal(peer_modify(&sender, IBV_QPS_RTR, RTR_MASK & ~bit), EINVAL);
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTR, RTR_MASK | IBV_QP_SQ_PSN), EINVAL);
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTR, RTR_MASK), 0);
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1)
        if (bit & RTS_MASK)
            assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, RTS_MASK & ~bit), EINVAL);
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, RTS_MASK), 0);
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, IBV_QP_TIMEOUT), EINVAL);
    assert_int_equal(peer_modify(&sender, IBV_QPS_ERR, 0), 0);
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, 0), EINVAL);
}

TEST(reset_qp_cannot_enter_error)
{
    open_peers((struct peer_options){0});
    require(peer_modify(&sender, IBV_QPS_RESET, 0) == 0);
    assert_int_equal(peer_modify(&sender, IBV_QPS_ERR, 0), EINVAL);
}

TEST(reset_qp_connects_again)
{
    connect_peers((struct peer_options){0});
    for (int round = 0; round < 2; round++) {
        post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8 << round));
        expect_completion(&sender, IBV_WC_SUCCESS);
        assert_memory_equal(receiver.buffer, sender.buffer, 8 << round);
        require(peer_modify(&sender, IBV_QPS_RESET, 0) == 0);
        require(peer_modify(&receiver, IBV_QPS_RESET, 0) == 0);
        peer_enter_init(&sender);
        peer_enter_init(&receiver);
        peer_connect(&sender, &receiver);
    }
}

TEST(query_returns_what_was_set)
{
    struct ibv_qp_attr attr;

    connect_peers((struct peer_options){0});
    attr = peer_query(&sender);
    assert_int_equal(attr.qp_state, IBV_QPS_RTS);
    assert_int_equal(attr.dest_qp_num, receiver.qp->qp_num);
    assert_int_equal(attr.path_mtu, IBV_MTU_1024);
    assert_int_equal(attr.timeout, 14);
    assert_int_equal(attr.retry_cnt, 6);
    assert_int_equal(attr.min_rnr_timer, 12);
    assert_int_equal(attr.path_mig_state, IBV_MIG_MIGRATED);
}

TEST(alternate_path_needs_infiniband_and_agreeing_ports)
{
    connect_peers((struct peer_options){0});
    sender.attr.alt_ah_attr = sender.attr.ah_attr;
    sender.attr.alt_port_num = 1;
    sender.attr.alt_ah_attr.port_num = 0;
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, IBV_QP_ALT_PATH), EINVAL);
    sender.attr.alt_ah_attr.port_num = 1;
    assert_int_equal(peer_modify(&sender, IBV_QPS_RTS, IBV_QP_ALT_PATH),
                     sender.port.link_layer == IBV_LINK_LAYER_ETHERNET ? EINVAL : 0);
}

TEST(send_is_refused_before_rts)
{
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND}, *bad = NULL;

    open_peers((struct peer_options){0});
    assert_int_equal(ibv_post_send(sender.qp, &wr, &bad), on_connectx() ? ENOMEM : EINVAL);
    assert_ptr_equal(bad, on_soft_roce() ? NULL : &wr);
}

TEST(receive_is_refused_in_reset)
{
    open_peers((struct peer_options){0});
    require(peer_modify(&sender, IBV_QPS_RESET, 0) == 0);
    assert_int_equal(try_post_receive(&sender, 0, 0, 8), EINVAL);
}

TEST(requests_must_fit_the_qp)
{
    struct ibv_sge entries[64] = {0};
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, sender.cap.max_inline_data + 1);
    work.wr.send_flags |= IBV_SEND_INLINE;
    assert_int_not_equal(try_post(&sender, work), 0);

    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 0);
    require(sender.cap.max_send_sge < ARRAY_LENGTH(entries));
    work.wr.sg_list = entries;
    work.wr.num_sge = sender.cap.max_send_sge + 1;
    assert_int_not_equal(try_post(&sender, work), 0);
}

TEST(full_queues_refuse_more)
{
    /* Soft-RoCE rounds a queue up to this without always saying so. */
    connect_peers((struct peer_options){.depth = 15});
    for (unsigned i = 0; i < sender.cap.max_send_wr; i++)
        post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 8));
    assert_int_equal(try_post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 8)), ENOMEM);
    for (unsigned i = 0; i < sender.cap.max_recv_wr; i++)
        post_receive(&sender, i, 0, 8);
    assert_int_equal(try_post_receive(&sender, 0, 0, 8), ENOMEM);
}

TEST(send_slots_wait_for_a_polled_completion)
{
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8);
    work.wr.send_flags = 0;
    for (unsigned i = 0; i < sender.cap.max_send_wr; i++)
        post(&sender, work);
    settle();
    expect_no_completion(&sender);
    assert_int_equal(try_post(&sender, work), on_soft_roce() ? 0 : ENOMEM);
}

static int count_completions_after(void (*end_qp)(void))
{
    struct ibv_wc wc;

    connect_peers((struct peer_options){0});
    require(ibv_req_notify_cq(sender.cq, 0) == 0);
    post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8));
    expect_readable(sender.channel->fd);
    end_qp();
    return ibv_poll_cq(sender.cq, 1, &wc);
}

static void destroy_sender(void)
{
    require(ibv_destroy_qp(sender.qp) == 0);
    sender.qp = NULL;
}

static void reset_sender(void)
{
    require(peer_modify(&sender, IBV_QPS_RESET, 0) == 0);
}

TEST(destroy_erases_completions)
{
    int left = count_completions_after(destroy_sender);

    assert_int_equal(left, on_soft_roce() ? 1 : 0);
}

TEST(reset_erases_completions)
{
    int left = count_completions_after(reset_sender);

    assert_int_equal(left, on_soft_roce() ? 1 : 0);
}

TEST(overrun_is_an_error_of_the_cq)
{
    connect_peers((struct peer_options){.cq_entries = 2, .depth = 32});
    require(sender.cq->cqe < 30);
    /* libmlx5 makes a CQ one entry longer than it says. */
    for (int i = 0; i <= sender.cq->cqe + on_connectx(); i++)
        post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8));
    assert_ptr_equal(expect_event(&sender, IBV_EVENT_CQ_ERR).element.cq, sender.cq);
}

TEST(objects_in_use_cannot_be_destroyed)
{
    open_peers((struct peer_options){.shared_receives = true});
    assert_int_equal(ibv_dealloc_pd(sender.pd), EBUSY);
    assert_int_equal(ibv_destroy_cq(sender.cq), EBUSY);
    assert_int_equal(ibv_destroy_srq(sender.srq), EBUSY);
    assert_int_equal(ibv_destroy_comp_channel(sender.channel), EBUSY);
}

TEST(registration_checks_rights_and_pages)
{
    char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr;

    open_peers((struct peer_options){0});
    assert_null(ibv_reg_mr(sender.pd, sender.buffer, 8, IBV_ACCESS_REMOTE_WRITE));
    assert_int_equal(errno, EINVAL);
    assert_null(ibv_reg_mr(sender.pd, page, 8, IBV_ACCESS_LOCAL_WRITE));
    assert_int_equal(errno, EFAULT);
    mr = ibv_reg_mr(sender.pd, page, 8, IBV_ACCESS_REMOTE_READ);
    require(mr && ibv_dereg_mr(mr) == 0);
    require(munmap(page, 4096) == 0);
    assert_null(ibv_reg_mr(sender.pd, page, 8, 0));
    assert_int_equal(errno, EFAULT);
}

static void send_and_receive(unsigned flags)
{
    struct work work = work_for(&sender, &receiver, IBV_WR_SEND, 8);

    work.wr.send_flags |= flags;
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    expect_completion(&receiver, IBV_WC_SUCCESS);
}

TEST(channel_fires_once_for_a_solicited_completion)
{
    struct ibv_cq *cq;
    void *context;

    connect_peers((struct peer_options){0});
    for (int i = 0; i < 3; i++)
        post_receive(&receiver, i, 0, 8);
    require(ibv_req_notify_cq(receiver.cq, 1) == 0);
    send_and_receive(0);
    settle();
    assert_false(is_readable(receiver.channel->fd));

    send_and_receive(IBV_SEND_SOLICITED);
    expect_readable(receiver.channel->fd);
    require(ibv_get_cq_event(receiver.channel, &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
    assert_ptr_equal(cq, receiver.cq);
    assert_ptr_equal(context, &receiver);

    send_and_receive(IBV_SEND_SOLICITED);
    settle();
    assert_int_equal(ibv_get_cq_event(receiver.channel, &cq, &context), -1);
    assert_int_equal(errno, EAGAIN);
}

TEST(srq_limit_fires_once)
{
    struct ibv_srq_attr attr = {.srq_limit = 3};

    connect_peers((struct peer_options){.shared_receives = true});
    for (int i = 0; i < 4; i++)
        post_receive(&receiver, i, 0, 8);
    require(ibv_modify_srq(receiver.srq, &attr, IBV_SRQ_LIMIT) == 0);
    send_and_receive(0);
    expect_no_event(&receiver);
    send_and_receive(0);
    assert_ptr_equal(expect_event(&receiver, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq,
                     receiver.srq);
    send_and_receive(0);
    expect_no_event(&receiver);
    require(ibv_query_srq(receiver.srq, &attr) == 0);
    assert_int_equal(attr.srq_limit, 0);
}

TEST(qp_in_error_leaves_the_srq_alone)
{
    connect_peers((struct peer_options){.shared_receives = true});
    post_receive(&receiver, 0, 0, 8);
    require(peer_modify(&receiver, IBV_QPS_ERR, 0) == 0);
    settle();
    expect_no_completion(&receiver);
    /* Soft-RoCE has this event only in newer kernels. */
    if (!on_soft_roce() || is_readable(receiver.context->async_fd))
        assert_ptr_equal(expect_event(&receiver, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
                         receiver.qp);
}

TEST(first_packet_in_rtr_is_announced)
{
    open_peers((struct peer_options){0});
    peer_aim(&sender, &receiver);
    peer_aim(&receiver, &sender);
    peer_start(&sender);
    require(peer_modify(&receiver, IBV_QPS_RTR, RTR_MASK) == 0);
    post_receive(&receiver, 0, 0, 8);
    send_and_receive(0);
    if (!on_soft_roce())
        expect_event(&receiver, IBV_EVENT_COMM_EST);
    expect_no_event(&receiver);
}

int run_queue_tests(void)
{
    const struct CMUnitTest queues[] = {
        CONFORMANCE_TEST(transitions_take_exactly_their_attributes),
        CONFORMANCE_TEST(reset_qp_cannot_enter_error),
        CONFORMANCE_TEST(reset_qp_connects_again),
        CONFORMANCE_TEST(query_returns_what_was_set),
        CONFORMANCE_TEST(alternate_path_needs_infiniband_and_agreeing_ports),
        CONFORMANCE_TEST(send_is_refused_before_rts),
        CONFORMANCE_TEST(receive_is_refused_in_reset),
        CONFORMANCE_TEST(requests_must_fit_the_qp),
        CONFORMANCE_TEST(full_queues_refuse_more),
        CONFORMANCE_TEST(send_slots_wait_for_a_polled_completion),
        CONFORMANCE_TEST(destroy_erases_completions),
        CONFORMANCE_TEST(reset_erases_completions),
        CONFORMANCE_TEST(overrun_is_an_error_of_the_cq),
        CONFORMANCE_TEST(objects_in_use_cannot_be_destroyed),
        CONFORMANCE_TEST(registration_checks_rights_and_pages),
        CONFORMANCE_TEST(channel_fires_once_for_a_solicited_completion),
        CONFORMANCE_TEST(srq_limit_fires_once),
        CONFORMANCE_TEST(qp_in_error_leaves_the_srq_alone),
        CONFORMANCE_TEST(first_packet_in_rtr_is_announced),
    };

    return cmocka_run_group_tests(queues, NULL, NULL);
}
