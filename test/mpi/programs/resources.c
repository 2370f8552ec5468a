/* What a rank holds, and what the component says that it holds. */
#include <stdlib.h>

#include "checks.h"

/* Only eager messages, since a large one pins the application's own buffer. */
void check_footprint(long messages)
{
    int peer = partner();

    for (long i = 0; i < messages; i++) {
        size_t size = i % 4 == 0 ? 3 * KIB : 8;

        send_checked(size, seed_of(rank, peer, i), peer, MPI_COMM_WORLD);
        receive_checked(size, seed_of(peer, rank, i), peer, MPI_COMM_WORLD);
    }
    long figures[] = {process_status("Threads"), process_status("VmPin")};
    MPI_Allreduce(MPI_IN_PLACE, figures, 2, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0)
        print_line("footprint: threads=%ld pinned_kib=%ld", figures[0], figures[1]);
}

/* For two ranks with one rail, where the bytes of a transfer are posted by one end or the other. */
void check_pvars(long size)
{
    int peer = partner();
    unsigned long long bytes = read_counter("rail0_bytes");

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank < peer)
        send_checked(size, 0, peer, MPI_COMM_WORLD);
    else
        receive_checked(size, 0, peer, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    bytes = read_counter("rail0_bytes") - bytes;
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);

    REQUIRE(bytes >= (size_t)size && bytes < (size_t)size + 64 * KIB,
            "a transfer of %ld bytes was counted as %llu", size, bytes);
    REQUIRE(read_counter("connections") == 1, "one peer is not one connection");
    REQUIRE(read_counter("queue_pairs") > 0, "no queue pair is counted");
    REQUIRE(read_counter("pinned") > 0, "no pinned memory is counted");
    REQUIRE(read_counter("pinned") <= read_counter("pinned_peak"), "the peak is below the level");
    REQUIRE(read_counter("migrations") + read_counter("repairs") == 0, "a healthy job recovered");
}

/* Two exchanges, as the last one's buffers may be pinned without a cache too. */
void check_cached(long size)
{
    char *memory = allocate(4 * size);
    int peer = partner();

    for (char *out = memory; out < memory + 4 * size; out += 2 * size)
        MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, out + size, size, MPI_BYTE, peer, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    REQUIRE(read_counter("pinned") >= 4 * (size_t)size, "the buffers did not stay registered");
    free(memory);
}

void check_connected(long amount UNUSED)
{
    unsigned long long connections = read_counter("connections");

    MPI_Allreduce(MPI_IN_PLACE, &connections, 1, MPI_UNSIGNED_LONG_LONG, MPI_MIN, MPI_COMM_WORLD);
    if (rank == 0)
        print_line("connected: fewest=%llu", connections);
}
