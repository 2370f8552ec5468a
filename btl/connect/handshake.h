/* A pair of rails, ours and a peer's, and the succession of channels between them. */
#ifndef BTL_CONNECT_HANDSHAKE_H
#define BTL_CONNECT_HANDSHAKE_H

#include "btl/conn/conn.h"

#define FAULT_MEMORY (600 * SECOND)

struct rail_pair {
    SLIST_ENTRY(rail_pair) entry;
    struct conn *conn; /* NULL while down */
    struct path path;  /* of the latest handshake; APM may have moved the channel since */
    /* Each end counts its own channels on the link. */
    uint32_t local_epoch, remote_epoch;
    uint32_t unannounced_lost_epoch; /* of a lost channel that the peer should hear of at once */
    bool was_ready;
    unsigned flaps;
    uint64_t changed_at, held_until, timed_out_at;
};

static inline bool rail_pair_is_ready(const struct rail_pair *pair)
{
    return pair->conn && pair->conn->state == CONN_READY;
}

/* It flapped lately, so it is used only when there is no other. The link has a channel. */
static inline bool rail_pair_is_held(struct rail_pair *pair)
{
    if (pair->held_until && transport_now(pair->conn->endpoint->transport) >= pair->held_until)
        pair->held_until = 0;
    return pair->held_until;
}

struct rail_pair *rail_pair_find(const struct endpoint *endpoint, const struct path *path);
/* Starts a handshake over `path`, in place of one on its link that is not getting through. */
void handshake_request(struct endpoint *endpoint, const struct path *path, enum path_trust trust);
/* Repeats the last packet of an unfinished handshake. */
void handshake_repeat(struct rail_pair *pair, enum path_trust trust);
void handshake_receive(struct endpoint *endpoint, const struct packet *packet);
/* Something arrived on an accepted channel, so the other end is connected too. */
void handshake_confirm(struct conn *conn);

/* Where every error completion and event ends up. Any number of calls make one repair. */
void conn_fail(struct conn *conn, const char *cause);
void conn_complete_error(struct conn *conn, enum ibv_wc_status status);
/* A local port has changed from what it was `before`. */
void repair_review_port(struct endpoint *endpoint, const struct rail *rail,
                        const struct port *before);

/* `is_hint`: it came as a note, ahead of the copy in the stream that we must answer. */
void repair_receive_qp_stop(struct endpoint *endpoint, const struct control *qp_stop, bool is_hint);
/* The channel's trunk was stopped with RDMA of its own in flight. */
void repair_send_xrc_stop(struct conn *conn);
void repair_receive_xrc_stop(struct endpoint *endpoint, const struct control *qp_stop);
void repair_receive_qp_stopped(struct endpoint *endpoint);
void repair_run(struct endpoint *endpoint);
/* Loses the channels whose trunk has stopped, and resumes when those have drained. */
void links_follow_xrc_sends(struct endpoint *endpoint);

/* Moves the stream back to the best link if that costs nothing. Returns whether it still wants to.
 */
bool repair_improve_primary_conn(struct endpoint *endpoint);

/* For an endpoint that is over. */
void repair_close_all(struct endpoint *endpoint);
void rail_pairs_free(struct endpoint *endpoint);

#endif
