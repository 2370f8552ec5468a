#include <stdlib.h>

#include "checks.h"

static void broadcast(size_t size, int root)
{
    char *buffer = allocate(size);

    if (rank == root)
        fill(buffer, size, seed_of(root, root, size));
    MPI_Bcast(buffer, size, MPI_BYTE, root, MPI_COMM_WORLD);
    verify(buffer, size, seed_of(root, root, size), "a broadcast");
    free(buffer);
}

static void all_to_all(size_t size)
{
    char *out = allocate(size * ranks), *in = allocate(size * ranks);

    for (int peer = 0; peer < ranks; peer++)
        fill(out + peer * size, size, seed_of(rank, peer, size));
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++)
        verify(in + peer * size, size, seed_of(peer, rank, size), "an all-to-all block");
    free(out);
    free(in);
}

static void all_gather(size_t size)
{
    char *all = allocate(size * ranks);

    fill(all + rank * size, size, seed_of(rank, rank, size));
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++)
        verify(all + peer * size, size, seed_of(peer, peer, size), "a gathered block");
    free(all);
}

static void nonblocking_sum(int count)
{
    long *values = allocate(count * sizeof *values);
    MPI_Request request;

    for (int i = 0; i < count; i++)
        values[i] = (i + 1L) * (rank + 1);
    MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++)
        REQUIRE(values[i] == (i + 1L) * ranks * (ranks + 1) / 2, "sum %d of %d is wrong", i, count);
    free(values);
}

void check_collectives(long most_elements)
{
    for (int count = most_elements; count > 0; count /= 11) {
        broadcast(count * sizeof(long), count % ranks);
        all_to_all(count);
        all_gather(count);
        nonblocking_sum(count);
    }
}
