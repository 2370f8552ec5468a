/* Puts, gets and atomics: cut into pieces, striped over the links, and replayed after a fault. */
#ifndef BTL_RMA_TRANSFER_H
#define BTL_RMA_TRANSFER_H

#include "btl/conn/conn.h"

enum transfer_kind { TRANSFER_PUT, TRANSFER_GET, TRANSFER_FETCH_ADD, TRANSFER_COMPARE_SWAP };

/* The caller owns it and fills the first part. Transfers are not ordered, among themselves or with
 * messages. */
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

    size_t unfinished;
    int error;
    STAILQ_ENTRY(transfer) entry;
};

/* False means no memory, and no callback. */
bool transfer_start(struct endpoint *endpoint, struct transfer *transfer);
/* The longest put that needs no region on any adapter. */
size_t transfer_inline_limit(const struct transport *transport);

/* The rest is for the transport itself. */

struct rdma_frag {
    STAILQ_ENTRY(rdma_frag) entry;
    struct transfer *transfer;
    size_t offset, length;
    struct send_buffer *result; /* of a hardware atomic, so that `local` need not be pinned */
    uint32_t position;          /* in its channel's send queue */
};

static inline bool transfer_is_atomic(const struct transfer *transfer)
{
    return transfer->kind >= TRANSFER_FETCH_ADD;
}

/* Takes up to `most` bytes off the front of what waits. NULL means no memory. */
struct rdma_frag *transfers_take_frag(struct endpoint *endpoint, size_t most);
void transfers_finish_frag(struct transport *transport, struct rdma_frag *frag, int error);
void transfers_flush(struct endpoint *endpoint);
/* After a completion on the channel. */
void transfers_complete(struct conn *conn);
/* The channel's queue pair is gone. What it had not finished waits for transfers_replay. */
void transfers_take_back(struct conn *conn);
void transfers_replay(struct endpoint *endpoint);
/* Ends what is left, with the callbacks or without them. */
void transfers_fail(struct endpoint *endpoint);
void transfers_discard(struct endpoint *endpoint);
/* Runs the callbacks, and returns how many. */
int transfers_report_finished(struct transport *transport);

#endif
