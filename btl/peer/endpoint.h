/*
 * A peer: its name, its address, and whether it is still there. An endpoint outlives its QPs.
 *
 * The layers above keep their own state of the peer in the endpoint's parts, each of which one file
 * declares and writes. All lie in one object of a strided pool.
 */
#ifndef BTL_PEER_ENDPOINT_H
#define BTL_PEER_ENDPOINT_H

#include "btl/device/device_set.h"
#include "common/pool.h"

enum endpoint_state {
    ENDPOINT_OPEN,
    ENDPOINT_DISCONNECTING,
    ENDPOINT_DISCONNECTED, /* the tick takes it apart; the peer may then return as a new one */
    ENDPOINT_DEAD,         /* given up, for good */
};

struct endpoint {
    struct lazy_endpoint lazy; /* has the name. First, as the key of the search tree. */
    struct transport *transport;
    struct address *address;
    enum endpoint_state state;
    unsigned holders;
    bool address_is_stale; /* the peer has left, and a successor would have another address */
    bool owes_failure;     /* it is dead, and the client has not yet been told why */
    bool is_runnable, is_on_tick_list;
    char *failure_reason;
    STAILQ_ENTRY(endpoint) runnable_entry, tick_entry;
    TAILQ_ENTRY(endpoint) entry;
};

enum endpoint_part {
    PART_CONNS,
    PART_STREAM,
    PART_BACKLOG,
    PART_REASSEMBLY,
    PART_DISCONNECT,
    PART_TRANSFERS,
    PART_ATOMIC_QPS,
    PART_RAIL_PAIRS,
    PART_REPAIR,
    PART_RETIREMENT,
    PART_PATH_SEARCH,
    PART_ACK_TIMEOUT,
    PART_OUTAGE,
    PART_KEEPALIVE,
    PART_AH_CACHE,
    PART_COUNT,
};

enum {
    ENDPOINT_STRIDE = 2 * CACHE_LINE, /* no part is larger */
    /* Every message touches PART_STREAM, so it starts the second area, a constant distance away. */
    STREAM_AREA = 1,
};

struct peer_table {
    STAILQ_HEAD(, endpoint) runnable;
    STAILQ_HEAD(endpoint_queue, endpoint) tick_list;
    struct part_layout {
        uint32_t offset, size;
    } parts[PART_COUNT];
    TAILQ_HEAD(, endpoint) all;
    unsigned count;
    void *by_name;
    struct pool pool;
};

static inline struct peer_table *peers_of(const struct transport *transport)
{
    return transport->layers.peers;
}

#define FOR_EACH_ENDPOINT(each, transport)                                                         \
    for (struct endpoint * (each) = TAILQ_FIRST(&peers_of(transport)->all); (each);                \
         (each) = TAILQ_NEXT((each), entry))

static inline void *endpoint_part(const struct endpoint *endpoint, enum endpoint_part part)
{
    return (char *)endpoint + peers_of(endpoint->transport)->parts[part].offset;
}

static inline bool endpoint_is_self(const struct endpoint *endpoint)
{
    return endpoint->lazy.name == endpoint->transport->name;
}

/* Disconnected or dead: it makes no more connections. */
static inline bool endpoint_is_over(const struct endpoint *endpoint)
{
    return endpoint->state >= ENDPOINT_DISCONNECTED;
}

/* States only rise, until endpoint_reopen. An endpoint that is over is taken apart by the tick. */
void endpoint_enter(struct endpoint *endpoint, enum endpoint_state state);
/* After a peer has disconnected and every part has been emptied. */
void endpoint_reopen(struct endpoint *endpoint);
/* For what no repair can mend. The next tick tells the client, with both ends named. */
void endpoint_give_up(struct endpoint *endpoint, const char *format, ...) PRINTF_LIKE(2);
/* The same, for a WR that failed on that rail. */
void endpoint_give_up_on_status(struct endpoint *endpoint, const char *rail,
                                enum ibv_wc_status status);
/* Calls the client's `fail`, if that is still owed. */
void endpoint_report_failure(struct endpoint *endpoint);

/* Takes a rail's address if it is newer than the one known, and returns whether it was. */
bool endpoint_update_rail(struct endpoint *endpoint, unsigned index,
                          const struct rail_address *address);
/* The runtime's copy of the peer's address has been read up to this version. */
void endpoint_note_address_version(struct endpoint *endpoint, uint32_t version);
/* If the peer has left and has a successor, takes that one's address and returns true. */
bool endpoint_renew_address(struct endpoint *endpoint);

enum { ENDPOINT_TEXT_SIZE = 256 };
/* "rank 0 on a (x:1) and rank 1 on b (y:1)": the ports of `path`, or all of them if it is NULL. */
const char *endpoint_describe(const struct endpoint *endpoint, const struct path *path,
                              char text[ENDPOINT_TEXT_SIZE]);

#endif
