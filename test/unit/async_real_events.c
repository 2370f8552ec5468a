/*
 * Real events from a Soft-RoCE device, for a host of scripts/cluster: it changes the netdev.
 *
 *   async_real_events DEVICE NETDEV
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "async/device.h"
#include "common/verbs/device.h"
#include "test/unit/unit.h"

static const char *device_name, *netdev;
static struct async_base base;
static struct ibv_context *context;
static struct async_device *device;

static struct {
    enum ibv_event_type type;
    bool seen;
    struct async_event event;
    pthread_t thread;
    struct ibv_srq *srq_to_destroy;
    struct ibv_qp *qp_to_destroy;
} awaited;

static void on_event(UNUSED void *argument, const struct async_event *event)
{
    if (event->type != awaited.type || awaited.seen)
        return;
    awaited.seen = true;
    awaited.event = *event;
    awaited.thread = pthread_self();
    /* This would sleep for ever if the event had not been acknowledged. */
    if (awaited.srq_to_destroy) {
        assert_int_equal(ibv_destroy_qp(awaited.qp_to_destroy), 0);
        assert_int_equal(ibv_destroy_srq(awaited.srq_to_destroy), 0);
        awaited.srq_to_destroy = NULL;
    }
}

static void await(enum ibv_event_type type, enum async_action action)
{
    uint64_t deadline = async_now(&base) + 20 * SECOND;
    struct stat tasks;

    awaited.type = type;
    awaited.seen = false;
    while (!awaited.seen && async_now(&base) < deadline)
        async_poll(&base);
    assert_true(awaited.seen);
    assert_int_equal(awaited.event.action, action);
    assert_int_equal(awaited.event.port, action == ASYNC_PORT_CHANGED);
    assert_true(pthread_equal(awaited.thread, pthread_self()));
    /* A folder has two links, and one more for each folder in it: here, for each thread. */
    assert_int_equal(stat("/proc/self/task", &tasks), 0);
    assert_int_equal(tasks.st_nlink, 3);
}

static void ip(const char *arguments)
{
    char command[128];

    async_run(&base); /* so that an earlier event is not taken for this one's */
    snprintf(command, sizeof(command), "ip %s dev %s", arguments, netdev);
    assert_int_equal(system(command), 0);
}

/* Soft-RoCE has no XRC, but the kernel's command is the same for every kind of queue pair. */
static void a_queue_pair_is_destroyed_behind_the_provider(UNUSED void **state)
{
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    static struct ibv_qp *qp; /* its provider's part is never freed */

    assert_non_null(qp = ibv_create_qp(pd, &wanted));
    assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
    assert_int_equal(device_close_opened_qp(qp, device_is_mlx5(qp->context)), 0);
    assert_int_equal(ibv_destroy_cq(cq), 0);
    assert_int_equal(ibv_dealloc_pd(pd), 0);
}

static void gid_changes(UNUSED void **state)
{
    ip("address add 198.51.100.1/32");
    await(IBV_EVENT_GID_CHANGE, ASYNC_PORT_CHANGED);
    ip("address del 198.51.100.1/32");
    await(IBV_EVENT_GID_CHANGE, ASYNC_PORT_CHANGED);
}

static void port_goes_down_and_up(UNUSED void **state)
{
    ip("link set down");
    await(IBV_EVENT_PORT_ERR, ASYNC_PORT_CHANGED);
    ip("link set up");
    await(IBV_EVENT_PORT_ACTIVE, ASYNC_PORT_CHANGED);
}

static void connect_to_itself(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = 1, .hop_limit = 1}},
    };

    assert_int_equal(ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid), 0);
    assert_int_equal(
        ibv_modify_qp(qp, &attr,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        0);
    attr.qp_state = IBV_QPS_RTR;
    assert_int_equal(ibv_modify_qp(qp, &attr,
                                   IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                       IBV_QP_MIN_RNR_TIMER),
                     0);
    attr.qp_state = IBV_QPS_RTS;
    assert_int_equal(ibv_modify_qp(qp, &attr,
                                   IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
                                       IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                       IBV_QP_MAX_QP_RD_ATOMIC),
                     0);
}

static void srq_reaches_its_limit_and_is_destroyed_by_the_handler(UNUSED void **state)
{
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    struct ibv_qp_init_attr init = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .srq = srq,
                                    .cap = {.max_send_wr = 4, .max_send_sge = 1},
                                    .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    struct ibv_recv_wr receive = {0}, *bad_receive;
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *bad_send;

    assert_non_null(qp);
    connect_to_itself(qp);
    for (int i = 0; i < 2; i++)
        assert_int_equal(ibv_post_srq_recv(srq, &receive, &bad_receive), 0);
    assert_int_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT), 0);
    assert_int_equal(ibv_post_send(qp, &send, &bad_send), 0);

    awaited.qp_to_destroy = qp;
    awaited.srq_to_destroy = srq;
    await(IBV_EVENT_SRQ_LIMIT_REACHED, ASYNC_SRQ_LOW);
    assert_int_equal(ibv_destroy_cq(cq), 0);
    assert_int_equal(ibv_dealloc_pd(pd), 0);
}

static int open_device(UNUSED void **state)
{
    struct ibv_device **list = ibv_get_device_list(NULL);

    if (!list)
        return -1;
    for (size_t i = 0; list[i]; i++)
        if (strcmp(ibv_get_device_name(list[i]), device_name) == 0)
            context = ibv_open_device(list[i]);
    ibv_free_device_list(list);
    if (!context || async_init(&base, NULL))
        return -1;
    device = async_device_add(&base, context, on_event, NULL);
    return device ? 0 : -1;
}

static int close_device(UNUSED void **state)
{
    if (!device)
        return -1;
    async_device_remove(device);
    async_fini(&base);
    return ibv_close_device(context);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(srq_reaches_its_limit_and_is_destroyed_by_the_handler),
        cmocka_unit_test(a_queue_pair_is_destroyed_behind_the_provider),
        cmocka_unit_test(gid_changes),
        cmocka_unit_test(port_goes_down_and_up),
    };

    if (argc != 3) {
        fprintf(stderr, "usage: %s DEVICE NETDEV\n", argv[0]);
        return 2;
    }
    device_name = argv[1];
    netdev = argv[2];
    return cmocka_run_group_tests(tests, open_device, close_device);
}
