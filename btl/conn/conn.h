/*
 * A connection to a peer, over RC or XRC. A fault ends it, and its rail pair gets a new one.
 *
 * A fault is only marked here, by conn_fail, which any code may call at any time. The marked
 * connection takes no more work, and stays as it is until connect/repair.c closes it, from the run
 * queue. So no post changes a connection under its caller.
 */
#ifndef BTL_CONN_CONN_H
#define BTL_CONN_CONN_H

#include "btl/conn/connector.h"
#include "btl/conn/send_queue.h"
#include "common/idmap.h"
#include "common/verbs/post.h"

enum conn_state {
    CONN_OFFERED,  /* we have asked, and know nothing of the other end */
    CONN_ACCEPTED, /* connected, but the other end may not be yet */
    CONN_READY,
    CONN_DRAINING, /* closed, until its last CQEs have been polled */
};

/* The peer's eager ring, as we write to it. */
struct remote_ring {
    uint64_t first_slot_end;
    uint32_t mask, slot_size; /* both 0 without a ring */
    uint32_t rkey;
};

/* What the inlined send needs beside the send queue. */
struct fast_path {
    /* Payloads shorter than this may take the fast path. Any other post, or a fault, zeroes it. */
    uint32_t length_limit;
    uint32_t open_limit; /* the value that conn_open_fast_path gives it */
    struct buffer_pool *buffers;
    uint64_t *counter;
    struct prebuilt_wr wr;
};

STAILQ_HEAD(rdma_frag_list, rdma_frag);

/* The RDMA under way on a QP. Only rma/ writes it. */
struct rdma_queue {
    struct rdma_frag_list frags;
    uint32_t count, bytes;
};

struct conn {
    /* The fast path touches only these, and the start of `own_queue`. */
    struct rail *rail;
    struct send_queue *queue; /* `own_queue`, or the one that XRC shares */
    struct remote_ring ring;
    __le32 peer_key;
    uint32_t last_posted; /* the position of this connection's own last WR */
    struct fast_path fast;
    struct send_queue own_queue;

    const struct conn_type *type;
    struct endpoint *endpoint;
    struct adapter *adapter;
    enum conn_state state;
    uint32_t key, max_message, peer_generation, remote_srqn;
    uint32_t last_signaled;            /* like `last_posted` */
    uint32_t reads, newest_completion; /* on iWARP: reads under way, and what has passed them */
    uint8_t mtu, timeout, max_reads;
    uint8_t lane;
    uint8_t window;            /* the peer's, on this path */
    uint8_t sl, traffic_class; /* which rdma_cm may have chosen */
    bool has_failed;
    bool may_have_ring;
    bool is_quiet;          /* the QP takes no more receives */
    bool is_drained;        /* the closed connection may be destroyed */
    uint8_t small_receives; /* only message/eager_ring.h writes this */
    bool loaded_recv_qp;    /* only connect/apm.c: a separate `recv_qp` has our alternate path */
    union {
        struct {
            bool reap_later;
        } rc;
        struct {
            struct qp_owner recv_owner;
            bool opened_recv_qp; /* another connection created that QP */
            bool holds_buffers;  /* closed with sends that the adapter may not have read */
        } xrc;
    };
    /* For connect/retire.c, which writes all but the first. */
    struct {
        bool is_leaving;           /* so it is not in its endpoint's `ready` list */
        bool is_sent, is_received; /* RETIRE */
        uint32_t position;         /* of ours */
        uint32_t told_version;     /* of our rail's address */
    } retire;
    struct recv_queue *private_receives;
    struct rdma_queue rdma;
    struct send_buffer *copies; /* of conn_post_copy, newest first */

    struct rail_pair *pair;
    struct path path;
    /* The queue's QP, except with XRC, and for an iWARP process's connection to itself. */
    struct ibv_qp *recv_qp;
    void *connector_state;
    struct flush_address peer_flush_mr;
    const char *fault; /* for the user; NULL if the failure is no news */
    uint64_t timed_out_at;
    union {
        uint64_t held_until;  /* while ready: its rail pair has flapped, so it is a last resort */
        uint64_t drain_until; /* once closed */
    };
    LIST_ENTRY(conn) queue_entry;
    SLIST_ENTRY(conn) ready_entry;
    union {
        LIST_ENTRY(conn) qpn_entry;       /* while connected */
        TAILQ_ENTRY(conn) draining_entry; /* once closed */
    };
};

_Static_assert(sizeof(struct conn) <= 10 * CACHE_LINE, "a connected peer takes under 2 KiB");

/* Which send buffers the adapter may still read for a connection that closes. */
enum conn_buffers {
    BUFFERS_NONE,
    BUFFERS_UNACKED,  /* the peer's ACK will show that they have been read */
    BUFFERS_REPLAYED, /* not even an ACK will: the peer may have had the messages before */
};

/* How RC and XRC differ. Functions of type int return 0 or an errno. */
struct conn_type {
    /*
     * The send QP serves other peers too, and the receive QP is a separate one. So closing a
     * connection stops no QP, and no eager ring can be used.
     */
    bool shares_qps;

    /* Sets `queue` and `recv_qp`. Returns false with errno set; `destroy` follows either way. */
    bool (*open)(struct conn *conn);
    int (*connect)(struct conn *conn, const struct conn_params *peer, struct qp_connect_attr *attr);
    void (*close)(struct conn *conn, bool was_connected, enum conn_buffers buffers);
    /* Whether the closed connection will add no more CQEs. `is_late`: its deadline has passed. */
    bool (*is_drained)(struct conn *conn, bool is_late);
    /* Returns false if a QP lives on. */
    bool (*destroy)(struct conn *conn);

