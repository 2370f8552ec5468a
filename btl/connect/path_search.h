/*
 * Which connections to make, and when. Each endpoint has rounds of probing, with a pause that
 * doubles, for as long as it lacks a connection that it wants.
 */
#ifndef BTL_CONNECT_PATH_SEARCH_H
#define BTL_CONNECT_PATH_SEARCH_H

#include "btl/conn/conn.h"

/* An endpoint's part. */
struct path_search {
    async_id timer;
    uint16_t round; /* since the last restart; a wrap only shortens some pauses */
    bool is_timed, is_queued, is_wanted, wants_all_rails, wants_lanes;
    struct endpoint *endpoint; /* while it is queued */
    TAILQ_ENTRY(path_search) entry;
};

/* The endpoints whose round is due, and waits for room to send. */
TAILQ_HEAD(search_queue, path_search);

static inline struct path_search *path_search_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_PATH_SEARCH);
}

/* Starts connecting, unless that has begun: over one rail, or over all of them. */
void path_search_start(struct endpoint *endpoint, bool all_rails);
/* Has another round follow after the present pause. */
void path_search_schedule(struct endpoint *endpoint);
/* Something has changed: has a round now, and short pauses after it. */
void path_search_restart(struct endpoint *endpoint);
void path_search_stop(struct endpoint *endpoint);
/* Gives a round to endpoints that wait for one: while packets can leave, and to `at_least`. */
void path_search_resume(struct transport *transport, unsigned at_least);

/* Sends a PING. */
void path_search_probe(struct endpoint *endpoint, const struct path *path, enum path_trust trust);
/* A PING or a PONG, whose path is usable. */
void path_search_receive(struct endpoint *endpoint, const struct packet *packet);
void path_search_note_ready(struct conn *conn);

#endif
