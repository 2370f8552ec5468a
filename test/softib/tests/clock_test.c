/* The virtual clock, steps, chaos and counters: what a sweep stands on. */
#include <pthread.h>

#include "virtual_time.h"

/* Jumps from timer to timer until `a` has a completion, and returns the time. */
static uint64_t time_of_completion(enum ibv_wc_status status)
{
    struct ibv_wc wc;

    for (int timers = 0; ibv_poll_cq(a.cq, 1, &wc) == 0; timers++) {
        require(timers < 100 && softib_next_timer() != UINT64_MAX);
        softib_advance(softib_next_timer() - softib_now());
    }
    assert_int_equal(wc.status, status);
    return softib_now();
}

TEST(retries_take_the_time_that_the_qp_says)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    a.attr.timeout = 10;
    a.attr.retry_cnt = 7;
    peer_connect(&a, &b);
    require(softib_set_cable(PORT_A, SOFTIB_CUT_OUT) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    assert_int_equal(time_of_completion(IBV_WC_RETRY_EXC_ERR), howmany(8 * (4096 << 10), 1000));
    assert_int_equal(softib_stats().retries, 7);
}

TEST(timeout_of_zero_waits_for_ever)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    a.attr.timeout = 0;
    peer_connect(&a, &b);
    require(softib_set_cable(PORT_A, SOFTIB_CUT_OUT) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    assert_true(softib_next_timer() == UINT64_MAX);
    expect_no_completion(&a);
}

TEST(rnr_takes_the_time_that_the_receiver_says)
{
    static const struct {
        int code;
        uint64_t delay;
    } timers[] = {{0, 655360}, {1, 10}, {2, 20}, {7, 120}, {12, 640}, {25, 61440}, {31, 491520}};

    for (size_t i = 0; i < ARRAY_LENGTH(timers); i++) {
        if (i)
            end_fabric(NULL);
        open_pair((struct softib_config){0}, (struct peer_options){0});
        a.attr.rnr_retry = 3;
        b.attr.min_rnr_timer = timers[i].code;
        peer_connect(&a, &b);
        post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
        assert_int_equal(time_of_completion(IBV_WC_RNR_RETRY_EXC_ERR), 3 * timers[i].delay);
    }
}

TEST(unlimited_rnr_keeps_its_rhythm_without_polling)
{
    enum { RNR_DELAY = 640, ROUNDS = 100000 };
    uint64_t steps;

    connect_plain_pair();
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    steps = softib_steps();
    softib_advance(ROUNDS * RNR_DELAY - 5);
    assert_true(softib_steps() - steps < ROUNDS / 20);
    post_receive(&b, 0, 0, 8);
    assert_int_equal(time_of_completion(IBV_WC_SUCCESS), ROUNDS * RNR_DELAY);
    assert_int_equal(softib_stats().rnrs, ROUNDS);
}

TEST(starved_sender_notices_a_dead_peer)
{
    connect_plain_pair();
    post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
    require(softib_set_cable(PORT_B, SOFTIB_CUT_BOTH) == 0);
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
}

static void cut_at_step(uint64_t step, enum softib_step kind, void *chosen_step)
{
    if (step == *(uint64_t *)chosen_step) {
        assert_int_equal(kind, SOFTIB_STEP_SEND);
        softib_set_cable(PORT_A, SOFTIB_CUT_BOTH);
    }
}

TEST(hook_injects_a_fault_inside_a_chain)
{
    struct work first, second;
    uint64_t step;

    connect_plain_pair();
    first = second = work_for(&a, &b, IBV_WR_RDMA_WRITE, 8);
    second.wr.sg_list = &second.sge;
    first.wr.next = &second.wr;
    step = softib_steps() + 2;
    softib_set_step_hook(cut_at_step, &step);
    post(&a, first);
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    softib_set_step_hook(NULL, NULL);
}

TEST(counters_follow_the_work_and_the_objects)
{
    struct softib_stats stats;

    connect_pair((struct softib_config){0}, (struct peer_options){.shared_receives = true});
    post_receive(&b, 0, 0, 100);
    post(&a, work_for(&a, &b, IBV_WR_SEND, 100));
    post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, 20));
    stats = softib_stats();
    assert_int_equal(stats.work_requests, 2);
    assert_int_equal(stats.receives, 1);
    assert_int_equal(stats.completions, 3);
    assert_int_equal(stats.bytes, 120);
    assert_int_equal(stats.registered_bytes, 2 * BUFFER_SIZE);
    assert_true(stats.contexts == 2 && stats.pds == 2 && stats.mrs == 2 && stats.cqs == 2 &&
                stats.channels == 2 && stats.srqs == 2 && stats.qps == 2 && stats.ahs == 0);
}

TEST(chaos_waits_for_the_first_connection)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    assert_int_equal(softib_start_chaos(1, "port,gremlin"), EINVAL);
    require(softib_start_chaos(1, NULL) == 0);
    peer_connect(&a, &a);
    softib_advance(10 * SECOND);
    assert_int_equal(softib_stats().faults, 0);
    require(peer_modify(&a, IBV_QPS_RESET, 0) == 0);
    peer_enter_init(&a);
    peer_connect(&a, &b);
    for (int second = 0; second < 300; second++) {
        uint64_t before = softib_stats().faults;

        softib_advance(SECOND);
        assert_true(softib_stats().faults > before);
    }
}

