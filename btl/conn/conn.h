/*
 * A connection to a peer: a reliable queue pair of its own or, with XRC, a place on a trunk. A
 * fault ends it; its link makes the next.
 */
#ifndef BTL_CONN_CONN_H
#define BTL_CONN_CONN_H

#include "btl/peer/endpoint.h"

struct rail_pair;

/* How long a closed channel waits for its last completions. Some devices never say that it has. */
#define DRAIN_LIMIT (50 * MILLISECOND)

enum conn_state {
    CONN_OFFERED,  /* we have asked, and know nothing of the other end */
    CONN_ACCEPTED, /* connected, but the other end may not be yet */
    CONN_READY,
    CONN_DRAINING, /* in error, until its completions have been polled */
};

/* The peer's eager ring, as we write to it. */
struct remote_ring {
    uint64_t first_slot_end;
    uint32_t mask, slot_size; /* both 0 without a ring */
    uint32_t rkey;
};

struct apm_state {
    bool is_loaded, is_armed, is_proposed;
    uint8_t arming_packets;
    uint64_t migrated_at;
    struct path path;
};

/* Each count wraps. A slot is free once a later completion has been polled. */
struct send_slots {
    uint32_t posted, signaled, completed;
};

struct conn {
    /* The fast path changes only the addresses and the length in these. */
    struct ibv_qp *qp;
    struct rail *rail;
    uint64_t *fast_counter;
    struct ibv_sge fast_range;
    struct remote_ring ring;
    __le32 peer_key;
    uint32_t fast_payload; /* the longest that takes the fast path */
    struct send_slots own_slots;
    struct ibv_send_wr fast_request;

    struct endpoint *endpoint;
    struct adapter *adapter;
    enum conn_state state;
    uint32_t key;
    struct send_slots *slots; /* its own, or its trunk's */
    uint32_t max_inline, max_message, peer_generation, psn;
    uint8_t mtu, timeout, max_reads, small_receives;
    bool may_have_ring, reap_later, is_drained;
    struct rdma_frag_list frags;
    uint32_t frag_count, frag_bytes;
    struct send_buffer *notes; /* newest first; only where they cannot go inline */

    struct rail_pair *pair;
    struct ibv_qp *recv_qp; /* `qp`, but for XRC, and for a process that calls itself on iWARP */
    struct recv_queue *private_receives;
    struct cm_conn *cm_conn; /* with rdma_cm */
    struct flush_address peer_flush_mr;
    uint32_t reads, newest_completion; /* on iWARP: reads under way, and what has overtaken them */
    struct qp_owner owner;
    struct path path;
    struct apm_state own_alternate, *alternate;
    struct {
        struct xrc_send_qp *send_qp; /* NULL without XRC */
        LIST_ENTRY(conn) entry;
        uint32_t peer_srq;
        uint32_t last_posted, last_signaled; /* positions on the trunk */
        bool loaded_recv_qp;                 /* we loaded its alternate path */
        bool opened_recv_qp;                 /* another channel created it */
        bool holds_buffers; /* closed with sends that the adapter may not have read */
    } xrc;
    uint64_t destroy_at;
    TAILQ_ENTRY(conn) draining_entry;
};

/* Returns NULL with errno set. */
struct conn *conn_open(struct rail_pair *pair, struct endpoint *endpoint, const struct path *path);
struct conn_params conn_params_of(const struct conn *conn, uint32_t epoch);
/* What a queue pair of the channel's is connected with, to reach the peer's over `path`. */
struct qp_connect_attr conn_qp_attr(const struct conn *conn, const struct path *path,
                                    const struct conn_params *peer);
/* Connects to the other end's queue pair over `path`, whose local rail is the channel's.
 * Returns 0 or an errno. */
int conn_connect(struct conn *conn, const struct path *path, const struct conn_params *peer,
                 uint8_t timeout);
/* After this nothing more is sent or placed. The chores destroy it. */
void conn_close(struct conn *conn);
/* Marks the closed channels that will add no more completions, and returns whether any is. */
bool conns_mark_drained(struct adapter *adapter);
/* Those marked, or all. Destroying erases completions, so the caller has polled them first. */
void conns_destroy_closed(struct adapter *adapter, bool all);
/* Our channel that the peer names, or NULL. */
struct conn *conn_find(const struct endpoint *endpoint, uint32_t key);

/* With XRC, a message for a rank that has left can reach another, where its key must fit nothing.
 */
static inline struct conn *conn_named(struct transport *transport, uint32_t key_on_wire)
{
    return idmap_find(&transport->conn_keys, key_on_wire ^ transport->key_mask);
}

/* After the ring has changed. */
void conn_prepare_fast_path(struct conn *conn);
/* There is a free slot. A failure is handled as a fault of the link before this returns. */
void conn_post(struct conn *conn, struct ibv_send_wr *request);
void conn_post_failed(struct conn *conn);
/* Its completion shows that the writes before it are in the peer's memory. */
void conn_post_flush_read(struct conn *conn, uint64_t address, uint32_t rkey);
/* After a signalled request: the position whose completion shows that the peer has it. */
uint32_t conn_flush_writes(struct conn *conn);
/* Returns false if there is no room for it just now. */
bool send_unsequenced(struct conn *conn, const struct control *note, bool signaled);
void conn_complete_send(struct conn *conn, const struct ibv_wc *wc);

static inline uint32_t conn_free_slots(const struct conn *conn)
{
    return conn->adapter->send_depth - (conn->slots->posted - conn->slots->completed);
}

/* Whether something may be waiting for slots: a put can need two. */
static inline bool conn_is_crowded(const struct conn *conn)
{
    return conn_free_slots(conn) <= 1;
}

/*
 * Whether there is room for a request and for channel_prove_delivery. Soft-iWARP answers no read
 * while one of its own waits for its turn, so two ends with too many would wait for ever.
 */
static inline bool conn_can_flush(const struct conn *conn)
{
    return conn->adapter->abilities.is_iwarp
               ? conn_free_slots(conn) > 1 && conn->reads < conn->max_reads
               : conn_free_slots(conn) > 0;
}

/* How many more requests may go unsignalled. So a full queue always has a completion coming. */
static inline uint32_t conn_unsignaled_left(const struct conn *conn)
{
    return (conn->adapter->send_depth - 1) / 2 - (conn->slots->posted - conn->slots->signaled);
}

/* `position` is what `posted` was just after the request. */
static inline bool conn_has_completed(const struct conn *conn, uint32_t position)
{
    return (int32_t)(conn->slots->completed - position) >= 0;
}

#endif
