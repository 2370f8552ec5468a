/*
 * The ConnectX below the real libmlx5, for a client that writes its own WQEs as UCX does. This runs
 * on the profile `bond`.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "remote.h"

#define MLX5_TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, close_pair)

enum { BLOCK = 64, SEGMENT = 16, TEXT_LENGTH = 12 };

/* An RDMA write of one block: inline bytes, and then registered ones. */
struct wqe {
    struct mlx5_wqe_ctrl_seg control;
    struct mlx5_wqe_raddr_seg remote;
    __be32 inline_length;
    char text[TEXT_LENGTH];
    struct mlx5_wqe_data_seg data;
};

static struct peer a, b;
static struct mlx5dv_qp queue;
static struct mlx5dv_cq completions;
static uint32_t posted, polled, rung;
static unsigned long misuses;

static unsigned long counter(const char *name)
{
    FILE *stats = popen("softib stats", "r"); /* NOLINT(cert-env33-c) */
    char line[1024], *word;

    require(stats && fgets(line, sizeof(line), stats) && pclose(stats) == 0);
    word = strstr(line, name);
    require(word);
    return strtoul(word + strlen(name) + 1, NULL, 10);
}

static void expect_misuse(void)
{
    misuses++;
    for (int i = 0; i < 400 && counter("misuses") < misuses; i++)
        let_time_pass(50 * MILLISECOND);
    assert_int_equal(counter("misuses"), misuses);
}

static void rest(void)
{
    union {
        void *symbol;
        void (*function)(void);
    } found = {dlsym(RTLD_DEFAULT, "softib_rest")};

    require(found.function);
    found.function();
}

static int connect_pair(UNUSED void **state)
{
    struct mlx5dv_obj objects = {.qp.out = &queue, .cq.out = &completions};

    peer_open(&a, (struct peer_options){0});
    peer_open(&b, (struct peer_options){0});
    peer_connect(&a, &b);
    fill_pattern(a.buffer, BUFFER_SIZE, 0);
    objects.qp.in = a.qp;
    objects.cq.in = a.cq;
    queue.comp_mask = completions.comp_mask = 0;
    posted = polled = rung = 0;
    return mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ);
}

static int close_pair(UNUSED void **state)
{
    peer_close(&a);
    peer_close(&b);
    assert_int_equal(counter("misuses"), misuses);
    return 0;
}

static struct wqe *write_wqe(uint8_t opcode)
{
    struct wqe *wqe = (struct wqe *)queue.sq.buf + posted % queue.sq.wqe_cnt;

    *wqe = (struct wqe){
        .remote = {.raddr = htobe64((uintptr_t)b.buffer), .rkey = htobe32(b.mr->rkey)},
        .inline_length = htobe32(MLX5_INLINE_SEG | TEXT_LENGTH),
    };
    snprintf(wqe->text, sizeof(wqe->text), "WQE %u", posted % 1000000);
    mlx5dv_set_ctrl_seg(&wqe->control, posted++, opcode, 0, a.qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE,
                        opcode == MLX5_OPCODE_NOP ? 1 : BLOCK / SEGMENT, 0, 0);
    mlx5dv_set_data_seg(&wqe->data, 100, a.mr->lkey, (uintptr_t)a.buffer);
    return wqe;
}

static void update_record(void)
{
    __atomic_store_n(&queue.dbrec[MLX5_SND_DBR], htobe32((uint16_t)posted), __ATOMIC_RELEASE);
}

/* 8 bytes are a doorbell, and a whole WQE is BlueFlame. */
static void ring(const struct wqe *wqe, size_t size)
{
    uint64_t *to = (uint64_t *)((char *)queue.bf.reg + (size_t)(rung++ % 2) * queue.bf.size), word;

    for (size_t done = 0; done < size; done += sizeof(word)) {
        memcpy(&word, (const char *)wqe + done, sizeof(word));
        __atomic_store_n(to++, word, __ATOMIC_RELEASE);
    }
}

