/*
 * hostcost count|time single|threads ROUNDS [PATTERN BYTES]...: what a host spends inside MPI's
 * calls when their messages are already there. BYTES must be few enough to go eagerly. `count` is
 * for callgrind, which then writes one profile for each pattern. In one round, rank 0 does:
 *
 *   blocking   one MPI_Send and one MPI_Recv
 *   window     one MPI_Isend and one MPI_Irecv, of 64 that share an MPI_Waitall
 *   idle       one MPI_Iprobe that finds nothing
 *   behind     one MPI_Recv, while 10,000 unexpected messages of a third rank wait
 *   alone      the same, once those messages have been received
 */
#include <string.h>

#include "lockstep.h"
#include "meter.h"
#include "progress.h"
#include "slices.h"

/* Settling goes round every queue, so that no pool still grows during the measurement. */
enum { WARM_UP_ROUNDS = 256, SETTLING_ROUNDS = 8192 };
enum { WINDOW = 64, LARGEST = 4 * KIB, BACKLOG = 10000, BATCHES_IN_SLICE = 4 };
enum { WARM_UP_TAG, MEASURED_TAG, BACKLOG_TAG };

struct pattern {
    const char *name;
    void (*run)(int rounds);
    int ranks;
};

static char *buffers; /* one for each message of a window */
static int size;
static uint64_t sequence;
static int backlog;