    /* The rest may be NULL. */
    void (*add_params)(const struct conn *conn, struct conn_params *params);
    /* The peer has repeated its REQUEST, perhaps with other details. */
    int (*reconnect)(struct conn *conn, const struct conn_params *peer);
    /* Whether the peer's ACCEPT was made without something that our next REQUEST will tell it. */
    bool (*must_ask_again)(const struct conn *conn, const struct conn_params *peer);
    void (*note_refusal)(struct conn *conn);
    void (*note_path)(struct conn *conn);
    /* A fault was found on the connection, which may be closed already. */
    void (*note_fault)(struct conn *conn);
    /* Whether a CQE with this status comes in the normal course, and is no news to the user. */
    bool (*is_routine_error)(enum ibv_wc_status status);
    /* What must be sent, beside QP_STOP, before RDMA that did not finish may be replayed. */
    void (*describe_stop)(const struct conn *conn, struct control *stop);
};

extern const struct conn_type rc_conn_type, xrc_conn_type;

enum { QPN_BUCKETS = 1024 };

struct conn_table {
    uint32_t key_mask; /* random, and laid over the keys that peers are given */
    bool has_used_rc, has_used_xrc;
    TAILQ_HEAD(, conn) draining;
    LIST_HEAD(, xrc_send_qp) xrc_send_qps;
    struct wr_chain chain; /* of the one connection that is chaining */
    struct idmap keys;
    LIST_HEAD(, conn) by_recv_qpn[QPN_BUCKETS];
};

/* An endpoint's part. */
struct conn_set {
    SLIST_HEAD(, conn) ready;           /* some may have failed: see conn_is_usable */
    uint16_t draining, draining_shared; /* closed connections, and those of them on a shared QP */
    uint16_t remote_op_errors;          /* since RDMA last succeeded */
    bool was_connected;
};

static inline struct conn_table *conns_of(const struct transport *transport)
{
    return transport->layers.conns;
}

static inline struct conn_set *conn_set_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_CONNS);
}

void conn_table_init(struct transport *transport);
/* Returns how many keys leaked. */
size_t conn_table_fini(struct transport *transport);

/* Making a connection */

/* Returns NULL with errno set. */
struct conn *conn_open(struct rail_pair *pair, struct endpoint *endpoint, const struct path *path);
/* Before the connection is connected. */
void conn_limit_mtu(struct conn *conn, enum ibv_mtu mtu);
struct conn_params conn_params_of(const struct conn *conn, uint32_t epoch);
/* Both return 0 or an errno. The local rail of `path` is the connection's. */
int conn_connect(struct conn *conn, const struct path *path, const struct conn_params *peer,
                 uint8_t timeout);
int conn_reconnect(struct conn *conn, const struct conn_params *peer);
void conn_set_ready(struct conn *conn, uint64_t held_until);
/* Why the peer is offered no eager ring on the connection, or NULL if it may be. */
const char *conn_ring_obstacle(const struct conn *conn);
/* A ready connection that is leaving is given no RDMA. */
void conn_set_leaving(struct conn *conn, bool is_leaving);
/* APM has moved the connection. */
void conn_set_path(struct conn *conn, const struct path *path);

/* Ending one */

/* Marks a fault. Any number of calls make one repair. `cause` outlives the connection. */
void conn_fail(struct conn *conn, const char *cause);
/* The same, where the fault is no news to the user and says nothing about our port. */
void conn_fail_quietly(struct conn *conn);
/* For a CQE with an error. */
void conn_complete_error(struct conn *conn, enum ibv_wc_status status);
/* For the CQE of a receive on an SRQ, where only its QPN says whose the error is. */
void conns_complete_recv_error(struct adapter *adapter, const struct ibv_wc *wc);
/* For an async event that says that the QP is in error. */
void send_queue_fail(struct send_queue *queue, const char *cause);
/* For the event that says that the QP will take no more receives from the SRQ. */
void send_queue_note_last_wqe(struct send_queue *queue);

/* After this, nothing more is sent on the connection or placed through it. */
void conn_close(struct conn *conn, enum conn_buffers buffers);
/* Marks the adapter's closed connections that will add no more CQEs. Returns true if any. */
bool conns_mark_drained(struct adapter *adapter);
/* Destroying a QP erases its CQEs, so the caller has polled them. Its RDMA and ring are gone. */
void conn_destroy(struct conn *conn);

/* Finding one */

/* With XRC, a message for a rank that has left can reach another. The mask makes its key miss. */
static inline struct conn *conn_named(struct conn_table *table, uint32_t key_on_wire)
{
    return idmap_find(&table->keys, key_on_wire ^ table->key_mask);
}

/* Our connection that the peer names, or NULL. */
struct conn *conn_find(const struct endpoint *endpoint, uint32_t key_on_wire);

static inline bool conn_is_usable(const struct conn *conn)
{
    return conn->state == CONN_READY && !conn->has_failed;
}

static inline bool conn_is_held(const struct conn *conn)
{
    return conn->held_until && transport_now(conn->adapter->transport) < conn->held_until;
}

static inline void conn_set_connector_state(struct conn *conn, void *state)
{
    conn->connector_state = state;
}

static inline void conn_note_rdma_success(const struct conn *conn)
{
    conn_set_of(conn->endpoint)->remote_op_errors = 0;
}

#endif