static void post_wqe(const struct wqe *wqe, size_t size)
{
    update_record();
    ring(wqe, size);
}

static const struct mlx5_cqe64 *peek_cqe(void)
{
    struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)completions.buf + polled % completions.cqe_cnt;
    uint8_t last = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);

    return last >> 4 != MLX5_CQE_INVALID && (last & 1U) == polled / completions.cqe_cnt % 2 ? cqe
                                                                                            : NULL;
}

/* Each WQE here is signalled, so the nth CQE is for the nth WQE. A `syndrome` of 0 is success. */
static void expect_cqe(uint8_t syndrome)
{
    const struct mlx5_cqe64 *cqe;

    for (int i = 0; !(cqe = peek_cqe()); i++) {
        require(i < 200000);
        let_time_pass(100);
    }
    assert_int_equal(cqe->op_own >> 4, syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ);
    assert_int_equal(be16toh(cqe->wqe_counter), (uint16_t)polled);
    assert_int_equal(be32toh(cqe->sop_drop_qpn) & 0xffffff, a.qp->qp_num);
    if (syndrome)
        assert_int_equal(((const struct mlx5_err_cqe *)cqe)->syndrome, syndrome);
    completions.dbrec[0] = htobe32(++polled);
}

static void expect_nothing_sent(void)
{
    rest();
    assert_null(peek_cqe());
    assert_int_equal(b.buffer[0], 0);
}

TEST(doorbell_sends_inline_and_registered_data_together)
{
    unsigned long blueflames = counter("blueflames"), doorbells = counter("doorbells");

    post_wqe(write_wqe(MLX5_OPCODE_RDMA_WRITE), 8);
    expect_cqe(0);
    assert_string_equal(b.buffer, "WQE 0");
    assert_memory_equal(b.buffer + TEXT_LENGTH, a.buffer, 100);
    assert_int_equal(counter("doorbells"), doorbells + 1);
    assert_int_equal(counter("blueflames"), blueflames);
}

TEST(rest_leaves_nothing_undone_and_counts_wrap)
{
    enum { COUNT = 66000 };

    for (int i = 0; i < COUNT; i++) {
        post_wqe(write_wqe(MLX5_OPCODE_NOP), i % 2 ? 8 : BLOCK);
        rest();
        require(peek_cqe());
        expect_cqe(0);
    }
    assert_int_equal(peer_query(&a).sq_psn, FIRST_PSN);
}

TEST(held_doorbell_waits_for_rest)
{
    union {
        void *symbol;
        void (*function)(bool);
    } hold = {dlsym(RTLD_DEFAULT, "softib_hold")};

    require(hold.function);
    hold.function(true);
    post_wqe(write_wqe(MLX5_OPCODE_NOP), 8);
    let_time_pass(20 * MILLISECOND);
    assert_null(peek_cqe());
    rest();
    require(peek_cqe());
    expect_cqe(0);

    hold.function(false);
    post_wqe(write_wqe(MLX5_OPCODE_NOP), 8);
    expect_cqe(0);
}

TEST(blueflame_copies_are_compared)
{
    unsigned long blueflames = counter("blueflames");

    for (int i = 0; i < 100; i++) {
        const struct wqe *wqe = write_wqe(MLX5_OPCODE_RDMA_WRITE);

        post_wqe(wqe, BLOCK);
        expect_cqe(0);
        assert_string_equal(b.buffer, wqe->text);
    }
    /* A copy that the adapter meets before its ninth byte looks like a plain doorbell. */
    assert_in_range(counter("blueflames") - blueflames, 1, 100);
}

