/* Each rule that softib enforces, with the line that explains it. */
#include <pthread.h>
#include <unistd.h>

#include "virtual_time.h"

static struct work write_of(uint32_t length)
{
    return work_for(&a, &b, IBV_WR_RDMA_WRITE, length);
}

TEST(transition_names_the_attribute)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    peer_aim(&a, &b);
    assert_int_equal(peer_modify(&a, IBV_QPS_RTS, RTS_MASK), EINVAL);
    expect_misuse("ibv_modify_qp: a QP cannot go from INIT to RTS");
    assert_int_equal(peer_modify(&a, IBV_QPS_RTR, RTR_MASK & ~IBV_QP_RQ_PSN), EINVAL);
    expect_misuse("INIT to RTR needs IBV_QP_RQ_PSN");
    assert_int_equal(peer_modify(&a, IBV_QPS_RTR, RTR_MASK | IBV_QP_PATH_MIG_STATE), EINVAL);
    expect_misuse("does not take IBV_QP_PATH_MIG_STATE");
    a.attr.max_dest_rd_atomic = 17;
    assert_int_equal(peer_modify(&a, IBV_QPS_RTR, RTR_MASK), EINVAL);
    expect_misuse("max_dest_rd_atomic is 17");
    assert_int_equal(peer_query(&a).qp_state, IBV_QPS_INIT);
}

TEST(ports_must_agree)
{
    open_pair((struct softib_config){.ports = 2}, (struct peer_options){0});
    peer_aim(&a, &b);
    a.attr.alt_ah_attr = a.attr.ah_attr;
    a.attr.alt_port_num = 2;
    assert_int_equal(peer_modify(&a, IBV_QPS_RTR, RTR_MASK | IBV_QP_ALT_PATH), EINVAL);
    expect_misuse("alt_port_num is 2, but alt_ah_attr.port_num is 1");
    a.attr.ah_attr.port_num = 2;
    assert_int_equal(peer_modify(&a, IBV_QPS_RTR, RTR_MASK), EINVAL);
    expect_misuse("the QP is on port 1");
}

TEST(privileged_qkey_is_refused)
{
    open_pair((struct softib_config){0}, (struct peer_options){.datagram = true});
    a.attr.qkey = 0x80000001;
    assert_int_equal(peer_modify(&a, IBV_QPS_RTS, IBV_QP_QKEY), EPERM);
    expect_misuse("Q_Key");
}

TEST(one_polled_completion_frees_the_slots_before_it)
{
    struct work unsignalled;

    connect_plain_pair();
    unsignalled = write_of(8);
    unsignalled.wr.send_flags = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 7; i++)
            post(&a, unsignalled);
        post(&a, write_of(8));
        assert_int_equal(try_post(&a, write_of(8)), ENOMEM);
        expect_misuse("ibv_post_send: all 8 send slots");
        expect_completion(&a, IBV_WC_SUCCESS);
    }
}

TEST(receive_slot_is_freed_by_the_poll)
{
    connect_pair((struct softib_config){0}, (struct peer_options){.depth = 1});
    post_receive(&b, 0, 0, 8);
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    assert_int_equal(try_post_receive(&b, 0, 0, 8), ENOMEM);
    expect_misuse("ibv_post_recv: all 1 receive slots");
    expect_completion(&b, IBV_WC_SUCCESS);
    post_receive(&b, 0, 0, 8);
}

TEST(overrun_is_terminal)
{
    struct ibv_wc wc;

    connect_pair((struct softib_config){0}, (struct peer_options){.cq_entries = 2});
    for (int i = 0; i < 3; i++)
        post(&a, write_of(8));
    expect_misuse("a CQ of 2 entries overran");
    expect_event(&a, IBV_EVENT_CQ_ERR);
    expect_event(&a, IBV_EVENT_QP_FATAL);
    assert_true(ibv_poll_cq(a.cq, 1, &wc) < 0);
    assert_int_equal(ibv_resize_cq(a.cq, 100), EINVAL);
    assert_int_equal(peer_query(&a).qp_state, IBV_QPS_ERR);
}

