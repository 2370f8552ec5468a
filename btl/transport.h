/*
 * The transport: reliable messages and RDMA between named processes, over every usable port, with
 * faults repaired below the caller. This header is its whole interface, but for the inlined send of
 * transport_inline.h.
 *
 * The transport has no lock: its client lets in one thread at a time. The client may enter it again
 * from the callbacks `receive`, `fail`, `refresh` and `done`, which run only inside
 * transport_progress. docs/architecture.md has the rule in full.
 */
#ifndef BTL_TRANSPORT_H
#define BTL_TRANSPORT_H

#include <sys/queue.h>

#include "async/base.h"
#include "common/config.h"
#include "common/verbs/survey.h"

struct transport;
struct endpoint;
struct region;
struct send_buffer;

enum {
    WIRE_VERSION = 2,
    WIRE_MAX_ADDRESS = 1344,
    WIRE_MAX_KEY = 48,            /* of an address in the runtime's name service */
    WIRE_MIN_RECEIVE_SIZE = 1024, /* every peer takes a message of this length whole */
    /* Measured: 16 KiB of data and a header are copied in less time than a rendezvous takes. */
    LARGE_PAYLOAD = 16 * KIB + CACHE_LINE,
};

/* The transport's life */

/* What the transport needs from the program around it. */
struct transport_client {
    void *context;
    /* The payload is aligned to 8 bytes, and valid only during the call. */
    void (*receive)(struct endpoint *from, uint8_t tag, void *payload, size_t length,
                    void *context);
    /* Copies what that peer's transport_address gave, and returns its length, or 0. */
    size_t (*resolve)(void *context, uint64_t name, uint8_t address[WIRE_MAX_ADDRESS]);
    /* The peer is given up, for a reason that names both ends. Its pending work then fails. */
    void (*fail)(void *context, struct endpoint *peer, const char *reason);

    /* The rest may be NULL. */
    /* Pinned memory is short: call region_retire on a region, if one can be spared. */
    void (*reclaim)(void *context);
    /* Peers cannot reach our old address: publish transport_address under this new key. */
    void (*republish)(void *context, const char *key);
    /*
     * A peer stays silent. If anything is published under `key`, pass it to
     * transport_learn_address, now or later. Returns false to be asked again soon.
     */
    bool (*refresh)(void *context, uint64_t name, const char *key);
};

struct transport_options {
    uint64_t name;         /* unique among peers: the job above 32 bits of rank */
    const char *host_name; /* for messages */
    unsigned peer_count;   /* expected, to size the CQs; more may come */
    unsigned ranks_on_host;
    bool tries_other_subnets; /* for a client that is to find out what works */
    const char *session_dir;  /* shared by this job's ranks on this host, or NULL */
    const struct config *config;
    const struct survey *survey; /* with at least one rail */
    struct async_base *base;     /* outlives the transport, and is polled by its progress */
    struct log log;              /* with a history, the transport keeps state files too */
    struct transport_client client;
};

/* Returns NULL after logging why. */
struct transport *transport_open(const struct transport_options *options);
/* Returns how many things happened. Does nothing when called from one of its own callbacks. */
int transport_progress(struct transport *transport);

/* To end: start the shutdown, call progress until the transport is shut down, then close. */
void transport_start_shutdown(struct transport *transport);
bool transport_is_shut_down(const struct transport *transport);
/* For a client that stops waiting for the shutdown: logs each peer that may lack a message. */
void transport_report_undelivered(struct transport *transport);
/* Calls no callback. Returns how many buffers, keys and regions leaked, which should be none. */
size_t transport_close(struct transport *transport);

/* Returns the length. */
size_t transport_address(const struct transport *transport, uint8_t address[WIRE_MAX_ADDRESS]);
void transport_learn_address(struct transport *transport, uint64_t name, const void *bytes,
                             size_t length);

/* Peers */

/* Whether endpoint_acquire would find the peer. Nothing is kept of the peer. */
bool transport_can_reach(struct transport *transport, uint64_t name);
/* The runtime says that the peer is dead: stop waiting, and fail its pending work. */
void transport_abandon_peer(struct transport *transport, uint64_t name);

/*
 * The one endpoint for that name, valid until it is released. It connects on first use. Returns
 * NULL if the peer has no address, or no kind of address in common with us.
 */
struct endpoint *endpoint_acquire(struct transport *transport, uint64_t name);
void endpoint_release(struct endpoint *endpoint);
uint64_t endpoint_name(const struct endpoint *endpoint);
/* Starts connecting now: over one rail, or with all the QPs that large transfers can use. */
void endpoint_connect(struct endpoint *endpoint, bool all_rails);
/*
 * Starts making what puts, gets and atomics would otherwise need the peer's software for. Call it,
 * and progress, until it returns true.
 */
bool endpoint_prepare_for_windows(struct endpoint *endpoint);
/*
 * From now on, a send to this peer completes only once the peer has the message. That is for a
 * client that may stop calling progress while the peer still waits for the message.
 */
void endpoint_complete_on_delivery(struct endpoint *endpoint);

/* All that a client need keep of a peer until first use. */
struct lazy_endpoint {
    struct endpoint *endpoint; /* NULL until the client acquires it */
    uint64_t name;
};

/* Messages: delivered exactly once, and in order */

/* A message of any length that waits its turn if it must. The caller owns the structure. */
struct send_request {
    void *data; /* from send_prepare, for the caller to fill */
    size_t length;
    uint8_t tag;
    bool keep_data; /* the caller will use `data` again after the send */
    /* Called only if send_start returned false. `error` is 0 or an errno. */
    void (*done)(struct send_request *send, int error);

