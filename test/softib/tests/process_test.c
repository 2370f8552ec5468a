/* What only a real run shows: other processes, the supervisor, and the kernel's view of pages. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote.h"

#define RUN_TEST(name) cmocka_unit_test_teardown(name, close_all)

static struct peer a, b;
static struct remote child;

static int close_all(UNUSED void **state)
{
    remote_end(&child);
    peer_close(&a);
    peer_close(&b);
    return 0;
}

static void connect_locally(void)
{
    peer_open(&a, (struct peer_options){0});
    peer_open(&b, (struct peer_options){0});
    peer_connect(&a, &b);
    fill_pattern(a.buffer, BUFFER_SIZE, 0);
}

static void expect_working(void)
{
    b.buffer[0] = 0;
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_memory_equal(a.buffer, b.buffer, 8);
}

static void skip_without_userfaultfd(void)
{
    int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

    if (fd < 0)
        skip();
    close(fd);
}

TEST(write_never_reaches_pages_mapped_in_place_of_registered_ones)
{
    skip_without_userfaultfd();
    connect_locally();
    require(mmap(b.buffer, BUFFER_SIZE, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == b.buffer);
    post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, 8));
    expect_completion(&a, IBV_WC_REM_ACCESS_ERR);
    assert_int_equal(b.buffer[0], 0);
}

TEST(only_the_discarded_part_of_a_region_is_stale)
{
    struct work work;

    skip_without_userfaultfd();
    connect_locally();
    require(syscall(SYS_madvise, a.buffer + BUFFER_SIZE / 2, BUFFER_SIZE / 2L, MADV_DONTNEED) == 0);
    expect_working();
    work = work_for(&a, &b, IBV_WR_RDMA_WRITE, 8);
    work.sge.addr += BUFFER_SIZE / 2;
    post(&a, work);
    expect_completion(&a, IBV_WC_LOC_PROT_ERR);
}

TEST(new_registration_of_discarded_pages_works)
{
    connect_locally();
    require(madvise(b.buffer, BUFFER_SIZE, MADV_DONTNEED) == 0);
    require(ibv_dereg_mr(b.mr) == 0);
    b.mr = ibv_reg_mr(b.pd, b.buffer, BUFFER_SIZE, ALL_ACCESS);
    require(b.mr);
    expect_working();
}

TEST(read_only_memory_can_be_sent)
{
    static const char text[] = "constant";
    struct ibv_mr *mr;
    struct work work;

    connect_locally();
    mr = ibv_reg_mr(a.pd, (void *)text, sizeof(text), 0);
    require(mr);
    work = work_for(&a, &b, IBV_WR_RDMA_WRITE, 0);
    work.sge = (struct ibv_sge){(uintptr_t)text, sizeof(text), mr->lkey};
    post(&a, work);
    expect_completion(&a, IBV_WC_SUCCESS);
    assert_string_equal(b.buffer, text);
    require(ibv_dereg_mr(mr) == 0);
}

enum { FLAGGED_WRITES = 300000, FLAGGED_LENGTH = 40, FLAG_VALUES = 255 };
static atomic_int flagged_writes, repeated_flags;

/* Clears the flag as the reader of an eager ring does. The next few writes all have other flags. */
static void *take_flags(UNUSED void *argument)
{
    int last = 0, last_seen_after = 0;

    for (int writes; (writes = flagged_writes) < FLAGGED_WRITES;) {
        uint8_t *place = (uint8_t *)b.buffer + FLAGGED_LENGTH - 1;

        if (!__atomic_load_n(place, __ATOMIC_RELAXED))
            continue;

        int flag = __atomic_exchange_n(place, 0, __ATOMIC_SEQ_CST);
        repeated_flags += flag == last && flagged_writes - last_seen_after < FLAG_VALUES / 2;
        last = flag;
        last_seen_after = writes;
    }
    return NULL;
}

TEST(last_byte_of_a_write_is_stored_once)
{
    pthread_t reader;

    connect_locally();
    require(pthread_create(&reader, NULL, take_flags, NULL) == 0);
    for (; flagged_writes < FLAGGED_WRITES; flagged_writes++) {
        ((uint8_t *)a.buffer)[FLAGGED_LENGTH - 1] = 1 + flagged_writes % FLAG_VALUES;
        post(&a, work_for(&a, &b, IBV_WR_RDMA_WRITE, FLAGGED_LENGTH));
        expect_completion(&a, IBV_WC_SUCCESS);
    }
    require(pthread_join(reader, NULL) == 0);
    assert_int_equal(repeated_flags, 0);
}

static int exit_status_of(int (*function)(void))
{
    pid_t pid = fork();
    int status;

    if (pid == 0)
        _exit(function());
    require(pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static int scribble_and_unmap(void)
{
    memset(a.buffer, 0, BUFFER_SIZE);
    return munmap(b.buffer, BUFFER_SIZE);
}

TEST(fork_takes_nothing_from_the_parent)
{
    connect_locally();
    assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
    assert_int_equal(exit_status_of(scribble_and_unmap), 0);
    expect_working();
    assert_int_not_equal(b.buffer[0], 0);
}

static int register_twice_under_a_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    peer_open(&a, (struct peer_options){0});
    if (syscall(SYS_capset, &header, none) != 0 ||
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){BUFFER_SIZE, BUFFER_SIZE}) != 0)
        return 1;
    return ibv_reg_mr(a.pd, a.buffer, 1, 0) ? 0 : errno;
}

