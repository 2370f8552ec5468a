/*
 * MPI's matching rules, for one communicator. This module knows nothing of Open MPI, allocates
 * nothing and takes no lock.
 *
 * Each source has its own queues, so a match never looks at another source's messages or receives.
 * Receives from any source have a queue of their own, and look at all messages, oldest first.
 */
#ifndef BTL_MCA_PML_MATCH_H
#define BTL_MCA_PML_MATCH_H

#include <stdbool.h>
#include <sys/queue.h>

#include "common/util.h"

/* As a receive's source or tag. It does not match the negative tags, which collectives use. */
enum { MATCH_ANY = -1 };

struct match_receive {
    TAILQ_ENTRY(match_receive) entry; /* its tqe_prev is NULL once the receive has left the queue */
    int source, tag;
    uint64_t wildcards_before; /* orders the receive among those from any source */
};

struct match_message {
    TAILQ_ENTRY(match_message) of_source, of_all;
    uint64_t number; /* counts the matcher's unexpected messages from 1 */
    int source, tag;
    uint32_t sequence;
};

TAILQ_HEAD(match_receives, match_receive);
TAILQ_HEAD(match_messages, match_message);

struct match_source {
    struct match_receives posted;
    struct match_messages unexpected;
    struct match_messages deferred; /* these have overtaken a message, and are sorted by sequence */
    uint32_t next_sequence;
};

struct matcher {
    struct match_receives wildcards;
    struct match_messages unexpected;
    uint64_t wildcards_posted, messages_kept;
    uint32_t size;
    struct match_source *sources[]; /* the owner adds one before a message or a post names it */
};

/* The memory must be zeroed, and have room for `size` sources. */
void matcher_init(struct matcher *matcher, uint32_t size);
void match_source_init(struct match_source *source);

/* Holds a message that is not due. Returns false if its sequence number has been seen before. */
bool match_defer(struct match_source *source, struct match_message *message);
/* Takes the deferred message that is now due, if there is one. */
struct match_message *match_take_due(struct match_source *source);

/* Queues a message for which match_arrive found no receive. */
void match_keep(struct matcher *matcher, struct match_message *message);
/* The unexpected message that a receive would get. */
struct match_message *match_find(struct matcher *matcher, int source, int tag);
/* The same, for a caller that found none when `messages_kept` was `seen`. Looks only at the new. */
struct match_message *match_find_since(struct matcher *matcher, int source, int tag, uint64_t seen);
void match_remove(struct matcher *matcher, struct match_message *message);

/* Takes the receive's message if that has come. Otherwise queues the receive, and returns NULL. */
struct match_message *match_post(struct matcher *matcher, struct match_receive *receive);
/* Returns false if the receive has been matched or cancelled already. */
bool match_cancel(struct matcher *matcher, struct match_receive *receive);

/* The part of match_arrive that is not inlined. */
struct match_receive *match_search(struct matcher *matcher, struct match_source *source, int tag);

/* Only a receive that may be cancelled without ever being posted needs this. */
static ALWAYS_INLINE void match_receive_init(struct match_receive *receive)
{
    receive->entry.tqe_prev = NULL;
}

static ALWAYS_INLINE bool match_is_due(const struct match_source *source, uint32_t sequence)
{
    return sequence == source->next_sequence;
}

static ALWAYS_INLINE struct match_receive *match_unlink(struct match_receives *queue,
                                                        struct match_receive *receive)
{
    TAILQ_REMOVE(queue, receive, entry);
    receive->entry.tqe_prev = NULL;
    return receive;
}

/* Whether match_arrive_at_first may stand in for match_arrive. */
static ALWAYS_INLINE bool match_first_fits(const struct matcher *matcher,
                                           const struct match_source *source, int tag)
{
    const struct match_receive *first = TAILQ_FIRST(&source->posted);

    return first && first->tag == tag && TAILQ_EMPTY(&matcher->wildcards);
}

static ALWAYS_INLINE struct match_receive *match_arrive_at_first(struct match_source *source)
{
    source->next_sequence++;
    return match_unlink(&source->posted, TAILQ_FIRST(&source->posted));
}

/* For the message that is due: takes its receive, if one is posted. */
static ALWAYS_INLINE struct match_receive *match_arrive(struct matcher *matcher,
                                                        struct match_source *source, int tag)
{
    source->next_sequence++;
    return match_search(matcher, source, tag);
}

/* Stands in for match_post where the receive's source has no unexpected message. */
static ALWAYS_INLINE void match_append(const struct matcher *matcher, struct match_receives *queue,
                                       struct match_receive *receive)
{
    receive->wildcards_before = matcher->wildcards_posted;
    TAILQ_INSERT_TAIL(queue, receive, entry);
}

#endif