/* Returns a digest of when the port of `a` was down, which is never for two seconds on end. */
static uint64_t watch_port_chaos(uint64_t seed)
{
    uint64_t digest = 0, down_since = 0;

    open_pair((struct softib_config){.seed = seed}, (struct peer_options){0});
    require(softib_start_chaos(10, "port,late") == 0);
    peer_connect(&a, &b);
    while (softib_now() < 100 * SECOND) {
        struct ibv_async_event event;

        softib_advance(MIN(softib_next_timer() - softib_now(), SECOND));
        while (ibv_get_async_event(a.context, &event) == 0) {
            down_since = event.event_type == IBV_EVENT_PORT_ERR ? softib_now() : 0;
            digest = digest * 31 + softib_now();
            ibv_ack_async_event(&event);
        }
        assert_true(!down_since || softib_now() - down_since < 2 * SECOND);
    }
    assert_true(softib_stats().faults >= 1000);
    return digest;
}

TEST(chaos_heals_and_replays_its_seed)
{
    uint64_t first = watch_port_chaos(1);

    end_fabric(NULL);
    assert_true(watch_port_chaos(1) == first);
    end_fabric(NULL);
    assert_true(watch_port_chaos(2) != first);
}

TEST(bad_configuration_makes_no_fabric)
{
    assert_int_equal(softib_create(&(struct softib_config){.profile = "none"}), EINVAL);
    assert_int_equal(softib_create(&(struct softib_config){.hosts = -1}), EINVAL);
    assert_int_equal(softib_create(&(struct softib_config){.profile = "roce", .lmc = 1}), EINVAL);
    assert_null(ibv_get_device_list(NULL));
    connect_plain_pair();
    assert_int_equal(softib_create(&(struct softib_config){0}), EBUSY);
    assert_int_equal(softib_set_host(2), EINVAL);
    assert_int_equal(softib_set_port_up((struct softib_port){0, 0, 2}, false), EINVAL);
    expect_working(&a, &b);
}

TEST(each_of_many_fabrics_starts_clean)
{
    for (int i = 0; i < 2000; i++) {
        if (i)
            end_fabric(NULL);
        connect_plain_pair();
        assert_int_equal(softib_now() + softib_stats().bytes, 0);
        expect_working(&a, &b);
        require(softib_set_cable(PORT_A, SOFTIB_CUT_BOTH) == 0);
        post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
        softib_advance(1);
    }
}

static struct peer another_qp_of(const struct peer *peer)
{
    struct ibv_qp_init_attr init = {
        .send_cq = peer->cq, .recv_cq = peer->cq, .cap = peer->cap, .qp_type = IBV_QPT_RC};
    struct peer twin = *peer;

    twin.qp = ibv_create_qp(peer->pd, &init);
    require(twin.qp);
    peer_enter_init(&twin);
    return twin;
}

TEST(ten_thousand_qps_a_host_lose_their_port)
{
    enum { PAIRS = 10000 };
    static struct ibv_qp *qps[2 * PAIRS];

    open_pair((struct softib_config){0}, (struct peer_options){.depth = 128, .cq_entries = PAIRS});
    require(softib_set_port_up(PORT_B, false) == 0);
    for (int i = 0; i < PAIRS; i++) {
        struct peer one = another_qp_of(&a), other = another_qp_of(&b);

        peer_connect(&one, &other);
        post(&one, work_for(&one, &other, IBV_WR_RDMA_WRITE, 8));
        softib_advance(1);
        qps[2 * i] = one.qp;
        qps[2 * i + 1] = other.qp;
    }
    require(softib_set_port_up(PORT_B, true) == 0);
    for (int i = 0; i < PAIRS; i++)
        assert_int_equal(expect_completion(&a, IBV_WC_SUCCESS).qp_num, qps[2 * i]->qp_num);
    for (int i = 0; i < 2 * PAIRS; i++)
        require(ibv_destroy_qp(qps[i]) == 0);
}

enum { THREADS = 4, ADDS = 5000 };

static void *add_many(UNUSED void *argument)
{
    struct work work = work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
    struct ibv_wc wc;

    for (int i = 0; i < ADDS && try_post(&a, work) == 0; i++)
        ibv_poll_cq(a.cq, 1, &wc);
    return NULL;
}

TEST(threads_share_a_qp)
{
    pthread_t threads[THREADS];

    connect_plain_pair();
    for (int i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, add_many, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(*(uint64_t *)b.buffer, THREADS * ADDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(retries_take_the_time_that_the_qp_says),
        FABRIC_TEST(timeout_of_zero_waits_for_ever),
        FABRIC_TEST(rnr_takes_the_time_that_the_receiver_says),
        FABRIC_TEST(unlimited_rnr_keeps_its_rhythm_without_polling),
        FABRIC_TEST(starved_sender_notices_a_dead_peer),
        FABRIC_TEST(hook_injects_a_fault_inside_a_chain),
        FABRIC_TEST(counters_follow_the_work_and_the_objects),
        FABRIC_TEST(chaos_waits_for_the_first_connection),
        FABRIC_TEST(chaos_heals_and_replays_its_seed),
        FABRIC_TEST(bad_configuration_makes_no_fabric),
        FABRIC_TEST(each_of_many_fabrics_starts_clean),
        FABRIC_TEST(ten_thousand_qps_a_host_lose_their_port),
        FABRIC_TEST(threads_share_a_qp),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
