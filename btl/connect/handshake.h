/* A pair of rails, ours and a peer's, and the succession of channels between them. */
#ifndef BTL_CONNECT_HANDSHAKE_H
#define BTL_CONNECT_HANDSHAKE_H

#include "btl/conn/conn.h"

#define FAULT_MEMORY (600 * SECOND)

struct link {
    SLIST_ENTRY(link) entry;
    struct channel *channel; /* NULL while down */
    struct path path;        /* of the latest handshake; APM may have moved the channel since */
    /* Each end counts its own channels on the link. */
    uint32_t local_epoch, remote_epoch;
    uint32_t unhinted_epoch; /* of a lost channel that the peer should hear of at once */
    bool was_ready;
    unsigned flaps;
    uint64_t changed_at, held_until, timed_out_at;
};

static inline bool link_is_ready(const struct link *link)
{
    return link->channel && link->channel->state == CHANNEL_READY;
}

/* It flapped lately, so it is used only when there is no other. The link has a channel. */
static inline bool link_is_held(struct link *link)
{
    if (link->held_until && transport_now(link->channel->endpoint->transport) >= link->held_until)
        link->held_until = 0;
    return link->held_until;
}

struct link *link_find(const struct endpoint *endpoint, const struct path *path);
/* Starts a handshake over `path`, in place of one on its link that is not getting through. */
void link_request(struct endpoint *endpoint, const struct path *path, enum path_trust trust);
/* Repeats the last packet of an unfinished handshake. */
void link_repeat(struct link *link, enum path_trust trust);
void link_receive(struct endpoint *endpoint, const struct packet *packet);
/* Something arrived on an accepted channel, so the other end is connected too. */
void link_confirm(struct channel *channel);

/* Where every error completion and event ends up. Any number of calls make one repair. */
void link_fault(struct channel *channel, const char *cause);
void link_completion_error(struct channel *channel, enum ibv_wc_status status);
/* A local port has changed from what it was `before`. */
void links_review(struct endpoint *endpoint, const struct rail *rail, const struct port *before);

/* `is_hint`: it came as a note, ahead of the copy in the stream that we must answer. */
void link_receive_fence(struct endpoint *endpoint, const struct control *fence, bool is_hint);
/* The channel's trunk was stopped with RDMA of its own in flight. */
void link_fence_trunk(struct channel *channel);
void link_receive_trunk_fence(struct endpoint *endpoint, const struct control *fence);
void link_receive_fenced(struct endpoint *endpoint);
void links_settle_fences(struct endpoint *endpoint);
/* Loses the channels whose trunk has stopped, and resumes when those have drained. */
void links_follow_trunks(struct endpoint *endpoint);

/* Moves the stream back to the best link if that costs nothing. Returns whether it still wants to.
 */
bool links_improve_stream(struct endpoint *endpoint);

/* For an endpoint that is over. */
void links_close(struct endpoint *endpoint);
void links_free(struct endpoint *endpoint);

#endif