TEST(resize_makes_room)
{
    connect_pair((struct softib_config){0}, (struct peer_options){.cq_entries = 2});
    post(&a, write_of(8));
    post(&a, write_of(8));
    assert_int_equal(ibv_resize_cq(a.cq, 1), EINVAL);
    assert_int_equal(ibv_resize_cq(a.cq, 3), 0);
    post(&a, write_of(8));
    for (int i = 0; i < 3; i++)
        expect_completion(&a, IBV_WC_SUCCESS);
}

TEST(error_completion_has_garbage_in_its_undefined_fields)
{
    struct ibv_wc first, second;

    connect_plain_pair();
    post_receive(&a, 1, 0, 8);
    post_receive(&a, 2, 0, 8);
    require(peer_modify(&a, IBV_QPS_ERR, 0) == 0);
    first = expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
    second = expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
    assert_int_not_equal(first.opcode, IBV_WC_RECV);
    assert_true(first.byte_len > 8);
    assert_int_not_equal(first.src_qp, second.src_qp);
    assert_int_equal(second.wr_id, 2);
    assert_int_equal(second.qp_num, a.qp->qp_num);
}

TEST(reset_erases_only_its_own_completions)
{
    struct peer twin;

    connect_plain_pair();
    twin = a;
    twin.qp = ibv_create_qp(
        a.pd, &(struct ibv_qp_init_attr){
                  .send_cq = a.cq, .recv_cq = a.cq, .cap = a.cap, .qp_type = IBV_QPT_RC});
    require(twin.qp);
    peer_enter_init(&twin);
    peer_connect(&twin, &twin);
    post(&a, write_of(8));
    post(&twin, work_for(&twin, &twin, IBV_WR_RDMA_WRITE, 8));
    post(&a, write_of(8));
    require(peer_modify(&a, IBV_QPS_RESET, 0) == 0);
    assert_int_equal(expect_completion(&a, IBV_WC_SUCCESS).qp_num, twin.qp->qp_num);
    expect_no_completion(&a);
    require(ibv_destroy_qp(twin.qp) == 0);
}

static void fetch_last_wqe_event(struct ibv_async_event *event)
{
    connect_pair((struct softib_config){0}, (struct peer_options){.shared_receives = true});
    require(peer_modify(&a, IBV_QPS_ERR, 0) == 0);
    require(ibv_get_async_event(a.context, event) == 0);
    assert_int_equal(event->event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
}

TEST(destroy_with_an_unacknowledged_event_is_reported)
{
    struct ibv_async_event event;

    fetch_last_wqe_event(&event);
    assert_int_equal(ibv_destroy_qp(a.qp), EDEADLK);
    expect_misuse("ibv_destroy_qp: this would sleep for ever");
    ibv_ack_async_event(&event);
    ibv_ack_async_event(&event);
    expect_misuse("more events were acknowledged than fetched");
}

static void *destroy_qp_of_a(UNUSED void *argument)
{
    if (ibv_destroy_qp(a.qp) == 0)
        a.qp = NULL;
    return NULL;
}

TEST(destroy_waits_for_another_thread_to_acknowledge)
{
    struct ibv_async_event event;
    pthread_t thread;

    fetch_last_wqe_event(&event);
    require(pthread_create(&thread, NULL, destroy_qp_of_a, NULL) == 0);
    usleep(20 * MILLISECOND);
    assert_int_equal(softib_stats().qps, 2);
    ibv_ack_async_event(&event);
    pthread_join(thread, NULL);
    assert_null(a.qp);
}

TEST(unfetched_events_die_with_their_qp)
{
    connect_pair((struct softib_config){0}, (struct peer_options){.shared_receives = true});
    require(peer_modify(&a, IBV_QPS_ERR, 0) == 0);
    assert_true(is_readable(a.context->async_fd));
    destroy_qp_of_a(NULL);
    expect_no_event(&a);
}

TEST(reads_in_flight_are_limited_by_the_responder)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    b.attr.max_dest_rd_atomic = 2;
    peer_connect(&a, &b);
    for (int i = 0; i < 3; i++)
        post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_misuse("max_dest_rd_atomic");
    expect_event(&b, IBV_EVENT_QP_REQ_ERR);
}

