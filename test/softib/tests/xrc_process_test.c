/* XRC between the processes of a real run. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "xrc_peer.h"

#define RUN_TEST(name) cmocka_unit_test_setup_teardown(name, open_all, close_all)

static struct peer sender, local;
static int domain_file, link_fd;

/* Another rank of the local one's host, and enough of it to address it. */
static pid_t child;
static struct peer remote;
static struct ibv_mr remote_mr;

static void tell(const void *data, size_t size)
{
    require(write(link_fd, data, size) == (ssize_t)size);
}

static void hear(void *data, size_t size)
{
    expect_readable(link_fd);
    require(read(link_fd, data, size) == (ssize_t)size);
}

/* Creates the receive QP, reports one message and one event, and waits to be killed. */
static void run_child(void)
{
    struct ibv_wc wc;
    struct peer self;
    bool own_handle;

    setenv("CMOCKA_TEST_ABORT", "1", 1);
    peer_open(&self, (struct peer_options){0});
    peer_join_domain(&self, domain_file);
    peer_create_xrc_qp(&self, IBV_QPT_XRC_RECV);
    peer_aim(&self, &sender);
    peer_start(&self);
    post_receive(&self, 0, 0, 8);
    tell(&self, sizeof(self));
    tell(self.mr, sizeof(*self.mr));
    tell(&self.qp->qp_num, sizeof(self.qp->qp_num));
    wc = expect_completion(&self, IBV_WC_SUCCESS);
    tell(self.buffer, wc.byte_len);
    own_handle = expect_event(&self, IBV_EVENT_QP_ACCESS_ERR).element.qp == self.qp;
    tell(&own_handle, sizeof(own_handle));
    sleep(20);
    _exit(0);
}

static int open_all(UNUSED void **state)
{
    uint32_t qp_num;
    int ends[2];

    domain_file = memfd_create("domain", MFD_CLOEXEC);
    require(domain_file >= 0 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    peer_open(&sender, (struct peer_options){0});
    peer_create_xrc_qp(&sender, IBV_QPT_XRC_SEND);
    child = fork();
    require(child >= 0);
    link_fd = ends[!child];
    close(ends[!!child]);
    if (!child)
        run_child();
    hear(&remote, sizeof(remote));
    hear(&remote_mr, sizeof(remote_mr));
    hear(&qp_num, sizeof(qp_num));
    remote.mr = &remote_mr;

    peer_open(&local, (struct peer_options){0});
    peer_join_domain(&local, domain_file);
    peer_open_receiver(&local, qp_num);
    peer_aim(&sender, &local);
    peer_start(&sender);
    fill_pattern(sender.buffer, 8, 1);
    return 0;
}

static void kill_child(void)
{
    if (child > 0) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    child = 0;
}

static int close_all(UNUSED void **state)
{
    kill_child();
    peer_close(&sender);
    peer_close(&local);
    close(domain_file);
    close(link_fd);
    return 0;
}

static void expect_write(const struct peer *target, enum ibv_wc_status status)
{
    post(&sender, work_for(&sender, target, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&sender, status);
}

TEST(message_and_event_reach_the_other_process)
{
    struct work work = work_for(&sender, &remote, IBV_WR_RDMA_WRITE, 8);
    bool own_handle;
    char received[8];

    post(&sender, work_for(&sender, &remote, IBV_WR_SEND, 8));
    expect_completion(&sender, IBV_WC_SUCCESS);
    hear(received, sizeof(received));
    assert_memory_equal(received, sender.buffer, 8);
    expect_no_completion(&local);

    require(ibv_destroy_srq(local.srq) == 0);
    local.srq = NULL;
    work.wr.qp_type.xrc.remote_srqn = local.srq_number;
    post(&sender, work);
    expect_completion(&sender, IBV_WC_REM_INV_REQ_ERR);
    assert_ptr_equal(expect_event(&local, IBV_EVENT_QP_ACCESS_ERR).element.qp, local.qp);
    hear(&own_handle, sizeof(own_handle));
    assert_true(own_handle);
}

TEST(memory_is_that_of_the_process_with_the_srq)
{
    expect_write(&remote, IBV_WC_SUCCESS);
    assert_int_equal(local.buffer[0], 0);
    expect_write(&local, IBV_WC_SUCCESS);
    memset(sender.buffer, 0, 8);
    post(&sender, work_for(&sender, &remote, IBV_WR_RDMA_READ, 8));
    expect_completion(&sender, IBV_WC_SUCCESS);
    assert_int_not_equal(sender.buffer[0], 0);
    assert_memory_equal(sender.buffer, local.buffer, 8);
}

/* The child's context is taken apart in one step, so its SRQ going shows that its hold has too. */
TEST(receive_qp_outlives_its_killed_creator)
{
    kill_child();
    expect_write(&local, IBV_WC_SUCCESS);
    expect_write(&remote, IBV_WC_REM_INV_REQ_ERR);
    expect_event(&local, IBV_EVENT_QP_ACCESS_ERR);
    assert_int_equal(peer_query(&local).qp_state, IBV_QPS_ERR);
}

TEST(receive_qp_and_domain_die_with_their_last_process)
{
    struct ibv_xrcd *xrcd;
    uint32_t qp_num = local.qp->qp_num;

    peer_close(&local);
    peer_open(&local, (struct peer_options){0});
    assert_null(try_open_domain(&local, domain_file, O_CREAT | O_EXCL));
    kill_child();
    for (int waits = 0; !(xrcd = try_open_domain(&local, domain_file, O_CREAT | O_EXCL)); waits++) {
        require(waits < 20000);
        let_time_pass(MILLISECOND);
    }
    local.xrcd = xrcd;
    assert_null(try_open_receiver(&local, qp_num));
    expect_write(&remote, IBV_WC_RETRY_EXC_ERR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RUN_TEST(message_and_event_reach_the_other_process),
        RUN_TEST(memory_is_that_of_the_process_with_the_srq),
        RUN_TEST(receive_qp_outlives_its_killed_creator),
        RUN_TEST(receive_qp_and_domain_die_with_their_last_process),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
