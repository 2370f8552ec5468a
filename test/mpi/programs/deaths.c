/* deaths SCENARIO: under ULFM, the last of three ranks dies while rank 0 is to read its memory. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "window.h"

#include <mpi-ext.h>

enum { VICTIM = 2, ANNOUNCED = 4, SIZE = MIB, LARGE_TAG = 1, SETTLE_SECONDS = 60 };

static void require_death(int status)
{
    int class;

    MPI_Error_class(status, &class);
    REQUIRE(class == MPIX_ERR_PROC_FAILED, "a receive ended with error class %d", class);
}

static void await_death(void)
{
    require_death(MPI_Recv(NULL, 0, MPI_BYTE, VICTIM, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

/* The last, small message proves that the announcements before it have arrived. */
static void announce_and_die(void)
{
    MPI_Request *requests = allocate_requests(ANNOUNCED);
    char *buffer = allocate(SIZE);

    for (int i = 0; i < ANNOUNCED; i++)
        MPI_Isend(buffer, SIZE, MPI_BYTE, 0, LARGE_TAG, MPI_COMM_WORLD, &requests[i]);
    MPI_Ssend(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    await_flag("heard");
    raise(SIGKILL);
    free(buffer);
    free(requests);
}

/* Starts the gets before this rank has heard of the death, and unmaps each buffer afterwards. */
static void receive_from_the_dead(void)
{
    MPI_Request *requests = allocate_requests(ANNOUNCED);
    char *buffers[ANNOUNCED];

    MPI_Recv(NULL, 0, MPI_BYTE, VICTIM, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    raise_flag("heard");
    await_flag("buried");
    for (int i = 0; i < ANNOUNCED; i++) {
        buffers[i] = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(buffers[i] != MAP_FAILED, "no memory");
        MPI_Irecv(buffers[i], SIZE, MPI_BYTE, VICTIM, LARGE_TAG, MPI_COMM_WORLD, &requests[i]);
    }
    REQUIRE(read_counter("gets") > 0, "no get was started");
    for (int i = 0; i < ANNOUNCED; i++) {
        require_death(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
        munmap(buffers[i], SIZE);
    }
    free(requests);
}

/* ob1 uses the failed receives' requests again for these messages, while the gets end. */
static void talk_past_the_funeral(void)
{
    double deadline = MPI_Wtime() + SETTLE_SECONDS;
    int rounds_left = 20;

    for (uint64_t round = 0; rounds_left > 0; round++) {
        converse(!rank, rank == 0, round, MPI_COMM_WORLD);
        REQUIRE(MPI_Wtime() < deadline, "the dead rank's connection stays");
        if (rank == 0) {
            rounds_left -= read_counter("queue_pairs") == 1;
            MPI_Send(&rounds_left, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&rounds_left, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
}

static void lose_sender(void)
{
    if (rank == VICTIM) {
        announce_and_die();
        return;
    }
    if (rank == 0) {
        send_checked(8, 0, 1, MPI_COMM_WORLD);
        receive_from_the_dead();
    } else {
        receive_checked(8, 0, 0, MPI_COMM_WORLD);
        await_death();
        raise_flag("buried");
    }
    talk_past_the_funeral();
}

/* The survivors have a connection to the victim, and nothing under way on it. */
static void lose_idle_peer(void)
{
    for (int peer = 0; peer < ranks; peer++)
        if (peer != rank)
            converse(peer, rank < peer, 0, MPI_COMM_WORLD);
    if (rank == VICTIM) {
        await_flag("idle.0");
        await_flag("idle.1");
        raise(SIGKILL);
    }
    raise_flag(rank == 0 ? "idle.0" : "idle.1");
    await_death();
}

/* osc/rdma has no way to report the failure, so this get must not return. */
static void lose_target(void)
{
    struct window window = window_open(WINDOW_CREATED, sizeof(long), MPI_COMM_WORLD);
    long word;

    MPI_Win_lock_all(MPI_MODE_NOCHECK, window.win);
    MPI_Get(&word, 1, MPI_LONG, VICTIM, 0, 1, MPI_LONG, window.win);
    MPI_Win_flush_all(window.win);
    lose_idle_peer();
    MPI_Get(&word, 1, MPI_LONG, VICTIM, 0, 1, MPI_LONG, window.win);
    MPI_Win_flush_all(window.win);
    fail("a get from a dead rank completed");
}

int main(int argc, char **argv)
{
    const char *scenario = argc == 2 ? argv[1] : "";

    start_mpi(MPI_THREAD_SINGLE);
    REQUIRE(ranks == VICTIM + 1, "this program needs three ranks");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (strcmp(scenario, "sender") == 0)
        lose_sender();
    else if (strcmp(scenario, "idle") == 0)
        lose_idle_peer();
    else if (strcmp(scenario, "target") == 0)
        lose_target();
    else
        fail("usage: deaths sender|idle|target");
    print_line("deaths: rank %d survived", rank);
    return finish_mpi();
}
