#include "payload.h"

#include <stdlib.h>
#include <string.h>

enum { STRIDE = 12, GUARD = 32, UNTOUCHED = 0x5a };

static size_t place_of(const struct payload *payload, size_t offset)
{
    return payload->has_gaps ? offset / PAYLOAD_BLOCK * STRIDE + offset % PAYLOAD_BLOCK : offset;
}

static size_t extent_of(const struct payload *payload)
{
    return place_of(payload, payload->size) + GUARD;
}

struct payload payload_new(size_t size, bool has_gaps)
{
    struct payload payload = {NULL, (int)size, MPI_BYTE, size, has_gaps};

    payload.memory = memset(allocate(extent_of(&payload)), UNTOUCHED, extent_of(&payload));
    if (has_gaps) {
        payload.count = 1;
        MPI_Type_vector((int)size / PAYLOAD_BLOCK, PAYLOAD_BLOCK, STRIDE, MPI_BYTE, &payload.type);
        MPI_Type_commit(&payload.type);
    }
    return payload;
}

void payload_free(struct payload *payload)
{
    if (payload->has_gaps && payload->type != MPI_DATATYPE_NULL)
        MPI_Type_free(&payload->type);
    free(payload->memory);
}

void payload_fill(const struct payload *payload, uint64_t seed)
{
    unsigned char *packed = allocate(payload->size);

    fill(packed, payload->size, seed);
    for (size_t i = 0; i < payload->size; i++)
        payload->memory[place_of(payload, i)] = packed[i];
    free(packed);
}

void payload_verify(const struct payload *payload, size_t length, uint64_t seed)
{
    unsigned char *packed = allocate(length);
    size_t extent = extent_of(payload);

    for (size_t i = 0; i < length; i++) {
        packed[i] = payload->memory[place_of(payload, i)];
        payload->memory[place_of(payload, i)] = UNTOUCHED;
    }
    verify(packed, length, seed, "a message");
    REQUIRE(payload->memory[0] == UNTOUCHED &&
                memcmp(payload->memory, payload->memory + 1, extent - 1) == 0,
            "a message of %zu bytes wrote outside its place", length);
    free(packed);
}

void with_each_pair(void (*check)(struct pair pair, long amount), long amount)
{
    for (int distance = 0; distance < ranks; distance++) {
        check((struct pair){(rank + distance) % ranks, (rank + ranks - distance) % ranks}, amount);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}