TEST(wrong_blueflame_copy_fails_the_qp)
{
    struct wqe copy = *write_wqe(MLX5_OPCODE_RDMA_WRITE);

    /* The start goes last, so that the adapter cannot take this for a plain doorbell. */
    copy.text[0]++;
    update_record();
    memcpy((char *)queue.bf.reg + 8, (char *)&copy + 8, BLOCK - 8);
    ring(&copy, 8);
    expect_event(&a, IBV_EVENT_QP_FATAL);
    expect_misuse();
    expect_cqe(MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    assert_int_equal(b.buffer[0], 0);
}

TEST(wqe_waits_for_its_doorbell)
{
    const struct wqe *wqe = write_wqe(MLX5_OPCODE_RDMA_WRITE);

    update_record();
    expect_misuse();
    expect_nothing_sent();
    ring(wqe, 8);
    expect_cqe(0);
}

TEST(doorbell_needs_the_record_first)
{
    ring(write_wqe(MLX5_OPCODE_RDMA_WRITE), 8);
    expect_nothing_sent();
    expect_misuse();
}

TEST(doorbell_must_be_the_start_of_the_wqe)
{
    struct wqe copy = *write_wqe(MLX5_OPCODE_RDMA_WRITE);

    copy.control.qpn_ds ^= htobe32(1);
    post_wqe(&copy, 8);
    expect_misuse();
    copy.control.qpn_ds = htobe32(b.qp->qp_num << 8 | 1);
    ring(&copy, 8);
    expect_misuse();
}

/* A good WQE follows and is rung for, so that the doorbell itself is right. */
static void expect_refusal(uint8_t syndrome)
{
    post_wqe(write_wqe(MLX5_OPCODE_RDMA_WRITE), 8);
    expect_cqe(syndrome);
    expect_cqe(MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    expect_misuse();
    assert_int_equal(b.buffer[0], 0);
}

TEST(wqe_must_know_its_index)
{
    write_wqe(MLX5_OPCODE_RDMA_WRITE)->control.opmod_idx_opcode ^= htobe32(4 << 8);
    expect_refusal(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST(wqe_must_have_a_known_opcode)
{
    write_wqe(MLX5_OPCODE_UMR);
    expect_refusal(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST(inline_data_must_fit_its_wqe)
{
    write_wqe(MLX5_OPCODE_RDMA_WRITE)->inline_length = htobe32(MLX5_INLINE_SEG | 29);
    expect_refusal(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST(pointer_needs_a_real_lkey)
{
    write_wqe(MLX5_OPCODE_RDMA_WRITE)->data.lkey = htobe32(MLX5_INVALID_LKEY);
    expect_refusal(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

TEST(record_may_not_announce_more_than_the_queue_holds)
{
    const struct wqe *wqe = write_wqe(MLX5_OPCODE_RDMA_WRITE);

    posted += queue.sq.wqe_cnt;
    post_wqe(wqe, 8);
    expect_event(&a, IBV_EVENT_QP_FATAL);
    expect_misuse();
    expect_nothing_sent();
}

/* The rest go through the provider. */

TEST(only_a_short_message_arrives_in_its_cqe)
{
    for (uint32_t length = 32; length <= 33; length++) {
        memset(b.buffer, 0, length);
        post_receive(&b, 0, 0, 100);
        post(&a, work_for(&a, &b, IBV_WR_SEND, length));
        expect_completion(&a, IBV_WC_SUCCESS);
        assert_int_equal(b.buffer[0], length == 32 ? 0 : a.buffer[0]);
        expect_completion(&b, IBV_WC_SUCCESS);
        assert_memory_equal(b.buffer, a.buffer, length);
    }
}

TEST(receive_is_seen_as_soon_as_it_is_posted)
{
    unsigned long rnrs = counter("rnrs");

    for (int i = 0; i < 500; i++) {
        struct work work = work_for(&a, &b, IBV_WR_SEND, 1 + i % a.cap.max_inline_data);

        work.wr.send_flags |= IBV_SEND_INLINE;
        fill_pattern(a.buffer, work.sge.length, i);
        post_receive(&b, i, 0, BUFFER_SIZE);
        post(&a, work);
        assert_int_equal(expect_completion(&b, IBV_WC_SUCCESS).wr_id, i);
        assert_memory_equal(b.buffer, a.buffer, work.sge.length);
        expect_completion(&a, IBV_WC_SUCCESS);
    }
    assert_int_equal(counter("rnrs"), rnrs);
}

TEST(extended_verbs_work_in_a_thread_domain)
{
    struct ibv_td *td = ibv_alloc_td(a.context, &(struct ibv_td_init_attr){0});
    struct ibv_pd *pd =
        ibv_alloc_parent_domain(a.context, &(struct ibv_parent_domain_init_attr){a.pd, .td = td});
    struct ibv_cq_ex *cq = ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){.cqe = 8});
    struct ibv_qp_init_attr_ex init = {
        .send_cq = ibv_cq_ex_to_cq(cq),
        .recv_cq = a.cq,
        .cap = {8, 0, 1, 0, 64},
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };
    struct ibv_qp_ex *qp;

    require(td && pd && cq && ibv_destroy_qp(a.qp) == 0);
    a.qp = ibv_create_qp_ex(a.context, &init);
    require(a.qp);
    peer_enter_init(&a);
    peer_aim(&a, &a);
    peer_start(&a);
    qp = ibv_qp_to_qp_ex(a.qp);
    ibv_wr_start(qp);
    qp->wr_id = 7;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, a.mr->rkey, (uintptr_t)a.buffer);
    ibv_wr_set_inline_data(qp, "extended", 9);
    require(ibv_wr_complete(qp) == 0);
    rest();
    require(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == 0);
    assert_true(cq->wr_id == 7 && cq->status == IBV_WC_SUCCESS);
    ibv_end_poll(cq);
    assert_string_equal(a.buffer, "extended");
    require(ibv_destroy_qp(a.qp) == 0 && ibv_destroy_cq(init.send_cq) == 0);
    require(ibv_dealloc_pd(pd) == 0 && ibv_dealloc_td(td) == 0);
    a.qp = NULL;
}

TEST(receive_posted_in_error_is_flushed)
{
    require(peer_modify(&b, IBV_QPS_ERR, 0) == 0);
    post_receive(&b, 7, 0, 8);
    assert_int_equal(expect_completion(&b, IBV_WC_WR_FLUSH_ERR).wr_id, 7);
}

TEST(resized_cq_keeps_its_entries)
{
    for (int i = 0; i < 6; i++) {
        post_receive(&b, i, 0, 8);
        post(&a, work_for(&a, &b, IBV_WR_SEND, 8));
        expect_completion(&a, IBV_WC_SUCCESS);
        if (i == 3) {
            assert_int_equal(ibv_resize_cq(b.cq, 2), EINVAL);
            assert_int_equal(ibv_resize_cq(b.cq, 1000), 0);
        }
    }
    for (int i = 0; i < 6; i++)
        assert_int_equal(expect_completion(&b, IBV_WC_SUCCESS).wr_id, i);
}

static void write_for_ever(struct peer *self, const struct peer *other)
{
    for (;;) {
        post(self, work_for(self, other, IBV_WR_RDMA_WRITE, 8));
        self->buffer[0] = 1;
        while (ibv_poll_cq(self->cq, 1, &(struct ibv_wc){0}) == 0)
            continue;
    }
}

TEST(killed_client_leaves_nothing_and_is_not_blamed)
{
    for (int round = 0; round < 10; round++) {
        struct remote remote;

        peer_close(&a);
        peer_open(&a, (struct peer_options){0});
        remote_start(&remote, &a, write_for_ever);
        for (int i = 0; !__atomic_load_n(a.buffer, __ATOMIC_RELAXED); i++) {
            require(i < 200000);
            let_time_pass(100);
        }
        remote_end(&remote);
    }
    for (int i = 0; i < 400 && counter("contexts") > 2; i++)
        let_time_pass(50 * MILLISECOND);
    assert_int_equal(counter("contexts"), 2);
}

/* Creates QPs with send queues of 64 KiB until it cannot, and destroys them again. */
static int count_qps_that_fit(void)
{
    struct ibv_qp *qps[32];
    int count = 0;

    for (;; count++) {
        struct ibv_qp_init_attr init = {
            .send_cq = a.cq, .recv_cq = a.cq, .cap = {128, 0, 1, 0, 220}, .qp_type = IBV_QPT_RC};

        require(count < (int)ARRAY_LENGTH(qps));
        qps[count] = ibv_create_qp(a.pd, &init);
        if (!qps[count])
            break;
    }
    assert_int_equal(errno, ENOMEM);
    assert_null(ibv_reg_mr(a.pd, a.buffer, BUFFER_SIZE, 0));
    assert_null(ibv_create_cq(a.context, 1023, NULL, NULL, 0));
    assert_null(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {1023, 1, 0}}));
    for (int i = 0; i < count; i++)
        require(ibv_destroy_qp(qps[i]) == 0);
    return count;
}

/* This one goes last, as the process gives up its capabilities for good. */
TEST(queues_count_against_the_lock_limit)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    int count;

    require(syscall(SYS_capset, &header, none) == 0);
    require(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * MIB, 2 * MIB}) == 0);
    count = count_qps_that_fit();
    assert_in_range(count, 20, (2 * MIB - 2 * BUFFER_SIZE) / (64 * KIB));
    assert_int_equal(count_qps_that_fit(), count);
    require(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * MIB - 3 * 64 * KIB, 2 * MIB}) == 0);
    assert_int_equal(count_qps_that_fit(), count - 3);
}

