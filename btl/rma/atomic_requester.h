/* The origin's end of the QPs for atomics: when it is made, when it fails, and when it is replaced.
 */
#ifndef BTL_RMA_ATOMIC_REQUESTER_H
#define BTL_RMA_ATOMIC_REQUESTER_H

#include "btl/core/wr_id.h"
#include "btl/rma/atomic_qp.h"
#include "btl/rma/transfer.h"

enum requester_state {
    REQUESTER_ASKED,
    /* A write of no bytes is under way. It arms APM, and tests the path with nothing at stake. */
    REQUESTER_PRIMING,
    REQUESTER_READY,
    REQUESTER_FAILED,  /* with atomics unanswered, to be resumed */
    REQUESTER_REFUSED, /* with none: to be replaced after a pause */
};

/* Written by atomic_requester.c, and by atomic.c as atomics are posted and answered. */
struct atomic_requester {
    struct atomic_qp end;
    enum requester_state state;
    uint32_t key;      /* for WR ids */
    uint32_t resets;   /* likewise, to tell old CQEs from new */
    uint32_t psn;      /* of the first unanswered WR */
    uint32_t conn_key; /* the connection that it was modelled on */
    uint8_t remote_adapter, failed_resets;
    uint8_t path;           /* that the QP runs on, as far as we know */
    bool offered_alternate; /* even if the target did not load it */
    bool is_lost;           /* the responder is gone, or out of reach for good */
    bool is_troubled;       /* nothing has completed since a failure */
    bool wait_is_reported;
    uint64_t retry_at;
    uint64_t needed_since; /* an atomic has waited for the target's ACCEPT */
    struct rdma_queue unanswered;
};

static inline struct atomic_requester *requester_of(const struct endpoint *endpoint)
{
    return atomic_qps_of(endpoint)->requester;
}

static inline struct transfer_set *set_of(const struct atomic_requester *requester)
{
    return requester->end.adapter->transport->layers.transfers;
}

/* The connection that the requester was modelled on, or NULL if that is gone. */
static inline struct conn *model_of(const struct atomic_requester *requester)
{
    return idmap_find(&conns_of(requester->end.adapter->transport)->keys, requester->conn_key);
}

static inline const char *rail_name_of(const struct atomic_requester *requester)
{
    return rail_name(rail_at(requester->end.adapter->transport,
                             requester->end.paths[requester->path].local_rail));
}

static inline bool has_atomic_waiting(const struct endpoint *endpoint)
{
    const struct rdma_frag *next = STAILQ_FIRST(&transfers_of(endpoint)->waiting);

    return next && transfer_is_atomic(next->transfer);
}

static inline struct wr_head head_for(const struct atomic_requester *requester,
                                      struct ibv_sge local)
{
    return (struct wr_head){.qp = requester->end.qp,
                            .id = wr_id_make(WR_ATOMIC, requester->key, requester->resets),
                            .local = local,
                            .flags = IBV_SEND_SIGNALED};
}

/* Asks the peer for a responder, over the connection's path. */
void requester_open(struct conn *conn);
void requester_open_ahead_of_need(struct endpoint *endpoint);
/* An atomic waits while the requester is ASKED. */
void requester_await_accept(struct atomic_requester *requester);
/* From INIT to RTS. Returns false if the adapter refuses. */
bool requester_connect(struct atomic_requester *requester, unsigned path);
/* Whether the requester may take new atomics. */
bool requester_is_current(struct atomic_requester *requester);
void requester_close_if_useless(struct endpoint *endpoint);
void requester_fail(struct atomic_requester *requester, const char *cause);

/* For an async event that says that the requester is in error. */
void atomic_requester_note_error(struct qp_owner *owner, const char *cause);
/* An ATOMIC_QP_ACCEPT or ATOMIC_QP_LOST. */
void atomic_requester_receive(struct endpoint *endpoint, const struct control *control);
/*
 * Destroys the requester if it is on that adapter, or on any if `adapter` is NULL. If an atomic is
 * unanswered, the peer is given up.
 */
void atomic_requester_close(struct endpoint *endpoint, const struct adapter *adapter);

#endif
