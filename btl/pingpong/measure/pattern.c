#include "btl/pingpong/measure/pattern.h"

#include <endian.h>
#include <string.h>

enum { WORD = sizeof(uint64_t) };

/* The seed's multiplier changes every byte of the word from one seed to the next. */
static uint64_t word_at(size_t offset, uint64_t seed)
{
    return htole64((offset / WORD + 1) * UINT64_C(0x9e3779b97f4a7c15) +
                   seed * UINT64_C(0x2b3d4f6173859713));
}

void pattern_fill(void *data, size_t size, uint64_t seed)
{
    size_t offset = 0;

    for (; offset + WORD <= size; offset += WORD)
        memcpy((char *)data + offset, &(uint64_t){word_at(offset, seed)}, WORD);
    memcpy((char *)data + offset, &(uint64_t){word_at(offset, seed)}, size - offset);
}

size_t pattern_check(const void *data, size_t size, uint64_t seed)
{
    const char *bytes = data;
    size_t offset = 0;

    while (offset + WORD <= size &&
           memcmp(bytes + offset, &(uint64_t){word_at(offset, seed)}, WORD) == 0)
        offset += WORD;

    uint64_t word = word_at(offset, seed);
    for (const char *right = (const char *)&word; offset < size && bytes[offset] == *right; right++)
        offset++;
    return offset;
}
