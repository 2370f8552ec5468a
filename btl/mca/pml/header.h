/*
 * The PML's messages on the wire. This module knows nothing of Open MPI.
 *
 *     EAGER         envelope, data
 *     OFFER         envelope, offer, then a memory handle or the first of the data
 *     NAMED_EAGER   comm_name, then as EAGER
 *     NAMED_OFFER   comm_name, then as OFFER
 *     CONTEXT       comm_name
 *     ANSWER        answer
 *     FRAGMENT      fragment, data
 *
 * The kind travels as the BTL's tag. Numbers are in the hosts' byte order, which must be the same.
 * Operations are named by keys that are never reused, so a damaged message finds nothing.
 */
#ifndef BTL_MCA_PML_HEADER_H
#define BTL_MCA_PML_HEADER_H

#include <stdbool.h>

#include "btl/mca/pml/match.h"

enum { HEADER_VERSION = 1, HEADER_MAX_HANDLE = 256 };

enum header_kind {
    HEADER_EAGER,
    HEADER_OFFER,
    HEADER_NAMED_EAGER,
    HEADER_NAMED_OFFER,
    HEADER_CONTEXT,
    HEADER_ANSWER,
    HEADER_FRAGMENT,
    HEADER_KINDS,
};

/* A context is a rank's own number for a communicator. */
struct envelope {
    uint16_t version;
    uint16_t context; /* the receiver's; unused after a comm_name */
    uint32_t source;
    int32_t tag;
    uint32_t sequence; /* counts the source's messages to this rank in this communicator */
};

/* For a communicator that was made from a group, whose ranks have different contexts for it. */
struct comm_name {
    uint64_t id[2];
    uint32_t source;
    uint16_t context; /* the source's */
    uint16_t version;
};

/* A message that waits for its receive. */
struct offer {
    uint64_t send_key, length;
    uint64_t address; /* from which the receiver may get the data, or 0 */
    uint64_t handle_size;
};

/* The receiver wants these bytes as fragments. An empty range ends the send. */
struct answer {
    uint64_t send_key, receive_key, from, to;
};

struct fragment {
    uint64_t receive_key, offset;
};

/* The longest header, as a sender lays it out. */
struct full_header {
    struct comm_name name;
    struct envelope envelope;
    struct offer offer;
    char handle[HEADER_MAX_HANDLE];
};

_Static_assert(sizeof(struct envelope) == 16 && sizeof(struct comm_name) == 24 &&
                   sizeof(struct full_header) == 72 + HEADER_MAX_HANDLE,
               "the headers have no padding");

/* Points into a message. The parts that its kind lacks are NULL. */
struct parsed {
    const struct comm_name *name;
    const struct envelope *envelope;
    const struct offer *offer;
    const void *handle;
    const struct answer *answer;
    const struct fragment *fragment;
    const char *data;
    size_t data_length;
};

static ALWAYS_INLINE bool envelope_is_valid(const struct envelope *envelope)
{
    return envelope->version == HEADER_VERSION && envelope->tag != MATCH_ANY;
}

/* `bytes` is aligned to 8. Returns false for all that no sender of this version writes. */
bool header_parse(enum header_kind kind, const void *bytes, size_t length, struct parsed *parsed);

/* The length of the program's message, for a kind with an envelope. */
static inline size_t parsed_length(const struct parsed *parsed)
{
    return parsed->offer ? parsed->offer->length : parsed->data_length;
}

#endif
