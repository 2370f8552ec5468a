#include "btl/mca/pml/peer.h"

ompi_communicator_t *comms[CONTEXTS];
static uint32_t highest_context;
static const struct route closed_route;

/* Open MPI 6 may add a communicator twice. */
void comm_add(ompi_communicator_t *comm)
{
    comms[series_context(comm)] = comm;
    highest_context = MAX(highest_context, series_context(comm));
}

void comm_remove(ompi_communicator_t *comm)
{
    struct matcher *matcher = matcher_if_used(comm);

    if (comms[series_context(comm)] == comm)
        comms[series_context(comm)] = NULL;
    for (uint32_t rank = 0; matcher && rank < matcher->size; rank++)
        free(matcher->sources[rank]);
    free(matcher);
    comm->c_pml_comm = NULL;
}

/* Open MPI has a hash table for this, but no lock for it. Names are sent only at first. */
ompi_communicator_t *comm_by_name(const struct comm_name *name)
{
    uint64_t id[2];

    for (uint32_t context = 0; context <= highest_context; context++)
        if (comms[context] && series_comm_id(comms[context], id) &&
            memcmp(id, name->id, sizeof id) == 0)
            return comms[context];
    return NULL;
}

struct matcher *comm_matcher(ompi_communicator_t *comm)
{
    struct matcher *matcher = matcher_if_used(comm);

    if (!matcher) {
        uint32_t size = comm->c_remote_group->grp_proc_count;

        matcher = lean_need(calloc(1, sizeof *matcher + size * sizeof *matcher->sources));
        matcher_init(matcher, size);
        STORE_RELEASE(comm->c_pml_comm, (struct mca_pml_comm_t *)matcher);
    }
    return matcher;
}

struct peer *comm_peer(ompi_communicator_t *comm, int rank)
{
    struct matcher *matcher = comm_matcher(comm);
    struct peer *peer = (struct peer *)matcher->sources[rank];
    uint64_t id[2];

    if (peer)
        return peer;
    peer = lean_need(malloc(sizeof *peer));
    *peer = (struct peer){
        .envelope = {HEADER_VERSION, series_context(comm), .source = comm->c_my_rank},
        .open_route = &closed_route,
        .comm = comm,
        .rank = rank,
        .knows_context = !series_comm_id(comm, id),
    };
    match_source_init(&peer->match);
    STORE_RELEASE(matcher->sources[rank], &peer->match);
    return peer;
}

static void open_if_ready(struct peer *peer)
{
    if (peer->route && peer->knows_context)
        STORE_RELEASE(peer->open_route, peer->route);
}

void peer_learn_context(struct peer *peer, uint16_t context)
{
    if (peer->knows_context)
        return;
    peer->envelope.context = context;
    STORE_RELEASE(peer->knows_context, true);
    open_if_ready(peer);
}

struct route *peer_route(struct peer *peer)
{
    struct route *route = LOAD_ACQUIRE(peer->route);

    if (route)
        return route;
    route = route_to(ompi_comm_peer_lookup(peer->comm, peer->rank));
    lean_lock();
    STORE_RELEASE(peer->route, route);
    open_if_ready(peer);
    lean_unlock();
    return route;
}

static void write_name(const ompi_communicator_t *comm, struct comm_name *name)
{
    *name = (struct comm_name){
        .source = comm->c_my_rank, .context = series_context(comm), .version = HEADER_VERSION};
    series_comm_id(comm, name->id);
}

/* If the BTL refuses, the peer's next message brings us here again. */
void peer_tell_context(struct peer *peer)
{
    struct route *route = peer_route(peer);
    struct comm_name name;
    struct parcel parcel = {HEADER_CONTEXT, &name, .header_size = sizeof name};

    write_name(peer->comm, &name);
    if (route && route_send(route, &parcel) != ROUTE_REFUSED)
        STORE_RELEASE(peer->is_told, true);
}

void peer_address(struct peer *peer, int tag, uint32_t sequence, struct full_header *header,
                  struct parcel *parcel)
{
    header->envelope = (struct envelope){HEADER_VERSION, 0, peer->envelope.source, tag, sequence};
    parcel->header_size = peer_header_size(peer);
    if (parcel->header_size == sizeof header->envelope) {
        header->envelope.context = peer->envelope.context;
        parcel->header = &header->envelope;
    } else {
        write_name(peer->comm, &header->name);
        parcel->header = &header->name;
        parcel->kind = parcel->kind == HEADER_EAGER ? HEADER_NAMED_EAGER : HEADER_NAMED_OFFER;
    }
}
