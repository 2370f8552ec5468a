/* Data in which every word depends on its place and on a seed, so that stale data shows too. */
#ifndef BTL_PINGPONG_MEASURE_PATTERN_H
#define BTL_PINGPONG_MEASURE_PATTERN_H

#include <stddef.h>
#include <stdint.h>

void pattern_fill(void *data, size_t size, uint64_t seed);
/* Returns the offset of the first wrong byte, or `size` if there is none. */
size_t pattern_check(const void *data, size_t size, uint64_t seed);

#endif
