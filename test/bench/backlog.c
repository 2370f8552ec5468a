/*
 * backlog COUNT..., on two ranks: rank 0 starts COUNT sends while rank 1 is outside MPI. They then
 * reach rank 1 as unexpected messages, and are received last. Prints the time for one message, and
 * how far each rank's resident memory has grown. The counts should rise.
 */
#include <stdlib.h>

#include "support.h"

enum { WARM_UP_ROUNDS = 100, QUEUED_TAG = 1, LAST_TAG };

/* Each returns the seconds inside MPI. */
static double send_all(const uint64_t *words, MPI_Request *requests, long count)
{
    await_flag("outside");
    double start = MPI_Wtime();

    for (long i = 0; i < count; i++)
        MPI_Isend(&words[i], 1, MPI_UINT64_T, 1, QUEUED_TAG, MPI_COMM_WORLD, &requests[i]);
    double posting = MPI_Wtime() - start;

    raise_flag("posted");
    await_flag("inside");
    start = MPI_Wtime();
    MPI_Waitall((int)count, requests, MPI_STATUSES_IGNORE);
    MPI_Ssend(NULL, 0, MPI_BYTE, 1, LAST_TAG, MPI_COMM_WORLD);
    return posting + MPI_Wtime() - start;
}

static double receive_all(long count)
{
    raise_flag("outside");
    await_flag("posted");
    raise_flag("inside");
    double start = MPI_Wtime();

    MPI_Recv(NULL, 0, MPI_BYTE, 0, LAST_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (long i = 0; i < count; i++) {
        uint64_t word;

        MPI_Recv(&word, 1, MPI_UINT64_T, 0, QUEUED_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        REQUIRE(word == (uint64_t)i, "message %ld came out of order", i);
    }
    return MPI_Wtime() - start;
}

int main(int argc, char **argv)
{
    start_mpi(MPI_THREAD_SINGLE);
    REQUIRE(argc > 1 && ranks == 2, "usage: backlog COUNT..., on two ranks");
    const char *name = rank == 0 ? "sends" : "unexpected";
    long most = parse_count(argv[argc - 1]);
    uint64_t *words = allocate(most * sizeof *words);
    MPI_Request *requests = allocate_requests(most);

    for (long i = 0; i < most; i++) {
        words[i] = i;
        requests[i] = MPI_REQUEST_NULL;
    }
    for (int i = 0; i < WARM_UP_ROUNDS; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    long resident = process_status("VmRSS");

    for (int i = 1; i < argc; i++) {
        long count = parse_count(argv[i]);

        REQUIRE(count > 0 && count <= most, "the last count must be the largest, and none 0");
        double seconds = rank == 0 ? send_all(words, requests, count) : receive_all(count);

        print_line("%s_us:%ld %.4f", name, count, seconds * 1e6 / count);
        print_line("%s_kib:%ld %ld", name, count, process_status("VmHWM") - resident);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    free(words);
    free(requests);
    return finish_mpi();
}
