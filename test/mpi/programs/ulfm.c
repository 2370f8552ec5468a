/*
 * ulfm handshake|send|rdma: the last rank dies while the others have that in flight to it. Their
 * operations must end, and they must shrink the communicator and go on.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

#include <mpi-ext.h>

/* More than the transport's window, so that some are still queued. */
enum { PENDING = 100 };

static void flag_of(int survivor, char *flag, size_t size)
{
    snprintf(flag, size, "posted.%d", survivor);
}

static void die_when_all_have_posted(void)
{
    char flag[32];

    for (int survivor = 0; survivor < rank; survivor++) {
        flag_of(survivor, flag, sizeof flag);
        await_flag(flag);
    }
    raise(SIGKILL);
}

static void send_to_the_dying(int victim, size_t size)
{
    MPI_Request *requests = allocate_requests(PENDING);
    char *buffer = allocate(size), flag[32];

    for (int i = 0; i < PENDING; i++)
        MPI_Issend(buffer, size, MPI_BYTE, victim, 0, MPI_COMM_WORLD, &requests[i]);
    flag_of(rank, flag, sizeof flag);
    raise_flag(flag);
    for (int i = 0; i < PENDING; i++) {
        int class;

        MPI_Error_class(MPI_Wait(&requests[i], MPI_STATUS_IGNORE), &class);
        REQUIRE(class == MPIX_ERR_PROC_FAILED, "send %d ended with error class %d", i, class);
    }
    free(requests);
    free(buffer);
}

static void shrink_and_go_on(void)
{
    MPI_Comm survivors;
    int count;

    REQUIRE(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors) == MPI_SUCCESS, "cannot shrink");
    MPI_Comm_set_errhandler(survivors, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_size(survivors, &count);
    REQUIRE(count == ranks - 1, "%d of %d ranks survive", count, ranks);
    for (int peer = 0; peer < count; peer++)
        if (peer != rank)
            converse(peer, rank < peer, 1, survivors);
    MPI_Barrier(survivors);
    MPI_Comm_free(&survivors);
    print_line("ulfm: rank %d survived", rank);
}

int main(int argc, char **argv)
{
    const char *stage = argc == 2 ? argv[1] : "";
    bool connected = strcmp(stage, "handshake") != 0, large = strcmp(stage, "rdma") == 0;

    REQUIRE(!connected || large || strcmp(stage, "send") == 0, "usage: ulfm handshake|send|rdma");
    start_mpi(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int victim = ranks - 1;

    if (rank == victim) {
        for (int peer = 0; connected && peer < victim; peer++)
            converse(peer, true, 0, MPI_COMM_WORLD);
        die_when_all_have_posted();
    }
    if (connected)
        converse(victim, false, 0, MPI_COMM_WORLD);
    send_to_the_dying(victim, large ? MIB : 8);
    shrink_and_go_on();
    return finish_mpi();
}
