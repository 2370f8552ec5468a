/* Lost requests, lost replies, and a requester that resumes afterwards at an old PSN. */
#include "virtual_time.h"

enum { RESOURCES = 4, MTU = 1024 }; /* as the peers connect */

static uint64_t *counter(void)
{
    return (uint64_t *)b.buffer;
}

/* The result of the nth fetch-add goes to the nth word of the buffer. */
static void post_adds(int first, int end)
{
    for (int i = first; i < end; i++) {
        struct work work = work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

        ((uint64_t *)a.buffer)[i] = UINT64_MAX;
        work.sge.addr += 8 * i;
        post(&a, work);
    }
}

static void expect_results(int first, int end)
{
    for (int i = first; i < end; i++) {
        expect_completion(&a, IBV_WC_SUCCESS);
        assert_int_equal(((uint64_t *)a.buffer)[i], i);
    }
}

static void expect_timeout(int requests)
{
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    while (--requests)
        expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
}

static void resume_after(enum softib_loss loss, uint64_t executed_meanwhile)
{
    connect_plain_pair();
    post_adds(0, 1);
    expect_results(0, 1);
    require(softib_set_loss(PORT_A, loss) == 0);
    post_adds(1, 7);
    expect_timeout(6);
    assert_int_equal(*counter(), 1 + executed_meanwhile);
    assert_int_equal(((uint64_t *)a.buffer)[1], UINT64_MAX);
    assert_int_equal(peer_query(&b).qp_state, IBV_QPS_RTS);
    expect_no_event(&b);

    require(softib_set_loss(PORT_A, SOFTIB_LOSE_NOTHING) == 0);
    peer_resume(&a, FIRST_PSN + 1);
    post_adds(1, 7);
    expect_results(1, 7);
    assert_int_equal(*counter(), 7);
}

TEST(atomics_resume_after_lost_requests)
{
    resume_after(SOFTIB_LOSE_REQUESTS, 0);
    assert_int_equal(softib_stats().duplicates, 0);
}

TEST(atomics_resume_after_lost_replies)
{
    resume_after(SOFTIB_LOSE_REPLIES, RESOURCES);
    assert_true(softib_stats().duplicates >= RESOURCES);
}

TEST(late_atomic_is_executed_once_whichever_copy_comes_first)
{
    connect_plain_pair();
    for (int i = 0; i < 2; i++) {
        require(softib_fail_before_delivery(PORT_A) == 0);
        post_adds(i, i + 1);
        expect_timeout(1);
        if (i == 0)
            assert_int_equal(softib_release_late_packets(), 1);
        peer_resume(&a, FIRST_PSN + i);
        post_adds(i, i + 1);
        expect_results(i, i + 1);
        assert_int_equal(softib_release_late_packets(), 0);
    }
    assert_int_equal(*counter(), 2);
}

TEST(loss_spares_the_requests_of_the_other_end)
{
    connect_plain_pair();
    for (int loss = SOFTIB_LOSE_REQUESTS; loss <= SOFTIB_LOSE_REPLIES; loss++) {
        require(softib_set_loss(PORT_A, loss) == 0);
        expect_working(&b, &a);
    }
    assert_int_equal(softib_set_loss(PORT_A, SOFTIB_LOSE_REPLIES + 1), EINVAL);
    assert_int_equal(softib_set_loss((struct softib_port){2, 0, 1}, SOFTIB_LOSE_NOTHING), EINVAL);
}

TEST(reads_push_out_saved_results)
{
    connect_plain_pair();
    post_adds(0, 2);
    expect_results(0, 2);
    for (int i = 0; i < RESOURCES - 1; i++) {
        post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 8));
        expect_completion(&a, IBV_WC_SUCCESS);
    }
    peer_resume(&a, FIRST_PSN + 1);
    post_adds(1, 2);
    expect_results(1, 2);
    peer_resume(&a, FIRST_PSN);
    post_adds(0, 1);
    expect_timeout(1);
    assert_int_equal(*counter(), 2);
}

