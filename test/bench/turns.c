/*
 * Preloaded into an MPI program, this makes each MPI_Barrier wait for the job's turn, so that
 * several jobs share a machine in slices of milliseconds. Rank 0 writes a line to descriptor 3, and
 * all ranks sleep until a byte comes on its standard input. turns.py gives the turns.
 */
#include <mpi.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum { DRIVER = 3, WAKING_TAG = 32000, NAP_MS = 2, WARMING_BARRIERS = 50 };

/* Also sends what this rank has queued, which another may need to leave the barrier. */
static int is_woken(MPI_Comm comm)
{
    int found;

    PMPI_Iprobe(0, WAKING_TAG, comm, &found, MPI_STATUS_IGNORE);
    return found;
}

static void lead(MPI_Comm comm)
{
    static const char line[] = "waiting\n";
    char byte;
    int ranks;

    if (write(DRIVER, line, sizeof line - 1) < 0)
        PMPI_Abort(comm, 1);
    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 10 * NAP_MS) <= 0)
        is_woken(comm);
    if (read(STDIN_FILENO, &byte, 1) != 1)
        PMPI_Abort(comm, 1);
    PMPI_Comm_size(comm, &ranks);
    for (int rank = 1; rank < ranks; rank++)
        PMPI_Send(NULL, 0, MPI_BYTE, rank, WAKING_TAG, comm);
}

static void follow(MPI_Comm comm)
{
    do
        poll(NULL, 0, NAP_MS);
    while (!is_woken(comm));
    PMPI_Recv(NULL, 0, MPI_BYTE, 0, WAKING_TAG, comm, MPI_STATUS_IGNORE);
}

int MPI_Barrier(MPI_Comm comm)
{
    int rank;

    PMPI_Barrier(comm);
    PMPI_Comm_rank(comm, &rank);
    (rank == 0 ? lead : follow)(comm);
    /* For a program that warms up by itself, on an adapter where barriers are slow. */
    if (getenv("TURNS_WITHOUT_WARMING"))
        return MPI_SUCCESS;
    for (int i = 0; i < WARMING_BARRIERS; i++)
        PMPI_Barrier(comm);
    return MPI_SUCCESS;
}
