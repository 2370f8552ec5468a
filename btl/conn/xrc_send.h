/*
 * With XRC, one send queue pair carries the channels to all ranks of a host. It is connected to one
 * receive queue pair there, its target, which those ranks hold together: see xrc.h.
 *
 * A channel that closes leaves the trunk running if its requests finish soon. A fault stops the
 * trunk, and link.c then repairs each of its channels as it would any other.
 */
#ifndef BTL_CONN_XRC_SEND_H
#define BTL_CONN_XRC_SEND_H

#include "btl/conn/conn.h"

struct trunk {
    struct ibv_qp *qp;
    struct queue_pair_owner owner;
    struct adapter *adapter;
    struct send_slots slots;
    LIST_ENTRY(trunk) entry;
    LIST_HEAD(, channel) channels;
    struct channel *leader; /* through which alternate paths are agreed; NULL until one asks */

    uint64_t domain;
    struct path home, path; /* where it was made, and where APM has taken it */
    struct alternate alternate;
    uint32_t psn, max_inline;
    uint32_t target; /* 0 until it is connected */

    bool is_closed;  /* to more channels */
    bool is_stopped; /* its channels are lost */
    bool is_halted;  /* and the adapter has been told */
    uint32_t completed_seen;
    unsigned stuck_rounds;
};

/* Finds or makes the trunk for the channel's peer and path. Returns false with errno set. */
bool trunk_join(struct channel *channel);
void trunk_complete_offer(const struct channel *channel, struct offer *offer);
/* Connects both directions, as far as other channels have not. Returns 0 or an errno. */
int trunk_connect(struct channel *channel, const struct offer *peer, struct queue_pair_link *link);

/* The three steps of closing a channel. Once it is late, waiting for it stops the trunk. */
void trunk_start_leaving(struct channel *channel);
bool trunk_may_leave(struct channel *channel, bool is_late);
void trunk_leave(struct channel *channel);

void trunk_stop(struct trunk *trunk);
/* Has each of its endpoints run. */
void trunk_wake(struct trunk *trunk);
/* A connected channel that stands for all of them, or NULL. */
struct channel *trunk_leader(struct trunk *trunk);
void trunks_chores(struct adapter *adapter);

#endif
