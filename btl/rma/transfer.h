/*
 * The life of puts, gets and atomics. A transfer is cut into fragments, each of which waits, is
 * posted by rdma.c or atomic.c or sent by emulate.c, and is replayed after a fault.
 */
#ifndef BTL_RMA_TRANSFER_H
#define BTL_RMA_TRANSFER_H

#include "btl/conn/conn.h"

struct rdma_frag {
    STAILQ_ENTRY(rdma_frag) entry;
    struct transfer *transfer;
    size_t offset, length;
    struct adapter *adapter;    /* that it is posted on */
    struct send_buffer *result; /* of a hardware atomic, so that `local` need not be pinned */
    uint32_t position;          /* in its connection's send queue */
};

struct transfer_set {
    STAILQ_HEAD(, transfer) finished;
    unsigned frags_on_adapter[MAX_RAILS];
    struct pool frag_pool;
    /* Only atomic.c and atomic_requester.c write these two. */
    uint64_t resume_at;
    struct idmap requester_keys;
};

/* An endpoint's part: the fragments that are on no connection. */
struct transfer_queues {
    struct rdma_frag_list waiting;
    struct rdma_frag_list awaiting_stop;  /* of a lost connection, until QP_STOPPED */
    struct rdma_frag_list awaiting_reply; /* went as messages, whose replies come in this order */
    uint16_t awaiting_reply_count;
    /* The first that waits is an atomic for the peer's adapter of this index plus one; or 0. */
    uint8_t blocked_on_adapter;
};

static inline struct transfer_queues *transfers_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_TRANSFERS);
}

static inline bool transfers_are_waiting(const struct endpoint *endpoint)
{
    return !STAILQ_EMPTY(&transfers_of(endpoint)->waiting);
}

static inline bool transfer_is_atomic(const struct transfer *transfer)
{
    return transfer->kind >= TRANSFER_FETCH_ADD;
}

void transfer_set_init(struct transfer_set *set);
/* Returns how many fragments and keys leaked. */
size_t transfer_set_fini(struct transfer_set *set);
void transfers_init(struct endpoint *endpoint);

/* False means no memory. */
bool transfer_enqueue(struct endpoint *endpoint, struct transfer *transfer);
/* Takes up to `most` bytes off the front of what waits. NULL means no memory. */
struct rdma_frag *transfers_take_frag(struct endpoint *endpoint, size_t most);
void transfers_note_blocked(struct endpoint *endpoint, unsigned adapter_plus_one);
void transfers_finish_frag(struct transport *transport, struct rdma_frag *frag, int error);

/* Whether the adapter's CQ has room for another fragment's CQEs. If not, a tick is requested. */
bool transfers_have_room_on(struct endpoint *endpoint, const struct adapter *adapter);
void transfers_add_posted(struct rdma_queue *queue, struct adapter *adapter,
                          struct rdma_frag *frag);
void transfers_finish_oldest(struct rdma_queue *queue);
/* After a send CQE on the connection. */
void transfers_complete(struct conn *conn);
/* A fragment has gone as a message. The replies finish the oldest first. */
void transfers_add_asked(struct endpoint *endpoint, struct rdma_frag *frag);
void transfers_finish_asked(struct endpoint *endpoint);

/* The QP is stopped. What it has not finished waits for transfers_replay. */
void transfers_take_back(struct endpoint *endpoint, struct rdma_queue *queue);
void transfers_replay(struct endpoint *endpoint);
/* Both end what is left, with the callbacks or without them. */
void transfers_fail(struct endpoint *endpoint);
void transfers_discard(struct endpoint *endpoint);
/* Calls `done` on the finished transfers, and returns how many. */
int transfers_report_finished(struct transport *transport);

#endif
