/*
 * While no path reaches a peer, or none reaches the adapter that serves its atomics: what the user
 * is told, when the runtime is asked for a new address, and when to give up.
 */
#ifndef BTL_CONNECT_OUTAGE_H
#define BTL_CONNECT_OUTAGE_H

#include "btl/peer/endpoint.h"

/* An endpoint's part. A time of 0 means that there is no such wait. */
struct outage {
    uint64_t waiting_since, shortage_since, atomic_waiting_since;
    uint64_t refresh_at;
    uint64_t no_port_at; /* the last round of this wait in which no port of ours worked */
    int setup_error;     /* the last in creating or connecting a QP, while waiting */
    bool is_reported, speaks_for_host, atomic_wait_is_reported;
};

/* A primary connection is wanted, or it has come, changed or gone. */
void outage_note_primary_conn(struct endpoint *endpoint);
/* The errno of an attempt to open or connect a connection, or 0. */
void outage_note_setup(struct endpoint *endpoint, const struct path *path, int error);
/* One of our own ports has a new address. */
void outage_note_move(struct endpoint *endpoint);
/* Has the next round ask the runtime for the peer's address. */
void outage_refresh_now(struct endpoint *endpoint);
/* Starts or ends the wait of an atomic, as rma/ finds it. Returns whether a wait has started. */
bool outage_follow_atomic(struct endpoint *endpoint);
/* Called in each round of the search for paths. */
void outage_review(struct endpoint *endpoint);

#endif
