/* Requests that succeed. */
#include "conformance.h"

TEST(send_fills_a_receive)
{
    struct work work;
    struct ibv_wc wc;

    connect_peers((struct peer_options){0});
    post_receive(&receiver, 7, 0, BUFFER_SIZE);
    work = work_for(&sender, &receiver, IBV_WR_SEND, 5000);
    work.wr.wr_id = 9;
    post(&sender, work);

    wc = expect_completion(&sender, IBV_WC_SUCCESS);
    assert_int_equal(wc.wr_id, 9);
    assert_int_equal(wc.opcode, IBV_WC_SEND);
    assert_int_equal(wc.qp_num, sender.qp->qp_num);
    wc = expect_completion(&receiver, IBV_WC_SUCCESS);
    assert_int_equal(wc.wr_id, 7);
    assert_int_equal(wc.opcode, IBV_WC_RECV);
    assert_int_equal(wc.byte_len, 5000);
    assert_int_equal(wc.qp_num, receiver.qp->qp_num);
    assert_false(wc.wc_flags & IBV_WC_WITH_IMM);
    assert_memory_equal(receiver.buffer, sender.buffer, 5000);
    assert_int_equal(receiver.buffer[5000], 0);
}

static struct ibv_wc transfer_with_immediate(enum ibv_wr_opcode opcode, uint32_t length)
{
    struct work work = work_for(&sender, &receiver, opcode, length);
    struct ibv_wc wc;

    work.wr.imm_data = 0x01020304;
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    wc = expect_completion(&receiver, IBV_WC_SUCCESS);
    assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
    assert_int_equal(wc.imm_data, 0x01020304);
    assert_int_equal(wc.byte_len, length);
    return wc;
}

TEST(send_carries_immediate_data)
{
    connect_peers((struct peer_options){0});
    post_receive(&receiver, 0, 0, 16);
    assert_int_equal(transfer_with_immediate(IBV_WR_SEND_WITH_IMM, 0).opcode, IBV_WC_RECV);
}

TEST(write_with_immediate_takes_a_receive_and_leaves_its_buffer)
{
    connect_peers((struct peer_options){0});
    post_receive(&receiver, 0, 4096, 1);
    assert_int_equal(transfer_with_immediate(IBV_WR_RDMA_WRITE_WITH_IMM, 100).opcode,
                     IBV_WC_RECV_RDMA_WITH_IMM);
    assert_memory_equal(receiver.buffer, sender.buffer, 100);
    assert_int_equal(receiver.buffer[4096], 0);
}

TEST(scatter_lists_need_not_match)
{
    struct ibv_sge gather[2], scatter[3];
    struct ibv_recv_wr wr = {.sg_list = scatter, .num_sge = 3}, *bad;
    struct work work;

    connect_peers((struct peer_options){0});
    for (int i = 0; i < 3; i++)
        scatter[i] = (struct ibv_sge){(uintptr_t)receiver.buffer + 100 * i, 20, receiver.mr->lkey};
    for (int i = 0; i < 2; i++)
        gather[i] = (struct ibv_sge){(uintptr_t)sender.buffer + 1000 * i, 25, sender.mr->lkey};
    assert_int_equal(ibv_post_recv(receiver.qp, &wr, &bad), 0);
    work = work_for(&sender, &receiver, IBV_WR_SEND, 0);
    work.wr.sg_list = gather;
    work.wr.num_sge = 2;
    post(&sender, work);

    assert_int_equal(expect_completion(&receiver, IBV_WC_SUCCESS).byte_len, 50);
    assert_memory_equal(receiver.buffer, sender.buffer, 20);
    assert_memory_equal(receiver.buffer + 100, sender.buffer + 20, 5);
    assert_memory_equal(receiver.buffer + 105, sender.buffer + 1000, 15);
    assert_memory_equal(receiver.buffer + 200, sender.buffer + 1015, 10);
    assert_int_equal(receiver.buffer[210], 0);
}

TEST(inline_data_is_taken_at_the_post_without_a_key)
{
    char text[] = "first";
    struct work work;

    connect_peers((struct peer_options){0});
    work = work_for(&sender, &receiver, IBV_WR_SEND, 0);
    work.sge = (struct ibv_sge){(uintptr_t)text, sizeof(text), 0};
    work.wr.send_flags |= IBV_SEND_INLINE;
    post(&sender, work);
    text[0] = 'x';
    post_receive(&receiver, 0, 0, 16);
    expect_completion(&receiver, IBV_WC_SUCCESS);
    assert_string_equal(receiver.buffer, "first");
}

TEST(write_and_read_leave_the_target_uninvolved)
{
    struct ibv_wc wc;

    connect_peers((struct peer_options){0});
    post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, BUFFER_SIZE));
    assert_int_equal(expect_completion(&sender, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
    assert_memory_equal(receiver.buffer, sender.buffer, BUFFER_SIZE);

    fill_pattern(receiver.buffer, BUFFER_SIZE, 77);
    post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_READ, BUFFER_SIZE));
    wc = expect_completion(&sender, IBV_WC_SUCCESS);
    assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
    assert_int_equal(wc.byte_len, BUFFER_SIZE);
    assert_int_equal(sender.buffer[0], 78);
    assert_memory_equal(receiver.buffer, sender.buffer, BUFFER_SIZE);
    expect_no_completion(&receiver);
}

TEST(empty_write_needs_no_key)
{
    connect_peers((struct peer_options){0});
    post(&sender,
         (struct work){.wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED}});
    expect_completion(&sender, IBV_WC_SUCCESS);
}

