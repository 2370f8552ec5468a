/*
 * What needs the adapter and the kernel: QPs that are reset or destroyed with CQEs still unread,
 * and the proof at start-up. Each kind of CQ must give the same results.
 */
#include <dlfcn.h>
#include <time.h>

#include "common/verbs/direct_proof.h"
#include "common/verbs/loopback.h"
#include "test/direct/device.h"

enum { MANY_QPS = 40, SRQ_DEPTH = 3, PATIENCE_SECONDS = 20 };

static struct device device;
static struct cq cq;
static struct ibv_srq *srq;
static struct ibv_mr *mr;
static char bytes[2][256];

static int start(void **state)
{
    device_start(&device);
    require(mr = ibv_reg_mr(device.pd, bytes, sizeof bytes, ALL_ACCESS));
    require(cq_open(&cq, device.pd, 32, *(enum cq_kind *)*state, LONG_CQE));
    require(srq = cq_create_srq(&cq, SRQ_DEPTH, NULL));
    return 0;
}

static int stop(void **state UNUSED)
{
    assert_int_equal(ibv_destroy_srq(srq), 0);
    cq_close(&cq);
    assert_int_equal(ibv_dereg_mr(mr), 0);
    device_stop(&device);
    return 0;
}

/* Sends to itself, and has the adapter finish. The send gets `id`, and its receive the next. */
static void send_to_itself(struct ibv_qp *qp, uint64_t id)
{
    struct wr_head head = {qp, id, {(uintptr_t)bytes[0], 24, mr->lkey}, .flags = IBV_SEND_SIGNALED};
    void (*rest)(void) = __extension__(void (*)(void)) dlsym(RTLD_DEFAULT, "softib_rest");
    struct recv_wr recv;

    recv_wr_init(&recv, id + 1, (struct ibv_sge){(uintptr_t)bytes[1], sizeof *bytes, mr->lkey});
    assert_int_equal(qp->srq ? post_srq_recvs(srq, &recv) : post_recvs(qp, &recv), 0);
    assert_int_equal(post_send(&head), 0);
    require(rest);
    rest();
}

static void expect_only(uint64_t id)
{
    struct ibv_wc wcs[8];

    assert_int_equal(poll_cqes(&cq, wcs, ARRAY_LENGTH(wcs)), 2);
    assert_true(wcs[0].status == IBV_WC_SUCCESS && wcs[1].status == IBV_WC_SUCCESS);
    assert_int_equal(MIN(wcs[0].wr_id, wcs[1].wr_id), id);
    assert_int_equal(MAX(wcs[0].wr_id, wcs[1].wr_id), id + 1);
}

/* There are more rounds than the SRQ has WQEs, so those of the erased CQEs must come back. */
TEST(a_destroyed_qp_takes_its_cqes_along)
{
    struct ibv_qp *stays = device_qp(&device, &cq, IBV_QPT_RC, srq);

    for (uint64_t id = 0; id < 400; id += 10) {
        struct ibv_qp *goes = device_qp(&device, &cq, IBV_QPT_RC, id % 20 ? srq : NULL);

        send_to_itself(goes, id);
        send_to_itself(stays, id + 2);
        send_to_itself(goes, id + 4);
        assert_true(qp_destroy(goes));
        expect_only(id + 2);
    }
    assert_true(qp_destroy(stays));
}

TEST(a_qp_starts_afresh_after_reset)
{
    struct ibv_qp *qp = device_qp(&device, &cq, IBV_QPT_RC, NULL);

    for (uint64_t id = 0; id < 50; id += 10) {
        send_to_itself(qp, id);
        assert_int_equal(qp_enter(qp, IBV_QPS_RESET), 0);
        assert_true(loopback_connect(qp, &device.port, (struct loopback_options){0}));
        send_to_itself(qp, id + 2);
        expect_only(id + 2);
    }
    assert_true(qp_destroy(qp));
}

TEST(each_of_many_qps_gets_its_own_completions)
{
    struct ibv_qp *qps[MANY_QPS];

    for (int i = 0; i < MANY_QPS; i++)
        qps[i] = device_qp(&device, &cq, IBV_QPT_RC, i % 2 ? srq : NULL);
    for (uint64_t i = 0; i < MANY_QPS; i++) {
        send_to_itself(qps[i], 2 * i);
        expect_only(2 * i);
        assert_true(qp_destroy(qps[i]));
    }
}

static const char *prove(void)
{
    return direct_prove(device.pd, &device.port, &device.abilities, LONG_CQE);
}

static void run(const char *command)
{
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

TEST(the_proof_passes_only_on_a_path_that_works)
{
    assert_null(prove());
    run("softib port 0/mlx5_0:1 down");

    time_t before = time(NULL);
    assert_non_null(prove());
    assert_in_range(time(NULL) - before, 0, PATIENCE_SECONDS);
    run("softib port 0/mlx5_0:1 up");
}

/* MLX5_SHUT_UP_BF gives QPs the register that they get on a host without write-combining. */
TEST(without_a_thread_domain_only_plain_doorbells_will_do)
{
    for (int has_blueflame = 0; has_blueflame < 2; has_blueflame++) {
        setenv("MLX5_SHUT_UP_BF", has_blueflame ? "0" : "1", true);
        device_start(&device);
        verbs_get_ctx(device.context)->alloc_td = NULL;
        assert_int_equal(prove() != NULL, has_blueflame);
        device_stop(&device);
    }
}

#define ON(kind, name)                                                                             \
    {                                                                                              \
#name " (" #kind ")", name, start, stop, &(enum cq_kind)                                   \
        {                                                                                          \
            kind                                                                                   \
        }                                                                                          \
    }
#define ON_EACH_KIND(name) ON(CQ_PLAIN, name), ON(CQ_LOCKLESS, name), ON(CQ_DIRECT, name)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EACH_KIND(a_destroyed_qp_takes_its_cqes_along),
        ON_EACH_KIND(a_qp_starts_afresh_after_reset),
        ON_EACH_KIND(each_of_many_qps_gets_its_own_completions),
        cmocka_unit_test(without_a_thread_domain_only_plain_doorbells_will_do),
        ON(CQ_PLAIN, the_proof_passes_only_on_a_path_that_works),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