TEST(lock_limit_is_the_rlimit)
{
    assert_int_equal(exit_status_of(register_twice_under_a_limit), ENOMEM);
}

static int list_devices_without_the_right_to_copy(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {ARRAY_LENGTH(filter), filter};
    char said[512] = "";
    int ends[2];

    if (pipe2(ends, O_NONBLOCK) != 0 || dup2(ends[1], STDERR_FILENO) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        return 1;
    if (ibv_get_device_list(NULL) || read(ends[0], said, sizeof(said) - 1) <= 0)
        return 2;
    return strstr(said, "forbids access") && strstr(said, "seccomp") ? 0 : 3;
}

TEST(forbidden_access_is_explained)
{
    assert_int_equal(exit_status_of(list_devices_without_the_right_to_copy), 0);
}

static int count_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;

    require(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

TEST(library_starts_no_thread)
{
    connect_locally();
    expect_working();
    assert_int_equal(count_threads(), 1);
}

static void send_and_stop(struct peer *self, const struct peer *other)
{
    fill_pattern(self->buffer, BUFFER_SIZE, 9);
    post(self, work_for(self, other, IBV_WR_SEND, BUFFER_SIZE));
    raise(SIGSTOP);
}

static long supervisor_wakeups(void)
{
    static const char label[] = "voluntary_ctxt_switches:";
    long count = -1;
    char line[256];
    FILE *status;

    snprintf(line, sizeof(line), "/proc/%d/status", getppid());
    status = fopen(line, "r");
    require(status);
    while (fgets(line, sizeof(line), status))
        if (strncmp(line, label, strlen(label)) == 0)
            count = strtol(line + strlen(label), NULL, 10);
    fclose(status);
    require(count >= 0);
    return count;
}

TEST(stalled_send_goes_on_while_its_poster_is_stopped)
{
    struct timespec start, end;
    long wakeups;
    int status;

    peer_open(&a, (struct peer_options){0});
    a.attr.min_rnr_timer = 1;
    remote_start(&child, &a, send_and_stop);
    require(waitpid(child.pid, &status, WUNTRACED) == child.pid && WIFSTOPPED(status));

    /* Polling at the RNR timer's pace would be 100 wakeups a millisecond. */
    clock_gettime(CLOCK_MONOTONIC, &start);
    wakeups = supervisor_wakeups();
    let_time_pass(200 * MILLISECOND);
    wakeups = supervisor_wakeups() - wakeups;
    clock_gettime(CLOCK_MONOTONIC, &end);
    assert_true(wakeups <
                (end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1000000);

    require(ibv_req_notify_cq(a.cq, 0) == 0);
    post_receive(&a, 0, 0, BUFFER_SIZE);
    expect_readable(a.channel->fd);
    assert_int_equal(expect_completion(&a, IBV_WC_SUCCESS).byte_len, BUFFER_SIZE);
    assert_int_equal(a.buffer[BUFFER_SIZE - 1], 1 + (9 + BUFFER_SIZE - 1) % 251);
}

/* A long write is killed in its copy, and an empty one among the queues, both under the lock. */
static uint32_t doomed_length;

static void write_until_killed(struct peer *self, const struct peer *other)
{
    fill_pattern(self->buffer, BUFFER_SIZE, 0);
    for (uint32_t length = 1;; length = doomed_length) {
        post(self, work_for(self, other, IBV_WR_RDMA_WRITE, length));
        expect_completion(self, IBV_WC_SUCCESS);
    }
}

TEST(killed_rank_is_a_dead_peer_and_holds_no_lock)
{
    for (int round = 0; round < 100; round++) {
        doomed_length = round % 4 ? 0 : BUFFER_SIZE;
        peer_open(&a, (struct peer_options){0});
        a.attr.timeout = 8;
        remote_start(&child, &a, write_until_killed);
        for (int waits = 0; !*(volatile char *)a.buffer; waits++) {
            require(waits < 20000);
            let_time_pass(MILLISECOND);
        }
        remote_end(&child);
        post(&a, work_for(&a, &child.peer, IBV_WR_RDMA_WRITE, 8));
        expect_completion(&a, IBV_WC_RETRY_EXC_ERR);
        peer_close(&a);
    }
    connect_locally();
    expect_working();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RUN_TEST(write_never_reaches_pages_mapped_in_place_of_registered_ones),
        RUN_TEST(only_the_discarded_part_of_a_region_is_stale),
        RUN_TEST(new_registration_of_discarded_pages_works),
        RUN_TEST(read_only_memory_can_be_sent),
        RUN_TEST(last_byte_of_a_write_is_stored_once),
        RUN_TEST(fork_takes_nothing_from_the_parent),
        RUN_TEST(lock_limit_is_the_rlimit),
        RUN_TEST(forbidden_access_is_explained),
        RUN_TEST(library_starts_no_thread),
        RUN_TEST(stalled_send_goes_on_while_its_poster_is_stopped),
        RUN_TEST(killed_rank_is_a_dead_peer_and_holds_no_lock),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
