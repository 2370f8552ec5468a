/*
 * Everything known about one peer. An endpoint outlives its queue pairs. It lies in four areas of
 * a strided pool, so that the fields which every message touches are dense.
 */
#ifndef BTL_PEER_ENDPOINT_H
#define BTL_PEER_ENDPOINT_H

#include "btl/core/context.h"

struct endpoint {
    struct transport *transport;
    struct conn *primary_conn; /* carries our messages; NULL while no link is ready */
    /* A copy of each message from `acknowledged` up to `next_sequence`. */
    struct send_buffer *unacked, **unacked_end;
    char *ring_trailers; /* the first in `ring` */
    uint32_t next_sequence, acknowledged;
    uint32_t expected;  /* the next sequence number from the peer */
    uint32_t ack_sent;  /* the last value of `expected` that the peer was sent */
    uint32_t ack_check; /* when `expected` reaches this, see whether to acknowledge */
    uint8_t
        fast_sends_left; /* sends that may take the fast path before anything is checked again */
    bool stalled;        /* messages wait, so a new one must not overtake them */

    bool is_runnable, is_on_tick_list;
    bool ack_forced;      /* send one even if nothing new has arrived */
    uint32_t ack_overdue; /* `expected` at the last chores */
    struct ring *ring;    /* that the peer writes to */
    char *fragments;
    size_t fragments_length;
    STAILQ_ENTRY(endpoint) runnable_entry, tick_entry;
    struct lazy_endpoint lazy;
};

STAILQ_HEAD(rdma_frag_list, rdma_frag);

/* A hardware atomic needs a link to one adapter of the peer's. */
struct atomic_wait {
    uint64_t since; /* 0 if none waits */
    uint8_t adapter;
    bool is_reported;
};

/* Work that has not been posted yet, or must be posted again. */
struct backlog {
    STAILQ_HEAD(, send_request) messages;
    struct send_buffer *replay;
    uint32_t replay_left;
    uint32_t replay_end; /* the send queue position of the last replayed message */
    uint32_t held_ack;   /* that came during the replay */
    bool is_replaying;
    unsigned awaiting_reply_count;
    struct atomic_wait atomic_wait;
    struct rdma_frag_list waiting;
    struct rdma_frag_list
        awaiting_stop; /* were on a lost channel, and wait for the peer to close its end */
    struct rdma_frag_list
        awaiting_reply; /* went as messages, and wait for the replies in this order */
};

enum parting {
    PARTING_NOT,
    PARTING_STARTED,
    PARTING_GOODBYE_POSTED,
    PARTING_DONE, /* the chores now take the endpoint apart */
};

/* The search for paths, and the faults on them. */
struct contact {
    SLIST_HEAD(, rail_pair) pairs;
    SLIST_HEAD(, ah_entry) handles;
    async_id timer;
    unsigned round; /* of the back-off */
    bool is_timed, is_wanted, wants_all_rails, was_connected, reported_waiting;
    unsigned draining;                /* channels closed but not yet destroyed */
    unsigned stops_asked, stops_owed; /* and not yet answered */
    uint16_t spurious_timeouts, remote_op_errors;
    int setup_error; /* the last in creating or connecting a queue pair, while waiting */
    uint64_t waiting_since, refresh_at, spurious_timeout_at, shortage_since, leave_at;
    enum parting parting;
    uint32_t goodbye_position;
    bool peer_left, is_dead;
    char *verdict; /* why it is dead, until the host has been told */
};

struct peer {
    uint64_t name; /* first, as the key of the search tree */
    struct address *address;
    unsigned holders;
    bool address_is_stale; /* the peer left, and may come back as a new one */
    bool is_paced;
    LIST_ENTRY(peer) entry;
    TAILQ_ENTRY(peer) paced_entry;
};

enum { ENDPOINT_STRIDE = 2 * CACHE_LINE };
enum { AREA_BACKLOG = 1, AREA_CONTACT, AREA_PEER, ENDPOINT_AREAS };

static inline struct backlog *backlog_of(const struct endpoint *endpoint)
{
    return pool_area(endpoint, ENDPOINT_STRIDE, AREA_BACKLOG);
}

static inline struct contact *contact_of(const struct endpoint *endpoint)
{
    return pool_area(endpoint, ENDPOINT_STRIDE, AREA_CONTACT);
}

static inline struct peer *peer_of(const struct endpoint *endpoint)
{
    return pool_area(endpoint, ENDPOINT_STRIDE, AREA_PEER);
}

static inline struct endpoint *endpoint_of(struct peer *peer)
{
    return (struct endpoint *)((char *)peer - AREA_PEER * ENDPOINT_STRIDE * POOL_CHUNK_OBJECTS);
}

static inline bool endpoint_is_self(const struct endpoint *endpoint)
{
    return peer_of(endpoint)->name == endpoint->transport->name;
}

/* Dead or parted: it makes no more connections. */
static inline bool endpoint_is_over(const struct endpoint *endpoint)
{
    return contact_of(endpoint)->is_dead || contact_of(endpoint)->parting == PARTING_DONE;
}

/* Fills in who the packet is from and for, and sends it over its path. */
void endpoint_send_packet(struct endpoint *endpoint, struct packet *packet, enum path_trust trust);
/* Made on demand, as a peer may speak first. NULL if the packet is not from a peer for this rail.
 */
struct endpoint *endpoint_for_packet(const struct rail *rail, const struct packet *packet);
void endpoint_learn_rail(struct endpoint *endpoint, unsigned index,
                         const struct rail_address *address);
/* After a peer has left: takes the address of its successor, if there is one. */
void endpoint_renew_address(struct endpoint *endpoint);
/* Its channels are destroyed already. */
void endpoint_destroy(struct endpoint *endpoint);

/* Has endpoint_run called before this progress call returns, or in the next. */
void endpoint_schedule(struct endpoint *endpoint);
void endpoint_run(struct endpoint *endpoint);
/* Has endpoint_chores called in a few milliseconds. That may destroy the endpoint. */
void endpoint_request_tick(struct endpoint *endpoint);
void endpoint_tick(struct endpoint *endpoint);

/* For what no repair can mend. The host is told, with both ends named, by the chores. */
void endpoint_give_up(struct endpoint *endpoint, const char *format, ...) PRINTF_LIKE(2);

enum { ENDPOINT_TEXT_SIZE = 256 };
/* "rank 0 on a (x:1) and rank 1 on b (y:1)": the ports of `path`, or all of them if it is NULL. */
const char *endpoint_describe(const struct endpoint *endpoint, const struct path *path,
                              char text[ENDPOINT_TEXT_SIZE]);

#endif
