/* The state that the parts of the transport share. */
#ifndef BTL_CORE_CONTEXT_H
#define BTL_CORE_CONTEXT_H

#include <sys/queue.h>

#include "btl/device/adapter.h"
#include "btl/device/rail.h"
#include "btl/device/send_buffer.h"
#include "btl/transport.h"
#include "common/idmap.h"
#include "common/pool.h"

enum { MAX_RINGS = 16 };

struct transport {
    /* Every progress call reads these. */
    bool in_progress;
    bool has_work; /* chores are due, or one of the two lists below is not empty */
    bool tick_is_due;
    uint8_t busy_calls, ring_count;
    struct async_base *base;
    struct adapter *polled[MAX_RAILS + 1];        /* ends with NULL */
    struct endpoint *ring_writers[MAX_RINGS + 1]; /* likewise */

    struct buffer_pool small_buffers, large_buffers;
    struct transport_client client;
    uint64_t counters[COUNTER_COUNT];
    uint64_t inline_ring_sends; /* of the fast path, which has time for only one counter */

    STAILQ_HEAD(, endpoint) runnable;
    STAILQ_HEAD(, transfer) finished_transfers;
    async_id tick_timer;
    STAILQ_HEAD(, endpoint) tick_list; /* visited by the chores */
    TAILQ_HEAD(, conn) draining;
    TAILQ_HEAD(, peer) paced; /* wait for their round of probing */

    unsigned adapter_count, rail_count;
    struct adapter adapters[MAX_RAILS];
    struct rail rails[MAX_RAILS];
    uint64_t no_port_since; /* 0 while a rail works */
    uint64_t ports_seen_at; /* ports can return while the application computes */
    struct address *address;
    uint64_t name;

    struct pool endpoint_pool, frag_pool;
    LIST_HEAD(, peer) peers;
    void *peers_by_name;
    LIST_HEAD(, region) regions;
    struct region *_Atomic retired_regions;

    struct rdma_event_channel *cm_events; /* opened on first use */
    async_id cm_watch;
    uint64_t resolver_failed_at, resolver_cost; /* of the last address handle that failed */
    uint64_t memlock_limit;
    char *session_dir;
    uint64_t notices_since;
    unsigned notice_count, peer_count;
    bool shutting_down, hardware_atomics, lacks_cm, has_used_rc, has_used_xrc;
    struct log log;
    struct config config;
    uint32_t key_mask; /* random, and laid over the channel keys that peers are given */
    struct idmap conn_keys, region_keys;
};

/* What a work request's id holds: a key or generation, a position or index, and one of these. */
enum wr_type { WR_SEND, WR_RECV, WR_UD_SEND, WR_UD_RECV };
enum { WR_INDEX_MASK = (1 << 30) - 1 };

static inline uint64_t wr_id_make(enum wr_type type, uint32_t key, uint32_t index)
{
    return (uint64_t)key << 32 | (uint32_t)(index << 2) | type;
}

static inline enum wr_type wr_id_type(uint64_t id)
{
    return id & 3;
}

static inline uint32_t wr_id_key(uint64_t id)
{
    return id >> 32;
}

static inline uint32_t wr_id_index(uint64_t id)
{
    return (uint32_t)id >> 2;
}

/* Never 0, which marks a time that is not set. */
static inline uint64_t transport_now(const struct transport *transport)
{
    return async_now(transport->base) + 1;
}

/* The most that one pool may pin on one adapter, leaving room for the others and for the user. */
static inline uint64_t transport_pin_share(const struct transport *transport)
{
    return transport->memlock_limit / transport->adapter_count / 4;
}

/* After a failure with ENOMEM: whether trying again is worthwhile. */
bool transport_reclaim(struct transport *transport);
/* A notice about a fault. A storm of them is cut short: returns whether it was shown. */
bool transport_report(struct transport *transport, const char *format, ...) PRINTF_LIKE(2);

#endif