TEST(firmware_says_that_the_port_is_a_bond)
{
    struct mlx5dv_context adapter = {.comp_mask = MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS};

    require(mlx5dv_query_device(a.context, &adapter) == 0);
    assert_int_equal(adapter.num_lag_ports, 2);
}

TEST(client_has_no_thread)
{
    DIR *threads = opendir("/proc/self/task");
    int count = 0;

    require(threads);
    for (const struct dirent *entry; (entry = readdir(threads));)
        count += entry->d_name[0] != '.';
    closedir(threads);
    assert_int_equal(count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MLX5_TEST(doorbell_sends_inline_and_registered_data_together),
        MLX5_TEST(rest_leaves_nothing_undone_and_counts_wrap),
        MLX5_TEST(held_doorbell_waits_for_rest),
        MLX5_TEST(blueflame_copies_are_compared),
        MLX5_TEST(wrong_blueflame_copy_fails_the_qp),
        MLX5_TEST(wqe_waits_for_its_doorbell),
        MLX5_TEST(doorbell_needs_the_record_first),
        MLX5_TEST(doorbell_must_be_the_start_of_the_wqe),
        MLX5_TEST(wqe_must_know_its_index),
        MLX5_TEST(wqe_must_have_a_known_opcode),
        MLX5_TEST(inline_data_must_fit_its_wqe),
        MLX5_TEST(pointer_needs_a_real_lkey),
        MLX5_TEST(record_may_not_announce_more_than_the_queue_holds),
        MLX5_TEST(extended_verbs_work_in_a_thread_domain),
        MLX5_TEST(only_a_short_message_arrives_in_its_cqe),
        MLX5_TEST(receive_is_seen_as_soon_as_it_is_posted),
        MLX5_TEST(receive_posted_in_error_is_flushed),
        MLX5_TEST(resized_cq_keeps_its_entries),
        MLX5_TEST(firmware_says_that_the_port_is_a_bond),
        MLX5_TEST(client_has_no_thread),
        MLX5_TEST(killed_client_leaves_nothing_and_is_not_blamed),
        MLX5_TEST(queues_count_against_the_lock_limit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
