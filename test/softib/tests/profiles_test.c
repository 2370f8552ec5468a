/* What sets each profile apart. */
#include <byteswap.h>

#include "virtual_time.h"

static struct ibv_device_attr connect_profile(const char *name)
{
    struct ibv_device_attr device;

    connect_pair((struct softib_config){.profile = name}, (struct peer_options){0});
    require(ibv_query_device(a.context, &device) == 0);
    return device;
}

static bool promises_order(void)
{
    return ibv_query_qp_data_in_order(b.qp, IBV_WR_RDMA_WRITE, 0);
}

static bool can_create_qp(struct ibv_qp_cap cap)
{
    struct ibv_qp_init_attr init = {
        .send_cq = a.cq, .recv_cq = a.cq, .cap = cap, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(a.pd, &init);

    return qp && ibv_destroy_qp(qp) == 0;
}

TEST(modern_promises_order_in_rts)
{
    open_pair((struct softib_config){0}, (struct peer_options){0});
    assert_false(promises_order());
    peer_connect(&a, &b);
    assert_true(promises_order());
    assert_true(can_create_qp((struct ibv_qp_cap){.max_inline_data = 512}));
    assert_false(can_create_qp((struct ibv_qp_cap){.max_inline_data = 513}));
}

TEST(dual_port_has_two_ports_and_promises_nothing)
{
    assert_int_equal(connect_profile("dual-port").phys_port_cnt, 2);
    assert_false(promises_order());
    assert_int_equal(a.port.active_mtu, IBV_MTU_2048);
}

TEST(roce_has_holes_and_needs_gids)
{
    struct ibv_gid_entry entry;

    connect_profile("roce");
    assert_int_equal(a.port.link_layer, IBV_LINK_LAYER_ETHERNET);
    assert_int_equal(ibv_query_gid_ex(a.context, 1, 0, &entry, 0), ENODATA);
    assert_int_not_equal(a.gid.gid_index, b.gid.gid_index);
    assert_int_equal(a.gid.gid_type, IBV_GID_TYPE_ROCE_V2);
    expect_working(&a, &b);
    assert_null(ibv_create_ah(a.pd, &(struct ibv_ah_attr){.port_num = 1}));
    expect_misuse("needs is_global");
}

TEST(unordered_shows_the_last_byte_before_the_first)
{
    connect_profile("unordered");
    assert_false(promises_order());
    fill_pattern(a.buffer, 64, 0);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 64));
    assert_int_equal(b.buffer[63], a.buffer[63]);
    assert_int_equal(b.buffer[0], 0);
    expect_no_completion(&a);
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_memory_equal(a.buffer, b.buffer, 64);
}

TEST(no_srq_refuses_one)
{
    assert_int_equal(connect_profile("no-srq").max_srq, 0);
    assert_null(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {8, 1, 0}}));
    assert_int_equal(errno, EOPNOTSUPP);
}

TEST(no_inline_has_one_scatter_entry)
{
    assert_int_equal(connect_profile("no-inline").max_sge, 1);
    assert_true(can_create_qp((struct ibv_qp_cap){.max_send_sge = 1}));
    assert_false(can_create_qp((struct ibv_qp_cap){.max_send_sge = 2}));
    assert_false(can_create_qp((struct ibv_qp_cap){.max_inline_data = 1}));
}

TEST(no_atomics_refuses_them)
{
    assert_int_equal(connect_profile("no-atomics").atomic_cap, IBV_ATOMIC_NONE);
    assert_int_equal(try_post(&a, work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8)), EINVAL);
    expect_misuse("no atomics");
}

TEST(swapped_atomics_swap_only_the_reply)
{
    assert_int_equal(connect_profile("swapped-atomics").atomic_cap, IBV_ATOMIC_HCA);
    *(uint64_t *)b.buffer = 5;
    post(&a, work_for(&a, &b, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_int_equal(*(uint64_t *)a.buffer, bswap_64(5));
    assert_int_equal(*(uint64_t *)b.buffer, 6);
}

TEST(tiny_limits_queues_and_messages)
{
    assert_int_equal(connect_profile("tiny").max_qp_wr, 16);
    assert_false(can_create_qp((struct ibv_qp_cap){.max_send_wr = 17}));
    assert_null(ibv_create_cq(a.context, 1025, NULL, NULL, 0));
    assert_int_equal(a.port.max_msg_sz, MIB);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, MIB + 1));
    expect_completion(&a, IBV_WC_LOC_LEN_ERR);
    expect_misuse("above the port's max_msg_sz");
}

TEST(unknown_has_no_speed_but_works)
{
    connect_profile("unknown");
    assert_int_equal(a.port.active_speed, 0);
    expect_working(&a, &b);
}

TEST(unopenable_lists_a_device_that_stays_shut)
{
    struct ibv_device **list;
    int count;

    connect_profile("unopenable");
    list = ibv_get_device_list(&count);
    require(list && count == 2);
    assert_null(ibv_open_device(list[0]));
    assert_int_equal(errno, EACCES);
    ibv_free_device_list(list);
    expect_working(&a, &b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FABRIC_TEST(modern_promises_order_in_rts),
        FABRIC_TEST(dual_port_has_two_ports_and_promises_nothing),
        FABRIC_TEST(roce_has_holes_and_needs_gids),
        FABRIC_TEST(unordered_shows_the_last_byte_before_the_first),
        FABRIC_TEST(no_srq_refuses_one),
        FABRIC_TEST(no_inline_has_one_scatter_entry),
        FABRIC_TEST(no_atomics_refuses_them),
        FABRIC_TEST(swapped_atomics_swap_only_the_reply),
        FABRIC_TEST(tiny_limits_queues_and_messages),
        FABRIC_TEST(unknown_has_no_speed_but_works),
        FABRIC_TEST(unopenable_lists_a_device_that_stays_shut),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
