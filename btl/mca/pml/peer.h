/*
 * Communicators and their ranks. A communicator gets its matcher at first use, and a rank its
 * peer. Until then each is one pointer in a table.
 */
#ifndef BTL_MCA_PML_PEER_H
#define BTL_MCA_PML_PEER_H

#include "btl/mca/pml/route.h"

enum { CONTEXTS = UINT16_MAX + 1 };

_Static_assert(MPI_ANY_SOURCE == MATCH_ANY && MPI_ANY_TAG == MATCH_ANY, "one wildcard serves");

struct peer {
    struct match_source match; /* first, so that the matcher's table is ours too */
    struct envelope envelope;  /* of the next message to the peer, but for its tag */
    /* The route once an envelope is header enough; before that, one that takes nothing. */
    const struct route *open_route;
    struct route *route; /* NULL until something is sent */
    ompi_communicator_t *comm;
    int rank;
    bool knows_context; /* we know the peer's */
    bool is_told;       /* the peer has been sent ours */
};

/* By context. Only the pages in use are ever touched. */
extern ompi_communicator_t *comms[CONTEXTS] __attribute__((visibility("hidden")));

/* With the lock held. The first two create what they return, if need be. */
struct matcher *comm_matcher(ompi_communicator_t *comm);
struct peer *comm_peer(ompi_communicator_t *comm, int rank);
ompi_communicator_t *comm_by_name(const struct comm_name *name);
void comm_add(ompi_communicator_t *comm);
/* Its unexpected and deferred messages must be gone. */
void comm_remove(ompi_communicator_t *comm);
void peer_learn_context(struct peer *peer, uint16_t context);

/* Without the lock. Returns NULL if no BTL reaches the peer. */
struct route *peer_route(struct peer *peer);
/* Sends our context for the communicator, so that the peer can do without its name. */
void peer_tell_context(struct peer *peer);
/* Fills in a name where one is needed, and the envelope, and points the parcel at them. */
void peer_address(struct peer *peer, int tag, uint32_t sequence, struct full_header *header,
                  struct parcel *parcel);

static ALWAYS_INLINE struct matcher *matcher_if_used(const ompi_communicator_t *comm)
{
    return (struct matcher *)LOAD_ACQUIRE(comm->c_pml_comm);
}

/* Returns NULL for MPI_ANY_SOURCE too, and for any other rank that the communicator lacks. */
static ALWAYS_INLINE struct peer *peer_if_used(const struct matcher *matcher, uint32_t rank)
{
    return likely(matcher && rank < matcher->size)
               ? (struct peer *)LOAD_ACQUIRE(matcher->sources[rank])
               : NULL;
}

static ALWAYS_INLINE uint32_t peer_take_sequence(struct peer *peer)
{
    return opal_using_threads() ? __atomic_fetch_add(&peer->envelope.sequence, 1, __ATOMIC_RELAXED)
                                : peer->envelope.sequence++;
}

static inline size_t peer_header_size(const struct peer *peer)
{
    return sizeof(struct envelope) +
           (LOAD_ACQUIRE(peer->knows_context) ? 0 : sizeof(struct comm_name));
}

#endif
