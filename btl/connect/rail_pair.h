/* A pair of rails, ours and a peer's, and the succession of connections in one lane between them.
 */
#ifndef BTL_CONNECT_RAIL_PAIR_H
#define BTL_CONNECT_RAIL_PAIR_H

#include "btl/conn/conn.h"

struct rail_pair {
    SLIST_ENTRY(rail_pair) entry;
    struct conn *conn; /* NULL while there is none */
    struct path path;  /* of the latest handshake; APM may have moved the connection since */
    /* Each end counts its own connections on the pair. */
    uint32_t local_epoch, remote_epoch;
    uint64_t changed_at; /* a connection was opened, became ready or was closed */
    bool was_ready;

    /* Only repair.c writes these. */
    unsigned flaps;
    uint32_t unannounced_lost_epoch; /* of a loss that the peer should hear of at once */
    /* Only ack_timeout.c writes this. */
    uint64_t timed_out_at;
};

/* An endpoint's part. */
SLIST_HEAD(rail_pair_list, rail_pair);

static inline struct rail_pair_list *rail_pairs_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_RAIL_PAIRS);
}

#define FOR_EACH_PAIR(each, endpoint)                                                              \
    for (struct rail_pair * (each) = SLIST_FIRST(rail_pairs_of(endpoint)); (each);                 \
         (each) = SLIST_NEXT((each), entry))

static inline bool rail_pair_is_ready(const struct rail_pair *pair)
{
    return pair->conn && conn_is_usable(pair->conn);
}

static inline bool rail_pair_is_in_handshake(const struct rail_pair *pair)
{
    return pair->conn && pair->conn->state != CONN_READY && !pair->conn->has_failed;
}

/* The pair that the path runs between, or NULL. */
struct rail_pair *rail_pair_find(const struct endpoint *endpoint, const struct path *path);
struct rail_pair *rail_pair_find_or_add(struct endpoint *endpoint, const struct path *path);
/* Their connections are closed already. */
void rail_pairs_free(struct endpoint *endpoint);

/* Starts the pair's next epoch. Returns false with errno set. */
bool rail_pair_open_conn(struct rail_pair *pair, struct endpoint *endpoint,
                         const struct path *path);
void rail_pair_set_path(struct rail_pair *pair, const struct path *path);
/* Packets of the peer's from before this epoch are now old. */
void rail_pair_note_remote_epoch(struct rail_pair *pair, uint32_t epoch);
void rail_pair_set_ready(struct rail_pair *pair);
void rail_pair_close_conn(struct rail_pair *pair);

#endif