    /* The rest is the transport's. */
    uint8_t kind;
    uint32_t end_sequence;
    size_t sent;
    struct send_buffer *buffer; /* that holds `data`, unless the heap does */
    STAILQ_ENTRY(send_request) entry;
};

/* Finds room for `length` bytes; `length` may shrink afterwards. False means no memory. */
bool send_prepare(struct endpoint *endpoint, struct send_request *send, size_t length);
/* Returns true if the send is complete already. */
bool send_start(struct endpoint *endpoint, struct send_request *send);
/* Frees `data`, once the caller has finished with the request, sent or not. */
void send_release(struct send_request *send);
/* The longest payload that reaches this peer in one WR. */
size_t send_payload_limit(const struct endpoint *endpoint);

/*
 * Sending at once or not at all. send_reserve gives a buffer to fill, or NULL. send_commit follows
 * with no other call to the transport between. See transport_inline.h for the buffer's data.
 */
struct send_buffer *send_reserve(struct endpoint *endpoint, size_t length);
void send_commit(struct endpoint *endpoint, struct send_buffer *buffer, size_t length, uint8_t tag);

/*
 * Memory. A region has an MR on each adapter that could pin it. Where an rkey is missing or stale,
 * transfers go by message, so memory that cannot be pinned still works.
 */

/* What a peer needs to reach a region. It travels as it is. */
struct region_handle {
    __le64 key;
    __le64 atomic_adapter; /* the index plus one of the adapter that serves atomics; 0: messages */
    /* The adapter's generation above its rkey, or 0. One word, so that no copy sees half. */
    __le64 rkeys[MAX_RAILS];
};

/* `access` has ibv_access_flags. Returns NULL only when the heap is exhausted. */
struct region *region_open(struct transport *transport, void *address, size_t length,
                           unsigned access);
/* For a region that is used again: pins it on adapters that have returned or come into use. */
void region_refresh(struct transport *transport, struct region *region);
void region_close(struct transport *transport, struct region *region);
/* Any thread may call this at any time. Progress, or regions_close_retired, closes the region. */
void region_retire(struct transport *transport, struct region *region);
void regions_close_retired(struct transport *transport);
/* Whether an open region with one of these rights holds the address. */
bool regions_hold(struct transport *transport, uint64_t address, unsigned access);

/* The handle lies inside the region, and changes when an adapter is lost or returns. */
struct region_handle *region_handle(struct region *region);
struct region *region_of_handle(struct region_handle *handle);
/* A word of the client's, which is NULL at first. */
void region_set_client_data(struct region *region, void *data);
void *region_client_data(const struct region *region);
/* On how many adapters the region is pinned now. */
unsigned region_mr_count(const struct region *region);

/* Puts, gets and atomics: not ordered among themselves, nor with messages */

enum transfer_kind { TRANSFER_PUT, TRANSFER_GET, TRANSFER_FETCH_ADD, TRANSFER_COMPARE_SWAP };

/* The caller owns the structure. */
struct transfer {
    enum transfer_kind kind;
    void *local;           /* an atomic's old value goes here, in the host's byte order */
    struct region *region; /* that holds `local`; without one the data goes inline or by message */
    uint64_t remote;
    size_t length;             /* 8 for an atomic */
    uint64_t operand, compare; /* to add or to store, and what to compare with */
    struct region_handle handle;
    /* The data has arrived, if `error` is 0. */
    void (*done)(struct transfer *transfer, int error);

    /* The rest is the transport's. */
    size_t unfinished;
    int error;
    STAILQ_ENTRY(transfer) entry;
};

/* False means no memory, and no callback. */
bool transfer_start(struct endpoint *endpoint, struct transfer *transfer);
/* The longest put that needs no region on any adapter. */
size_t transfer_inline_limit(const struct transport *transport);

/* Counters, for the stats line and the MPI_T variables */

enum counter {
    COUNTER_CONNECTIONS,
    COUNTER_MIGRATIONS,
    COUNTER_REPAIRS,
    COUNTER_EVENTS,
    COUNTER_INLINE,
    COUNTER_RING_SENDS,
    COUNTER_RING_RECEIVES,
    COUNTER_SHARED_RECEIVES,
    COUNTER_PRIVATE_RECEIVES,
    COUNTER_PUTS,
    COUNTER_GETS,
    COUNTER_ATOMICS,
    COUNTER_COPIED,
    COUNTER_ACKS,
    COUNTER_REPLAYED,
    COUNTER_DROPPED,
    COUNTER_PINNED_PEAK,
    /* These two go down as well as up, and the stats line leaves them out. */
    COUNTER_PINNED,
    COUNTER_QUEUE_PAIRS,
    COUNTER_COUNT,
};

struct counter_description {
    const char *name, *help;
};

extern const struct counter_description counter_descriptions[COUNTER_COUNT];

struct rail_stats {
    const char *name; /* device:port */
    bool works;
    unsigned connections; /* that use it now */
    uint64_t bytes;       /* posted by this process */
};

uint64_t stats_counter(const struct transport *transport, enum counter counter);
/* Returns false if there is no such rail. */
bool stats_rail(const struct transport *transport, unsigned index, struct rail_stats *stats);
/* Writes the line's name=value words. */
void stats_format(const struct transport *transport, char *text, size_t size);
/* The process is about to end, as it cannot go on: brings the state files up to date. */
void stats_note_giving_up(struct transport *transport);

#endif