TEST(region_is_addressed_by_its_iova)
{
    enum { IOVA = 0x10000 };
    struct ibv_mr *mr;
    struct work work;

    connect_peers((struct peer_options){0});
    mr = ibv_reg_mr_iova(receiver.pd, receiver.buffer, 4096, IOVA, ALL_ACCESS);
    require(mr);
    work = work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8);
    work.wr.wr.rdma.remote_addr = IOVA + 16;
    work.wr.wr.rdma.rkey = mr->rkey;
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    assert_memory_equal(receiver.buffer + 16, sender.buffer, 8);
    assert_int_equal(ibv_dereg_mr(mr), 0);
}

static uint64_t apply_atomic(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
    struct work work = work_for(&sender, &receiver, opcode, 8);

    work.wr.wr.atomic.compare_add = compare_add;
    work.wr.wr.atomic.swap = swap;
    post(&sender, work);
    assert_int_equal(expect_completion(&sender, IBV_WC_SUCCESS).opcode,
                     opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD);
    return *(uint64_t *)sender.buffer;
}

TEST(atomics_return_the_old_value)
{
    connect_peers((struct peer_options){0});
    *(uint64_t *)receiver.buffer = 40;
    assert_int_equal(apply_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), 40);
    assert_int_equal(apply_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 41, 5), 42);
    assert_int_equal(apply_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 42, 6), 42);
    assert_int_equal(*(uint64_t *)receiver.buffer, 6);
}

TEST(qp_can_be_connected_to_itself)
{
    open_peers((struct peer_options){0});
    peer_connect(&sender, &sender);
    post_receive(&sender, 0, 1000, 100);
    post(&sender, work_for(&sender, &sender, IBV_WR_SEND, 100));
    expect_completion(&sender, IBV_WC_SUCCESS);
    expect_completion(&sender, IBV_WC_SUCCESS);
    assert_memory_equal(sender.buffer + 1000, sender.buffer, 100);
}

TEST(requests_wait_in_order_behind_a_missing_receive)
{
    connect_peers((struct peer_options){0});
    post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 8));
    post(&sender, work_for(&sender, &receiver, IBV_WR_RDMA_WRITE, 8));
    settle();
    expect_no_completion(&sender);
    assert_int_equal(receiver.buffer[0], 0);
    post_receive(&receiver, 0, 100, 8);
    assert_int_equal(expect_completion(&sender, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
    assert_int_equal(expect_completion(&sender, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
}

TEST(datagram_starts_after_the_grh_and_can_be_answered)
{
    struct ibv_wc wc;

    open_peers((struct peer_options){.datagram = true});
    peer_aim(&sender, &receiver);
    post_receive(&receiver, 0, 0, 1024);
    post_receive(&sender, 0, 4096, 1024);
    post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 100));
    expect_completion(&sender, IBV_WC_SUCCESS);
    wc = expect_completion(&receiver, IBV_WC_SUCCESS);
    assert_int_equal(wc.byte_len, GRH_BYTES + 100);
    assert_int_equal(wc.src_qp, sender.qp->qp_num);
    assert_int_equal(!!(wc.wc_flags & IBV_WC_GRH), sender.attr.ah_attr.is_global);
    assert_memory_equal(receiver.buffer + GRH_BYTES, sender.buffer, 100);

    receiver.ah = ibv_create_ah_from_wc(receiver.pd, &wc, (struct ibv_grh *)receiver.buffer, 1);
    require(receiver.ah);
    receiver.attr.dest_qp_num = wc.src_qp;
    post(&receiver, work_for(&receiver, &sender, IBV_WR_SEND, 10));
    assert_int_equal(expect_completion(&sender, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 10);
}

TEST(datagram_without_a_receive_or_the_qkey_vanishes)
{
    struct work work;

    connect_peers((struct peer_options){.datagram = true});
    work = work_for(&sender, &receiver, IBV_WR_SEND, 1);
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    settle();
    post_receive(&receiver, 0, 0, 1024);
    work.wr.wr.ud.remote_qkey++;
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    post(&sender, work_for(&sender, &receiver, IBV_WR_SEND, 3));
    assert_int_equal(expect_completion(&receiver, IBV_WC_SUCCESS).byte_len, GRH_BYTES + 3);
}

int run_transfer_tests(void)
{
    const struct CMUnitTest transfers[] = {
        CONFORMANCE_TEST(send_fills_a_receive),
        CONFORMANCE_TEST(send_carries_immediate_data),
        CONFORMANCE_TEST(write_with_immediate_takes_a_receive_and_leaves_its_buffer),
        CONFORMANCE_TEST(scatter_lists_need_not_match),
        CONFORMANCE_TEST(inline_data_is_taken_at_the_post_without_a_key),
        CONFORMANCE_TEST(write_and_read_leave_the_target_uninvolved),
        CONFORMANCE_TEST(empty_write_needs_no_key),
        CONFORMANCE_TEST(region_is_addressed_by_its_iova),
        CONFORMANCE_TEST(atomics_return_the_old_value),
        CONFORMANCE_TEST(qp_can_be_connected_to_itself),
        CONFORMANCE_TEST(requests_wait_in_order_behind_a_missing_receive),
        CONFORMANCE_TEST(datagram_starts_after_the_grh_and_can_be_answered),
        CONFORMANCE_TEST(datagram_without_a_receive_or_the_qkey_vanishes),
    };

    return cmocka_run_group_tests(transfers, NULL, NULL);
}
