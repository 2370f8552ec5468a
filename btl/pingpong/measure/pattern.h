/*
 * Test data. Every word depends on its offset and on a seed, so misplaced and stale data both show.
 */
#ifndef BTL_PINGPONG_MEASURE_PATTERN_H
#define BTL_PINGPONG_MEASURE_PATTERN_H

#include <stddef.h>
#include <stdint.h>

void pattern_fill(void *data, size_t size, uint64_t seed);
/* Returns the offset of the first wrong byte, or `size` if there is none. */
size_t pattern_check(const void *data, size_t size, uint64_t seed);

#endif
