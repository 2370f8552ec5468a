/* Puts, gets and atomics: cut into pieces, striped over the links, and replayed after a fault. */
#ifndef BTL_RMA_TRANSFER_H
#define BTL_RMA_TRANSFER_H

#include "btl/conn/conn.h"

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