static void receive_in_turn(void)
{
    begin_receiving();
    meter_on();
    MPI_Recv(buffers, size, MPI_BYTE, !rank, MEASURED_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    meter_off();
    rest_adapter();
    verify(buffers, size, sequence++, "a message");
}

static void blocking(int rounds)
{
    for (int step = 0; step < 2 * rounds; step++) {
        if (step % 2 != rank) {
            receive_in_turn();
            continue;
        }
        fill(buffers, size, sequence++);
        begin_sending();
        meter_on();
        MPI_Send(buffers, size, MPI_BYTE, !rank, MEASURED_TAG, MPI_COMM_WORLD);
        meter_off();
    }
}

static void receives(int rounds)
{
    for (int step = 0; step < 2 * rounds; step++) {
        if (step % 2 != rank) {
            receive_in_turn();
            continue;
        }
        fill(buffers, size, sequence++);
        begin_sending();
        MPI_Send(buffers, size, MPI_BYTE, !rank, MEASURED_TAG, MPI_COMM_WORLD);
    }
}

static char *buffer_at(int index)
{
    return buffers + (size_t)index * size;
}

static void send_window(MPI_Request requests[WINDOW])
{
    for (int i = 0; i < WINDOW; i++)
        fill(buffer_at(i), size, sequence++);
    begin_sending();
    meter_on();
    for (int i = 0; i < WINDOW; i++)
        MPI_Isend(buffer_at(i), size, MPI_BYTE, !rank, MEASURED_TAG, MPI_COMM_WORLD, &requests[i]);
    meter_off();
    rest_adapter();
    meter_on();
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    meter_off();
}

static void receive_window(MPI_Request requests[WINDOW])
{
    begin_receiving();
    meter_on();
    for (int i = 0; i < WINDOW; i++)
        MPI_Irecv(buffer_at(i), size, MPI_BYTE, !rank, MEASURED_TAG, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    meter_off();
    rest_adapter();
    for (int i = 0; i < WINDOW; i++)
        verify(buffer_at(i), size, sequence++, "a message of a window");
}

static void windows(int rounds)
{
    MPI_Request *requests = allocate_requests(WINDOW);

    for (int step = 0; step < 2 * rounds / WINDOW; step++)
        (step % 2 == rank ? send_window : receive_window)(requests);
    free(requests);
}

static void idle(int rounds)
{
    yield_when_idle(false);
    meter_on();
    for (int i = 0; i < rounds; i++)
        poke_mpi();
    meter_off();
}

static const struct pattern patterns[] = {
    {"blocking", blocking, 2}, {"window", windows, 2}, {"idle", idle, 2},
    {"behind", receives, 3},   {"alone", receives, 3},
};

static const struct pattern *find_pattern(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(patterns); i++)
        if (strcmp(name, patterns[i].name) == 0 && ranks == patterns[i].ranks)
            return &patterns[i];
    fail("there is no pattern '%s' for %d ranks", name, ranks);
}

/* Connects, and lets the transport set up whatever it gives to a busy peer. */
static void warm_up(void)
{
    MPI_Request *requests = allocate_requests(2);

    for (int i = 0; i < WARM_UP_ROUNDS; i++) {
        MPI_Irecv(NULL, 0, MPI_BYTE, !rank, WARM_UP_TAG, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(NULL, 0, MPI_BYTE, !rank, WARM_UP_TAG, MPI_COMM_WORLD, &requests[1]);
        wait_gently(2, requests);
    }
    free(requests);
}

/* Both ends call this. */
static void pass_empty_messages(int count, int from, int to, int tag)
{
    MPI_Request *request = allocate_requests(1);

    for (int i = 0; i < count; i++) {
        if (rank == to)
            MPI_Irecv(NULL, 0, MPI_BYTE, from, tag, MPI_COMM_WORLD, request);
        else
            MPI_Isend(NULL, 0, MPI_BYTE, to, tag, MPI_COMM_WORLD, request);
        wait_gently(1, request);
    }
    free(request);
}

/* For ranks 0 and 2. Messages keep their order, so all have come once the last has. */
static void make_backlog(void)
{
    if (rank == 2)
        pass_empty_messages(BACKLOG, 2, 0, BACKLOG_TAG);
    else
        backlog = BACKLOG;
    pass_empty_messages(1, 2, 0, WARM_UP_TAG);
    pass_empty_messages(1, 0, 2, WARM_UP_TAG);
}

static void clear_backlog(void)
{
    pass_empty_messages(backlog, 2, 0, BACKLOG_TAG);
    backlog = 0;
}

static void settle(const struct pattern *pattern)
{
    lockstep_enter();
    pattern->run(SETTLING_ROUNDS);
    lockstep_leave();
}

static void count_instructions(const struct pattern *pattern, int rounds)
{
    hold_timers();
    settle(pattern);
    lockstep_enter();
    CALLGRIND_START_INSTRUMENTATION;
    pattern->run(rounds);
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    long waits = lockstep_leave();
    release_timers();
    if (rank == 0)
        print_line("waits %.4f", (double)waits / rounds);
}

/* A batch is long enough to hold what is done once in some messages, and seldom interrupted. */
static void time_calls(const struct pattern *pattern, int rounds)
{
    double times[SLICES * BATCHES_IN_SLICE], *next = times;

    settle(pattern);
    for (int slice = 0; slice < SLICES; slice++) {
        MPI_Barrier(MPI_COMM_WORLD);
        lockstep_enter();
        pattern->run(rounds);
        meter_take_nanoseconds();
        for (int batch = 0; batch < BATCHES_IN_SLICE; batch++) {
            pattern->run(rounds);
            *next++ = meter_take_nanoseconds() / rounds;
        }
        lockstep_leave();
    }
    if (rank == 0)
        print_line("%s/%d %.2f", pattern->name, size, median_time(times, ARRAY_LENGTH(times)));
}

static void measure_all(char **words, int rounds, bool is_timed)
{
    warm_up();
    for (; *words; words += 2) {
        size = parse_count(words[1]);
        REQUIRE(size <= LARGEST, "BYTES must be at most %d", LARGEST);
        if (strcmp(words[0], "behind") != 0)
            clear_backlog();
        (is_timed ? time_calls : count_instructions)(find_pattern(words[0]), rounds);
    }
    clear_backlog();
}

int main(int argc, char **argv)
{
    start_mpi(argc > 2 && strcmp(argv[2], "threads") == 0 ? MPI_THREAD_MULTIPLE
                                                          : MPI_THREAD_SINGLE);
    REQUIRE(argc >= 6 && argc % 2 == 0 && (ranks == 2 || ranks == 3),
            "usage: hostcost count|time single|threads ROUNDS [PATTERN BYTES]..., on 2 or 3 ranks");
    bool is_timed = strcmp(argv[1], "time") == 0;
    int rounds = parse_count(argv[3]);

    REQUIRE(rounds > 0 && rounds % WINDOW == 0, "ROUNDS must be a multiple of %d", WINDOW);
    buffers = allocate((size_t)WINDOW * LARGEST);
    lockstep_open(is_timed);
    if (ranks == 3 && rank != 1)
        make_backlog();
    if (rank == 2)
        sleep_until_woken();
    else
        measure_all(&argv[4], rounds, is_timed);
    if (ranks == 3 && rank == 0)
        wake_third_rank();
    free(buffers);
    return finish_mpi();
}
