/* What the programs of this folder do with a buffer. */
#ifndef TEST_MPI_MEMORY_EXCHANGE_H
#define TEST_MPI_MEMORY_EXCHANGE_H

#include "support.h"

/* Sends the first half of the memory to the partner, and checks what arrives in the second. */
static inline void exchange(char *memory, size_t size, int tag, uint64_t sequence, const char *what)
{
    size_t half = size / 2;
    int peer = partner();

    fill(memory, half, seed_of(rank, peer, sequence));
    MPI_Sendrecv(memory, half, MPI_BYTE, peer, tag, memory + half, half, MPI_BYTE, peer, tag,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    verify(memory + half, half, seed_of(peer, rank, sequence), what);
}

#endif
