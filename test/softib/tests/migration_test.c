/* Automatic path migration. */
#include "virtual_time.h"

static uint16_t lid_of(const struct peer *peer, int port)
{
    struct ibv_port_attr attr;

    require(ibv_query_port(peer->context, port, &attr) == 0);
    return attr.lid;
}

static void load_alternate(struct peer *peer, const struct peer *remote, int port, int offset)
{
    peer->attr.alt_ah_attr = (struct ibv_ah_attr){
        .dlid = lid_of(remote, port) + offset,
        .src_path_bits = offset,
        .port_num = port,
    };
    peer->attr.alt_port_num = port;
    peer->attr.alt_timeout = peer->attr.timeout;
    peer->attr.path_mig_state = IBV_MIG_REARM;
    require(peer_modify(peer, IBV_QPS_RTS, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE) == 0);
}

static void expect_both(enum ibv_mig_state state)
{
    assert_int_equal(peer_query(&a).path_mig_state, state);
    assert_int_equal(peer_query(&b).path_mig_state, state);
}

static void arm(int port, int offset)
{
    load_alternate(&a, &b, port, offset);
    load_alternate(&b, &a, port, offset);
    expect_working(&a, &b);
    expect_both(IBV_MIG_ARMED);
}

static void connect_dual_port_pair(void)
{
    connect_pair((struct softib_config){.ports = 2, .lmc = 1}, (struct peer_options){0});
}

static int request_state(struct peer *peer, enum ibv_mig_state state)
{
    peer->attr.path_mig_state = state;
    return peer_modify(peer, IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE);
}

static void expect_migrated_to(int port)
{
    expect_event(&a, IBV_EVENT_PATH_MIG);
    expect_event(&b, IBV_EVENT_PATH_MIG);
    expect_both(IBV_MIG_MIGRATED);
    assert_int_equal(peer_query(&a).port_num, port);
    assert_int_equal(peer_query(&b).ah_attr.port_num, port);
}

TEST(idle_qp_never_arms)
{
    connect_dual_port_pair();
    load_alternate(&a, &b, 2, 0);
    load_alternate(&b, &a, 2, 0);
    softib_advance(60 * SECOND);
    expect_both(IBV_MIG_REARM);
    expect_working(&b, &a);
    expect_both(IBV_MIG_ARMED);
    expect_no_event(&a);
}

TEST(one_end_cannot_arm_alone)
{
    connect_dual_port_pair();
    load_alternate(&a, &b, 2, 0);
    expect_working(&a, &b);
    expect_working(&b, &a);
    assert_int_equal(peer_query(&a).path_mig_state, IBV_MIG_REARM);
    assert_int_equal(request_state(&a, IBV_MIG_ARMED), EINVAL);
    expect_misuse("only the adapter arms");
    assert_int_equal(request_state(&a, IBV_MIG_MIGRATED), EINVAL);
    expect_misuse("only an armed QP can migrate");
    assert_int_equal(request_state(&b, IBV_MIG_REARM), EINVAL);
    expect_misuse("needs an alternate path");
}

TEST(migration_follows_the_last_retry_and_can_be_repeated)
{
    connect_dual_port_pair();
    for (int round = 0; round < 4; round++) {
        struct softib_port old = {round / 2, 0, 1 + round % 2};

        arm(3 - old.port, 0);
        require(softib_set_cable(old, SOFTIB_CUT_BOTH) == 0);
        post(&a, work_for(&a, &b, IBV_WR_RDMA_READ, BUFFER_SIZE));
        softib_advance(7 * TIMEOUT - 2);
        expect_no_completion(&a);
        softib_advance(2);
        expect_migrated_to(3 - old.port);
        expect_completion(&a, IBV_WC_SUCCESS);
        require(softib_set_cable(old, SOFTIB_MENDED) == 0);
    }
    assert_int_equal(softib_stats().migrations, 8);
}

TEST(software_migrates_at_once)
{
    connect_dual_port_pair();
    arm(2, 0);
    require(softib_set_cable(PORT_A, SOFTIB_CUT_BOTH) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    require(request_state(&a, IBV_MIG_MIGRATED) == 0);
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_migrated_to(2);
    assert_int_equal(softib_now(), 0);
    /* The adapter may always have been quicker than the software. */
    assert_int_equal(request_state(&b, IBV_MIG_MIGRATED), 0);
    expect_no_event(&b);
}

TEST(passive_end_waits_for_a_packet)
{
    connect_dual_port_pair();
    arm(2, 0);
    require(request_state(&a, IBV_MIG_MIGRATED) == 0);
    softib_advance(SECOND);
    assert_int_equal(peer_query(&b).path_mig_state, IBV_MIG_ARMED);
    expect_working(&a, &b);
    expect_migrated_to(2);
}

TEST(both_ends_migrate_at_once)
{
    connect_dual_port_pair();
    arm(2, 0);
    require(request_state(&a, IBV_MIG_MIGRATED) == 0);
    require(request_state(&b, IBV_MIG_MIGRATED) == 0);
    expect_working(&b, &a);
    expect_migrated_to(2);
    expect_no_event(&a);
}

TEST(atomic_survives_a_migration_over_lmc)
{
    connect_dual_port_pair();
    arm(1, 1);
    *(uint64_t *)b.buffer = 10;
    require(softib_set_route_cut(PORT_A, 0, true) == 0);
    post(&a, work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
    expect_migrated_to(1);
    assert_int_equal(peer_query(&a).ah_attr.dlid, b.port.lid + 1);
    assert_int_equal(*(uint64_t *)a.buffer, 10);
    assert_int_equal(*(uint64_t *)b.buffer, 11);
}

TEST(armed_qp_takes_a_new_alternate)
{
    connect_dual_port_pair();
    arm(1, 1);
    load_alternate(&a, &b, 2, 0);
    assert_int_equal(peer_query(&a).path_mig_state, IBV_MIG_REARM);
    arm(2, 0);
    require(request_state(&b, IBV_MIG_MIGRATED) == 0);
    expect_working(&b, &a);
    expect_migrated_to(2);
}

TEST(mismatched_alternates_fail_only_when_used)
{
    connect_dual_port_pair();
    load_alternate(&a, &b, 2, 0);
    load_alternate(&b, &a, 2, 1);
    expect_working(&a, &b);
    require(request_state(&a, IBV_MIG_MIGRATED) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    expect_event(&b, IBV_EVENT_PATH_MIG_ERR);
    expect_no_event(&b);
}

TEST(second_fault_before_rearming_is_fatal)
{
    connect_dual_port_pair();
    arm(2, 0);
    require(softib_set_cable(PORT_A, SOFTIB_CUT_BOTH) == 0);
    require(softib_set_cable((struct softib_port){0, 0, 2}, SOFTIB_CUT_BOTH) == 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
    expect_event(&a, IBV_EVENT_PATH_MIG);
    expect_no_event(&b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(idle_qp_never_arms),
        FABRIC_TEST(one_end_cannot_arm_alone),
        FABRIC_TEST(migration_follows_the_last_retry_and_can_be_repeated),
        FABRIC_TEST(software_migrates_at_once),
        FABRIC_TEST(passive_end_waits_for_a_packet),
        FABRIC_TEST(both_ends_migrate_at_once),
        FABRIC_TEST(atomic_survives_a_migration_over_lmc),
        FABRIC_TEST(armed_qp_takes_a_new_alternate),
        FABRIC_TEST(mismatched_alternates_fail_only_when_used),
        FABRIC_TEST(second_fault_before_rearming_is_fatal),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
