/* What a WR's id holds: a type, a key or generation, and a position or index. Never a pointer. */
#ifndef BTL_CORE_WR_ID_H
#define BTL_CORE_WR_ID_H

#include <stdint.h>

enum wr_type { WR_SEND, WR_RECV, WR_UD_SEND, WR_UD_RECV, WR_ATOMIC };
enum { WR_TYPE_BITS = 3, WR_INDEX_MASK = UINT32_MAX >> WR_TYPE_BITS };

static inline uint64_t wr_id_make(enum wr_type type, uint32_t key, uint32_t index)
{
    return (uint64_t)key << 32 | (uint32_t)(index << WR_TYPE_BITS) | type;
}

static inline enum wr_type wr_id_type(uint64_t id)
{
    return id % (1 << WR_TYPE_BITS);
}

static inline uint32_t wr_id_key(uint64_t id)
{
    return id >> 32;
}

static inline uint32_t wr_id_index(uint64_t id)
{
    return (uint32_t)id >> WR_TYPE_BITS;
}

#endif