TEST(responder_forgets_its_results_in_reset)
{
    connect_plain_pair();
    post_adds(0, 1);
    expect_results(0, 1);
    b.attr.rq_psn = FIRST_PSN + 1;
    peer_resume(&b, FIRST_PSN);
    peer_resume(&a, FIRST_PSN);
    post_adds(0, 1);
    expect_timeout(1);
    assert_int_equal(*counter(), 1);
}

TEST(different_atomic_at_a_used_psn_gets_the_wrong_result)
{
    struct work work;

    connect_plain_pair();
    post_adds(0, 1);
    expect_results(0, 1);
    peer_resume(&a, FIRST_PSN);
    work = work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    work.wr.wr.atomic.compare_add = 5;
    post(&a, work);
    expect_results(0, 1);
    expect_misuse("was used by a different atomic");
    assert_int_equal(*counter(), 1);
}

TEST(repeated_read_may_not_ask_for_more)
{
    connect_plain_pair();
    post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
    peer_resume(&a, FIRST_PSN);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 9));
    expect_timeout(1);
}

TEST(message_may_not_straddle_the_expected_psn)
{
    connect_plain_pair();
    expect_working(&a, &b);
    peer_resume(&a, FIRST_PSN);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, MTU + 1));
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_misuse("in the middle of this message");
}

/* Returns what a read of a zero brings when its reply is lost once, and a write of 7 follows. */
static int read_before_write(unsigned flags)
{
    struct work write;

    connect_plain_pair();
    write = work_for(&a, &b, IBV_WR_RDMA_WRITE, 1);
    write.wr.send_flags |= flags;
    write.sge.addr++;
    a.buffer[0] = a.buffer[1] = 7;
    require(softib_set_loss(PORT_A, SOFTIB_LOSE_REPLIES) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 1));
    post(&a, write);
    require(softib_set_loss(PORT_A, SOFTIB_LOSE_NOTHING) == 0);
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_completion(&a, IBV_WC_SUCCESS);
    return a.buffer[0];
}

TEST(write_overtakes_an_unanswered_read)
{
    assert_int_equal(read_before_write(0), 7);
}

TEST(fenced_write_waits_for_the_read)
{
    assert_int_equal(read_before_write(IBV_SEND_FENCE), 0);
}

TEST(counter_stays_exact_under_chaos)
{
    enum { ROUNDS = 2000 };
    unsigned resumptions = 0;

    open_pair((struct softib_config){.seed = 1}, (struct peer_options){0});
    require(softib_start_chaos(2, "requests,replies") == 0);
    peer_connect(&a, &b);
    for (int done = 0; done < ROUNDS * RESOURCES; softib_advance(50 * MILLISECOND)) {
        int end = done + RESOURCES;

        post_adds(done, end);
        for (; done < end && next_completion(&a).status == IBV_WC_SUCCESS; done++)
            assert_int_equal(((uint64_t *)a.buffer)[done], done);
        if (done < end) {
            peer_resume(&a, FIRST_PSN + done);
            resumptions++;
        }
    }
    assert_int_equal(*counter(), ROUNDS * RESOURCES);
    assert_true(resumptions > 0 && softib_stats().duplicates > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(atomics_resume_after_lost_requests),
        FABRIC_TEST(atomics_resume_after_lost_replies),
        FABRIC_TEST(late_atomic_is_executed_once_whichever_copy_comes_first),
        FABRIC_TEST(loss_spares_the_requests_of_the_other_end),
        FABRIC_TEST(reads_push_out_saved_results),
        FABRIC_TEST(responder_forgets_its_results_in_reset),
        FABRIC_TEST(different_atomic_at_a_used_psn_gets_the_wrong_result),
        FABRIC_TEST(repeated_read_may_not_ask_for_more),
        FABRIC_TEST(message_may_not_straddle_the_expected_psn),
        FABRIC_TEST(write_overtakes_an_unanswered_read),
        FABRIC_TEST(fenced_write_waits_for_the_read),
        FABRIC_TEST(counter_stays_exact_under_chaos),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
