/* Inside a run: what softib's operations cost, as ratios to each other and to plain copies. */
#include <stdio.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "remote.h"

enum { SMALL = 8, LARGE = 4 * MIB, BATCH = 16, ROUND_MICROSECONDS = 1000, ROUNDS = 101 };

/* The tenth percentile, since other work on the machine only ever adds time. */
enum { QUIET_ROUND = ROUNDS / 10 };

enum measure {
    KERNEL_SMALL,
    WRITE_SMALL,
    SEND_SMALL,
    READ_SMALL,
    ATOMIC,
    WRITE_LATENCY,
    SEND_LATENCY,
    COPY_LARGE,
    KERNEL_LARGE,
    WRITE_LARGE,
    SEND_LARGE,
    MEASURES,
};

/* The two ends are in one process, but a copy takes the same way as between two. */
static struct peer a, b;

/* For latencies, with a child process that answers each message in kind. */
static struct peer pinger;
static struct remote ponger;

static void poll_one(const struct peer *peer)
{
    struct ibv_wc wc;

    require(ibv_poll_cq(peer->cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

static void transfer(enum ibv_wr_opcode opcode, uint32_t length)
{
    if (opcode == IBV_WR_SEND)
        post_receive(&b, 0, 0, length);
    post(&a, work_for(&a, &b, opcode, length));
    poll_one(&a);
    if (opcode == IBV_WR_SEND)
        poll_one(&b);
}

/* A ping-pong's writes land here, clear of the bytes that are sent. */
enum { LANDING = 4096, SPIN_LIMIT = INT32_MAX };

static void hit(struct peer *self, const struct peer *other, enum ibv_wr_opcode opcode)
{
    struct work work = work_for(self, other, opcode, SMALL);

    self->buffer[SMALL - 1] = 1;
    work.wr.wr.rdma.remote_addr += LANDING;
    post(self, work);
}

/* Returns how the next message came. */
static enum ibv_wr_opcode await_hit(struct peer *self)
{
    volatile char *flag = self->buffer + LANDING + SMALL - 1;
    struct ibv_wc wc;

    for (int spins = 0;; spins++) {
        require(spins < SPIN_LIMIT);
        if (ibv_poll_cq(self->cq, 1, &wc) == 1) {
            require(wc.status == IBV_WC_SUCCESS);
            if (wc.opcode == IBV_WC_RECV)
                return IBV_WR_SEND;
        } else if (*flag) {
            *flag = 0;
            return IBV_WR_RDMA_WRITE;
        }
    }
}

static void answer_hits(struct peer *self, const struct peer *other)
{
    for (int i = 0; i < 2; i++)
        post_receive(self, 0, SMALL, SMALL);
    for (;;) {
        enum ibv_wr_opcode opcode = await_hit(self);

        hit(self, other, opcode);
        if (opcode == IBV_WR_SEND)
            post_receive(self, 0, SMALL, SMALL);
    }
}

static void ping_pong(enum ibv_wr_opcode opcode, UNUSED uint32_t length)
{
    hit(&pinger, &ponger.peer, opcode);
    if (opcode == IBV_WR_SEND)
        post_receive(&pinger, 0, SMALL, SMALL);
    require(await_hit(&pinger) == opcode);
}

static void copy_by_kernel(UNUSED enum ibv_wr_opcode opcode, uint32_t length)
{
    static pid_t self;

    if (!self)
        self = getpid();
    require(process_vm_writev(self, &(struct iovec){a.buffer, length}, 1,
                              &(struct iovec){b.buffer, length}, 1, 0) == length);
}

static void copy_plainly(UNUSED enum ibv_wr_opcode opcode, uint32_t length)
{
    memcpy(b.buffer, a.buffer, length);
}

static const struct {
    const char *name;
    void (*operation)(enum ibv_wr_opcode opcode, uint32_t length);
    enum ibv_wr_opcode opcode;
    uint32_t length;
    enum measure yardstick;
} measures[MEASURES] = {
    [KERNEL_SMALL] = {"process_vm_writev", copy_by_kernel, 0, SMALL, KERNEL_SMALL},
    [WRITE_SMALL] = {"write", transfer, IBV_WR_RDMA_WRITE, SMALL, KERNEL_SMALL},
    [SEND_SMALL] = {"send and receive", transfer, IBV_WR_SEND, SMALL, WRITE_SMALL},
    [READ_SMALL] = {"read", transfer, IBV_WR_RDMA_READ, SMALL, WRITE_SMALL},
    [ATOMIC] = {"fetch-add", transfer, IBV_WR_ATOMIC_FETCH_AND_ADD, SMALL, WRITE_SMALL},
    [WRITE_LATENCY] = {"write, one way", ping_pong, IBV_WR_RDMA_WRITE, SMALL, WRITE_SMALL},
    [SEND_LATENCY] = {"send, one way", ping_pong, IBV_WR_SEND, SMALL, WRITE_LATENCY},
    [COPY_LARGE] = {"memcpy", copy_plainly, 0, LARGE, COPY_LARGE},
    [KERNEL_LARGE] = {"process_vm_writev", copy_by_kernel, 0, LARGE, COPY_LARGE},
    [WRITE_LARGE] = {"write", transfer, IBV_WR_RDMA_WRITE, LARGE, KERNEL_LARGE},
    [SEND_LARGE] = {"send and receive", transfer, IBV_WR_SEND, LARGE, WRITE_LARGE},
};

static double microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * now.tv_sec + 1e-3 * now.tv_nsec;
}

static double time_once(enum measure measure)
{
    int trips = measures[measure].operation == ping_pong ? 2 : 1;
    double start = microseconds(), elapsed;
    int done = 0;

    /* On a machine with no core to spare, each ping-pong takes a time slice. */
    do {
        for (int i = 0; i < BATCH; i++)
            measures[measure].operation(measures[measure].opcode, measures[measure].length);
        done += BATCH;
        elapsed = microseconds() - start;
    } while (elapsed < ROUND_MICROSECONDS);
    return elapsed / done / trips;
}

static void open_large(struct peer *peer)
{
    static _Alignas(4096) char buffers[2][LARGE];

    peer_open(peer, (struct peer_options){0});
    require(ibv_dereg_mr(peer->mr) == 0);
    peer->buffer = buffers[peer == &b];
    peer->mr = ibv_reg_mr(peer->pd, peer->buffer, LARGE, ALL_ACCESS);
    require(peer->mr);
}

static int compare_times(const void *one, const void *other)
{
    double difference = *(const double *)one - *(const double *)other;

    return (difference > 0) - (difference < 0);
}

int main(void)
{
    static double times[MEASURES][ROUNDS];

    peer_open(&pinger, (struct peer_options){0});
    remote_start(&ponger, &pinger, answer_hits);
    post_receive(&pinger, 0, SMALL, SMALL);
    open_large(&a);
    open_large(&b);
    peer_connect(&a, &b);
    /* Interleaved, so that a busy moment falls on all of them. */
    for (int round = 0; round < ROUNDS; round++)
        for (int measure = 0; measure < MEASURES; measure++)
            times[measure][round] = time_once(measure);
    remote_end(&ponger);

    printf("%-18s %8s %10s\n", "operation", "bytes", "us");
    for (int measure = 0; measure < MEASURES; measure++) {
        int yardstick = measures[measure].yardstick;

        qsort(times[measure], ROUNDS, sizeof(double), compare_times);
        printf("%-18s %8u %10.2f", measures[measure].name, measures[measure].length,
               times[measure][QUIET_ROUND]);
        if (yardstick != measure)
            printf("  %.2f x %s", times[measure][QUIET_ROUND] / times[yardstick][QUIET_ROUND],
                   measures[yardstick].name);
        putchar('\n');
    }
    return 0;
}
