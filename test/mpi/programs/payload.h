/* A message's buffer, in one piece or with gaps, whose every byte can be checked. */
#ifndef TEST_MPI_PAYLOAD_H
#define TEST_MPI_PAYLOAD_H

#include "support.h"

struct payload {
    unsigned char *memory;
    int count;
    MPI_Datatype type;
    size_t size;
    bool has_gaps;
};

/* The arguments of an MPI call. */
#define BUFFER_OF(payload) (payload).memory, (payload).count, (payload).type

/* `size` is a multiple of PAYLOAD_BLOCK where there are gaps. */
enum { PAYLOAD_BLOCK = 4 };

struct payload payload_new(size_t size, bool has_gaps);
void payload_free(struct payload *payload);
void payload_fill(const struct payload *payload, uint64_t seed);
/* The first `length` bytes are those of `seed`, and nothing else was written. Clears the buffer. */
void payload_verify(const struct payload *payload, size_t length, uint64_t seed);

/* Each rank sends to `to` and receives from `from`. The first pair is the rank itself. */
struct pair {
    int to, from;
};

void with_each_pair(void (*check)(struct pair pair, long amount), long amount);

#endif
