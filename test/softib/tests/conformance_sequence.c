/* Packet sequence numbers, and a sender that goes back to an old one. The receiver is left alone.
 */
#include "conformance.h"

enum { MTU = 1024, RESOURCES = 4 }; /* as the peers connect */

static uint64_t *counter(void)
{
    return (uint64_t *)receiver.buffer;
}

static void carry_out(enum ibv_wr_opcode opcode, uint32_t length)
{
    post(&sender, work_for(&sender, &receiver, opcode, length));
    expect_completion(&sender, IBV_WC_SUCCESS);
}

static uint64_t add_one(void)
{
    *(uint64_t *)sender.buffer = UINT64_MAX;
    carry_out(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    return *(uint64_t *)sender.buffer;
}

static void expect_psns_used(uint32_t count)
{
    assert_int_equal(peer_query(&sender).sq_psn, (FIRST_PSN + count) % PSN_COUNT);
    assert_int_equal(peer_query(&receiver).rq_psn, (FIRST_PSN + count) % PSN_COUNT);
}

TEST(each_packet_takes_one_psn)
{
    connect_peers((struct peer_options){0});
    expect_psns_used(0);
    carry_out(IBV_WR_RDMA_WRITE, MTU);
    expect_psns_used(1);
    post_receive(&receiver, 0, 0, BUFFER_SIZE);
    carry_out(IBV_WR_SEND, MTU + 1);
    expect_psns_used(3);
    carry_out(IBV_WR_RDMA_READ, 3 * MTU);
    expect_psns_used(6);
    add_one();
    expect_psns_used(7);
    assert_int_equal(peer_query(&sender).rq_psn, FIRST_PSN);
    assert_int_equal(peer_query(&receiver).sq_psn, FIRST_PSN);
}

TEST(repeated_atomics_get_their_saved_results)
{
    connect_peers((struct peer_options){0});
    for (uint64_t i = 0; i < RESOURCES + 1; i++)
        assert_int_equal(add_one(), i);
    peer_resume(&sender, FIRST_PSN + 1);
    for (uint64_t i = 1; i < RESOURCES + 2; i++)
        assert_int_equal(add_one(), i);
    assert_int_equal(*counter(), RESOURCES + 2);
    expect_psns_used(RESOURCES + 2);
}

TEST(repeated_compare_swap_still_reports_its_success)
{
    struct work work;

    connect_peers((struct peer_options){0});
    *counter() = 1;
    work = work_for(&sender, &receiver, IBV_WR_ATOMIC_CMP_AND_SWP, 8);
    work.wr.wr.atomic.swap = 2;
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    *counter() = 3;
    *(uint64_t *)sender.buffer = 0;
    peer_resume(&sender, FIRST_PSN);
    post(&sender, work);
    expect_completion(&sender, IBV_WC_SUCCESS);
    assert_int_equal(*(uint64_t *)sender.buffer, 1);
    assert_int_equal(*counter(), 3);
}

TEST(repeated_send_and_write_are_acknowledged_and_not_executed)
{
    connect_peers((struct peer_options){0});
    post_receive(&receiver, 1, 2 * MTU, 8);
    post_receive(&receiver, 2, 2 * MTU, 8);
    carry_out(IBV_WR_RDMA_WRITE, 2 * MTU);
    carry_out(IBV_WR_SEND, 8);
    assert_int_equal(expect_completion(&receiver, IBV_WC_SUCCESS).wr_id, 1);
    receiver.buffer[0] = 0;

    peer_resume(&sender, FIRST_PSN);
    carry_out(IBV_WR_RDMA_WRITE, 2 * MTU);
    carry_out(IBV_WR_SEND, 8);
    carry_out(IBV_WR_SEND, 5);
    assert_int_equal(expect_completion(&receiver, IBV_WC_SUCCESS).byte_len, 5);
    assert_int_equal(receiver.buffer[0], 0);
}

TEST(repeated_read_sees_the_memory_as_it_is_now)
{
    connect_peers((struct peer_options){0});
    carry_out(IBV_WR_RDMA_READ, 2 * MTU);
    fill_pattern(receiver.buffer, 2 * MTU, 9);
    peer_resume(&sender, FIRST_PSN);
    carry_out(IBV_WR_RDMA_READ, 2 * MTU);
    assert_memory_equal(sender.buffer, receiver.buffer, 2 * MTU);
    expect_psns_used(2);
}

TEST(psn_from_the_future_is_not_executed)
{
    connect_peers((struct peer_options){0});
    peer_resume(&sender, FIRST_PSN + 1);
    post(&sender, work_for(&sender, &receiver, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    expect_completion(&sender, IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(*counter(), 0);
    peer_resume(&sender, FIRST_PSN);
    assert_int_equal(add_one(), 0);
}

/* An adapter may keep more results than it was asked to, but must never execute the atomic again.
 */
TEST(atomic_pushed_out_by_reads_is_not_executed_again)
{
    struct ibv_wc wc;

    connect_peers((struct peer_options){0});
    add_one();
    for (int i = 0; i < RESOURCES; i++)
        carry_out(IBV_WR_RDMA_READ, 8);
    peer_resume(&sender, FIRST_PSN);
    post(&sender, work_for(&sender, &receiver, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    wc = next_completion(&sender);
    if (on_soft_roce())
        assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
    if (wc.status == IBV_WC_SUCCESS)
        assert_int_equal(*(uint64_t *)sender.buffer, 0);
    assert_int_equal(*counter(), 1);
}

int run_sequence_tests(void)
{
    const struct CMUnitTest sequence[] = {
        CONFORMANCE_TEST(each_packet_takes_one_psn),
        CONFORMANCE_TEST(repeated_atomics_get_their_saved_results),
        CONFORMANCE_TEST(repeated_compare_swap_still_reports_its_success),
        CONFORMANCE_TEST(repeated_send_and_write_are_acknowledged_and_not_executed),
        CONFORMANCE_TEST(repeated_read_sees_the_memory_as_it_is_now),
        CONFORMANCE_TEST(psn_from_the_future_is_not_executed),
        CONFORMANCE_TEST(atomic_pushed_out_by_reads_is_not_executed_again),
    };

    return cmocka_run_group_tests(sequence, NULL, NULL);
}