TEST(requester_keeps_to_its_own_read_limit)
{
    connect_plain_pair();
    for (int i = 0; i < 8; i++)
        post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 8));
    for (int i = 0; i < 8; i++)
        expect_completion(&a, IBV_WC_SUCCESS);
}

TEST(inline_is_limited_and_not_for_reads)
{
    struct work work;

    connect_plain_pair();
    work = write_of(65);
    work.wr.send_flags |= IBV_SEND_INLINE;
    assert_int_equal(try_post(&a, work), ENOMEM);
    expect_misuse("65 inline bytes");
    work.sge.length = 8;
    work.wr.opcode = IBV_WR_RDMA_READ;
    assert_int_equal(try_post(&a, work), EINVAL);
    expect_misuse("only sends and writes can be inline");
}

TEST(path_mtus_must_match)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    b.attr.path_mtu = IBV_MTU_512;
    peer_connect(&a, &b);
    expect_working(&a, &b);
    post(&a, write_of(513));
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_misuse("different path MTUs");
}

TEST(lkey_is_no_rkey)
{
    struct work work;

    connect_plain_pair();
    work = write_of(8);
    work.wr.wr.rdma.rkey = b.mr->lkey;
    post(&a, work);
    expect_completion(&a, IBV_WC_REM_ACCESS_ERR);
    expect_misuse("the rkey names no memory region");
}

TEST(lock_limit_counts_overlaps_and_whole_pages)
{
    struct ibv_mr *mr;

    open_pair((struct softib_config){0}, (struct peer_options){0});
    require(softib_set_lock_limit(0, BUFFER_SIZE + getpagesize()) == 0);
    mr = ibv_reg_mr(a.pd, a.buffer, 1, 0);
    require(mr);
    assert_null(ibv_reg_mr(a.pd, a.buffer, 1, 0));
    assert_int_equal(errno, ENOMEM);
    require(ibv_dereg_mr(mr) == 0);
    mr = ibv_reg_mr(a.pd, a.buffer, 1, 0);
    require(mr && ibv_dereg_mr(mr) == 0);
    mr = ibv_reg_mr(b.pd, b.buffer, BUFFER_SIZE, 0);
    require(mr && ibv_dereg_mr(mr) == 0);
}

TEST(ud_send_error_stops_only_the_send_queue)
{
    connect_pair((struct softib_config){0}, (struct peer_options){.datagram = true});
    post(&a, work_for(&a, &b, IBV_WR_SEND, 4097));
    expect_completion(&a, IBV_WC_LOC_LEN_ERR);
    expect_misuse("above the port's MTU");
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    expect_completion(&a, IBV_WC_WR_FLUSH_ERR);
    post_receive(&a, 0, 0, 100);
    post(&b, work_for(&b, &a, IBV_WR_SEND, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
    require(peer_modify(&a, IBV_QPS_RTS, 0) == 0);
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(transition_names_the_attribute),
        FABRIC_TEST(ports_must_agree),
        FABRIC_TEST(privileged_qkey_is_refused),
        FABRIC_TEST(one_polled_completion_frees_the_slots_before_it),
        FABRIC_TEST(receive_slot_is_freed_by_the_poll),
        FABRIC_TEST(overrun_is_terminal),
        FABRIC_TEST(resize_makes_room),
        FABRIC_TEST(error_completion_has_garbage_in_its_undefined_fields),
        FABRIC_TEST(reset_erases_only_its_own_completions),
        FABRIC_TEST(destroy_with_an_unacknowledged_event_is_reported),
        FABRIC_TEST(destroy_waits_for_another_thread_to_acknowledge),
        FABRIC_TEST(unfetched_events_die_with_their_qp),
        FABRIC_TEST(reads_in_flight_are_limited_by_the_responder),
        FABRIC_TEST(requester_keeps_to_its_own_read_limit),
        FABRIC_TEST(inline_is_limited_and_not_for_reads),
        FABRIC_TEST(path_mtus_must_match),
        FABRIC_TEST(lkey_is_no_rkey),
        FABRIC_TEST(lock_limit_counts_overlaps_and_whole_pages),
        FABRIC_TEST(ud_send_error_stops_only_the_send_queue),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
