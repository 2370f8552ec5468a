/*
 * A connection to a peer: a reliable queue pair of its own or, with XRC, a place on a trunk. A
 * fault ends it; its link makes the next.
 */
#ifndef BTL_CONN_CONN_H
#define BTL_CONN_CONN_H

#include "btl/peer/endpoint.h"

struct link;

/* How long a closed channel waits for its last completions. Some devices never say that it has. */
#define DRAIN_LIMIT (50 * MILLISECOND)

enum channel_state {
    CHANNEL_OFFERED,  /* we have asked, and know nothing of the other end */
    CHANNEL_ACCEPTED, /* connected, but the other end may not be yet */
    CHANNEL_READY,
    CHANNEL_DRAINING, /* in error, until its completions have been polled */
};

/* The peer's eager ring, as we write to it. */
struct remote_ring {
    uint64_t first_slot_end;
    uint32_t mask, slot_size; /* both 0 without a ring */
    uint32_t rkey;
};

struct alternate {
    bool is_loaded, is_armed, is_proposed;
    uint8_t nudges;
    uint64_t migrated_at;
    struct path path;
};

/* Each count wraps. A slot is free once a later completion has been polled. */
struct send_slots {
    uint32_t posted, signalled, completed;
};

struct channel {
    /* The fast path changes only the addresses and the length in these. */
    struct ibv_qp *qp;
    struct rail *rail;
    uint64_t *fast_counter;
    struct ibv_sge fast_range;
    struct remote_ring ring;
    __le32 peer_key;
    uint32_t fast_payload; /* the longest that takes the fast path */
    struct send_slots own_slots;
    struct ibv_send_wr fast_request;

    struct endpoint *endpoint;
    struct adapter *adapter;
    enum channel_state state;
    uint32_t key;
    struct send_slots *slots; /* its own, or its trunk's */
    uint32_t max_inline, max_message, peer_generation, psn;
    uint8_t mtu, timeout, max_reads, small_receives;
    bool may_have_ring, may_park, is_drained;
    struct piece_list pieces;
    uint32_t piece_count, piece_bytes;
    struct buffer *notes; /* newest first; only where they cannot go inline */

    struct link *link;
    struct ibv_qp *receiver; /* `qp`, but for XRC, and for a process that calls itself on iWARP */
    struct receive_queue *private_receives;
    struct call *call; /* with rdma_cm */
    struct landmark peer_landmark;
    uint32_t reads, newest_completion; /* on iWARP: reads under way, and what has overtaken them */
    struct queue_pair_owner owner;
    struct path path;
    struct alternate own_alternate, *alternate;
    struct {
        struct trunk *trunk; /* NULL without XRC */
        LIST_ENTRY(channel) entry;
        uint32_t peer_srq;
        uint32_t last_posted, last_signalled; /* positions on the trunk */
        bool tends_receiver;                  /* we loaded its alternate path */
        bool opened_receiver;                 /* another channel created it */
        bool holds_buffers; /* closed with sends that the adapter may not have read */
    } xrc;
    uint64_t destroy_at;
    TAILQ_ENTRY(channel) draining_entry;
};

/* Returns NULL with errno set. */
struct channel *channel_open(struct link *link, struct endpoint *endpoint, const struct path *path);
struct offer channel_offer(const struct channel *channel, uint32_t epoch);
/* What a queue pair of the channel's is connected with, to reach the peer's over `path`. */
struct queue_pair_link channel_link(const struct channel *channel, const struct path *path,
                                    const struct offer *peer);
/* Connects to the other end's queue pair over `path`, whose local rail is the channel's.
 * Returns 0 or an errno. */
int channel_connect(struct channel *channel, const struct path *path, const struct offer *peer,
                    uint8_t timeout);
/* After this nothing more is sent or placed. The chores destroy it. */
void channel_close(struct channel *channel);
/* Marks the closed channels that will add no more completions, and returns whether any is. */
bool channels_mark_drained(struct adapter *adapter);
/* Those marked, or all. Destroying erases completions, so the caller has polled them first. */
void channels_destroy_closed(struct adapter *adapter, bool all);
/* Our channel that the peer names, or NULL. */
struct channel *channel_find(const struct endpoint *endpoint, uint32_t key);

/* With XRC, a message for a rank that has left can reach another, where its key must fit nothing.
 */
static inline struct channel *channel_named(struct transport *transport, uint32_t key_on_wire)
{
    return idmap_find(&transport->channel_keys, key_on_wire ^ transport->key_mask);
}

/* After the ring has changed. */
void channel_prepare_fast_path(struct channel *channel);
/* There is a free slot. A failure is handled as a fault of the link before this returns. */
void channel_post(struct channel *channel, struct ibv_send_wr *request);
void channel_post_failed(struct channel *channel);
/* Its completion shows that the writes before it are in the peer's memory. */
void channel_read_byte(struct channel *channel, uint64_t address, uint32_t rkey);
/* After a signalled request: the position whose completion shows that the peer has it. */
uint32_t channel_prove_delivery(struct channel *channel);
/* Returns false if there is no room for it just now. */
bool channel_post_note(struct channel *channel, const struct control *note, bool signalled);
void channel_complete_send(struct channel *channel, const struct ibv_wc *completion);

static inline uint32_t channel_free_slots(const struct channel *channel)
{
    return channel->adapter->send_depth - (channel->slots->posted - channel->slots->completed);
}

/* Whether something may be waiting for slots: a put can need two. */
static inline bool channel_is_crowded(const struct channel *channel)
{
    return channel_free_slots(channel) <= 1;
}

/*
 * Whether there is room for a request and for channel_prove_delivery. Soft-iWARP answers no read
 * while one of its own waits for its turn, so two ends with too many would wait for ever.
 */
static inline bool channel_can_prove(const struct channel *channel)
{
    return channel->adapter->abilities.is_iwarp
               ? channel_free_slots(channel) > 1 && channel->reads < channel->max_reads
               : channel_free_slots(channel) > 0;
}

/* How many more requests may go unsignalled. So a full queue always has a completion coming. */
static inline uint32_t channel_quiet_slots(const struct channel *channel)
{
    return (channel->adapter->send_depth - 1) / 2 -
           (channel->slots->posted - channel->slots->signalled);
}

/* `position` is what `posted` was just after the request. */
static inline bool channel_has_completed(const struct channel *channel, uint32_t position)
{
    return (int32_t)(channel->slots->completed - position) >= 0;
}

#endif
