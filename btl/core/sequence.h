/* Comparing counts that wrap: sequence numbers, and positions in a send queue. */
#ifndef BTL_CORE_SEQUENCE_H
#define BTL_CORE_SEQUENCE_H

#include <stdbool.h>
#include <stdint.h>

static inline bool sequence_is_after(uint32_t number, uint32_t other)
{
    return (int32_t)(number - other) > 0;
}

/* Whether `number` is after `start` and not after `end`, however far off it may be. */
static inline bool sequence_is_within(uint32_t number, uint32_t start, uint32_t end)
{
    return number - start - 1 < end - start;
}

#endif
