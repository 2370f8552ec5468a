/*
 * hostcost PATTERN BYTES ROUNDS [threads]: what a host spends inside MPI's calls when it never has
 * to wait. hostcost.py runs it under callgrind. BYTES must be few enough to go eagerly.
 *
 *   blocking   in each round, a rank does one MPI_Send and one MPI_Recv
 *   window     the same number of MPI_Isend and MPI_Irecv, 64 at a time, with MPI_Waitall
 *   idle       one MPI_Iprobe that finds nothing
 *   behind     one MPI_Recv, while 10,000 unexpected messages of a third rank wait
 *   alone      the same, after those messages were received
 */
#include <stdlib.h>
#include <string.h>

#include "lockstep.h"
#include "meter.h"

/* Settling goes round every queue, so that no pool still grows during the count. */
enum { WARM_UP_ROUNDS = 256, SETTLING_ROUNDS = 8192, WINDOW = 64, BACKLOG = 10000 };
enum { WARM_UP_TAG, MEASURED_TAG, BACKLOG_TAG };

static char *buffers; /* one for each message of a window */
static int size;
static uint64_t sequence;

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
    meter_on();
    for (int i = 0; i < rounds; i++)
        poke_mpi();
    meter_off();
}

/* Connects, and lets the transport set up whatever it gives to a busy peer. */
static void warm_up(void)
{
    MPI_Request *requests = allocate_requests(2);

    for (int i = 0; i < WARM_UP_ROUNDS; i++) {
        MPI_Irecv(buffer_at(0), size, MPI_BYTE, !rank, WARM_UP_TAG, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(buffer_at(1), size, MPI_BYTE, !rank, WARM_UP_TAG, MPI_COMM_WORLD, &requests[1]);
        wait_gently(2, requests);
    }
    free(requests);
}

/* From rank 2 to rank 0; both call this. */
static void pass_empty_messages(int count, int tag)
{
    MPI_Request *request = allocate_requests(1);

    for (int i = 0; i < count; i++) {
        if (rank == 0)
            MPI_Irecv(NULL, 0, MPI_BYTE, 2, tag, MPI_COMM_WORLD, request);
        else
            MPI_Isend(NULL, 0, MPI_BYTE, 0, tag, MPI_COMM_WORLD, request);
        wait_gently(1, request);
    }
    free(request);
}

static void count(void (*pattern)(int), int rounds)
{
    hold_timers();
    lockstep_enter();
    pattern(SETTLING_ROUNDS);
    lockstep_leave();
    lockstep_enter();
    CALLGRIND_START_INSTRUMENTATION;
    pattern(rounds);
    CALLGRIND_STOP_INSTRUMENTATION;
    long waits = lockstep_leave();
    release_timers();
    if (rank == 0)
        print_line("waits %.4f", (double)waits / rounds);
}

static void count_with_backlog(int rounds, int waiting)
{
    if (rank == 2) {
        MPI_Request *request = allocate_requests(1);

        pass_empty_messages(BACKLOG, BACKLOG_TAG);
        pass_empty_messages(1, WARM_UP_TAG);
        /* The sends are complete, but the transport may still hold some of them. */
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, WARM_UP_TAG, MPI_COMM_WORLD, request);
        wait_gently(1, request);
        free(request);
        sleep_until_woken();
        return;
    }
    if (rank == 0) {
        pass_empty_messages(1, WARM_UP_TAG);
        MPI_Send(NULL, 0, MPI_BYTE, 2, WARM_UP_TAG, MPI_COMM_WORLD);
        pass_empty_messages(BACKLOG - waiting, BACKLOG_TAG);
    }
    warm_up();
    count(receives, rounds);
    if (rank == 0) {
        pass_empty_messages(waiting, BACKLOG_TAG);
        wake_third_rank();
    }
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    bool has_threads = argc == 5 && strcmp(argv[4], "threads") == 0;
    bool is_behind = strcmp(name, "behind") == 0;
    bool has_third_rank = is_behind || strcmp(name, "alone") == 0;
    void (*pattern)(int) = strcmp(name, "blocking") == 0 ? blocking
                           : strcmp(name, "window") == 0 ? windows
                           : strcmp(name, "idle") == 0   ? idle
                                                         : NULL;

    start_mpi(has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    REQUIRE(argc == 4 + has_threads && (pattern || has_third_rank) && ranks == 2 + has_third_rank,
            "usage: hostcost blocking|window|idle BYTES ROUNDS [threads] on two ranks, or "
            "behind|alone on three");
    int rounds = parse_count(argv[3]);
    REQUIRE(rounds % WINDOW == 0, "ROUNDS must be a multiple of %d", WINDOW);
    size = parse_count(argv[2]);
    buffers = allocate((size_t)WINDOW * size);

    lockstep_open(false);
    if (pattern) {
        warm_up();
        count(pattern, rounds);
    } else {
        count_with_backlog(rounds, is_behind ? BACKLOG : 0);
    }
    free(buffers);
    return finish_mpi();
}
