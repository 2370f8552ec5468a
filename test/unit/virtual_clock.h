/* Linking virtual_clock.c replaces clock_gettime, for libevent too. */
#ifndef TEST_UNIT_VIRTUAL_CLOCK_H
#define TEST_UNIT_VIRTUAL_CLOCK_H

#include <stdint.h>

void virtual_clock_advance(uint64_t microseconds);

#endif
