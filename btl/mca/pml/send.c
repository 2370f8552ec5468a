/* MPI's sends, in every mode. */
#include "btl/mca/pml/calls.h"

#include "btl/mca/pml/rendezvous.h"

static void eager_sent(mca_btl_base_module_t *btl UNUSED,
                       struct mca_btl_base_endpoint_t *endpoint UNUSED,
                       mca_btl_base_descriptor_t *descriptor, int status)
{
    struct send *send = route_owner(descriptor, status);

    if (send)
        send_complete(send);
}

/* A send that the BTL has only queued is not complete: the program might then leave MPI. */
static bool send_eagerly(struct outgoing *outgoing)
{
    struct send *send = CONTAINER_OF(outgoing, struct send, outgoing);
    struct full_header header;
    struct parcel parcel = {HEADER_EAGER, .data = &send->data, .length = send->data.size,
                            .on_sent = eager_sent, .owner = send};

    peer_address(send->peer, send->tag, send->sequence, &header, &parcel);

    enum route_outcome outcome = route_send(send->peer->route, &parcel);
    if (outcome == ROUTE_SENT)
        send_complete(send);
    return outcome != ROUTE_REFUSED;
}

static bool is_short(const struct send *send)
{
    return send->data.size + peer_header_size(send->peer) <= send->peer->route->eager_limit;
}

static void begin(struct send *send, uint32_t sequence)
{
    send->sequence = sequence;
    if (send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS || !is_short(send)) {
        push_begin(send);
        return;
    }
    send->outgoing.attempt = send_eagerly;
    route_submit(send->peer->route, &send->outgoing);
}

/* The caller fills in the data. */
static struct request *new_send(struct peer *peer, int tag, mca_pml_base_send_mode_t mode)
{
    struct request *request = request_new(peer->comm);

    request->base.req_cancel = NULL;
    request->send.peer = peer;
    request->send.tag = tag;
    request->send.mode = mode;
    request->send.is_copy = false;
    return request;
}

/* A request that nobody holds sends a copy. Returns false if the attached buffer has no room. */
static bool send_copy(struct send *send)
{
    size_t size = send->data.size;
    char *copy = SERIES_BSEND_ALLOCATE(send->peer->comm, MAX(size, 1));

    if (!copy)
        return false;

    struct request *request = new_send(send->peer, send->tag, MCA_PML_BASE_SEND_STANDARD);
    request->holders = 1;
    request->send.data = (struct data){copy, data_pack(&send->data, 0, copy, size), NULL};
    request->send.is_copy = true;
    lean_count(COUNT_BUFFERED);
    begin(&request->send, peer_take_sequence(send->peer));
    return true;
}

/* As under ob1, a short buffered send works without a buffer. */
static int start(struct request *request)
{
    struct send *send = &request->send;
    int error = MPI_SUCCESS;

    if (send->mode != MCA_PML_BASE_SEND_BUFFERED || !send_copy(send)) {
        if (send->mode != MCA_PML_BASE_SEND_BUFFERED || is_short(send)) {
            begin(send, peer_take_sequence(send->peer));
            return MPI_SUCCESS;
        }
        error = request->base.req_status.MPI_ERROR = MPI_ERR_BUFFER;
    }
    send_complete(send);
    return error;
}

/* Returns NULL if no BTL reaches the rank. */
static struct request *prepare(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                               int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    struct peer *peer = peer_if_used(matcher_if_used(comm), rank);

    if (!peer) {
        lean_lock();
        peer = comm_peer(comm, rank);
        lean_unlock();
    }
    if (!peer_route(peer))
        return NULL;

    struct request *request = new_send(peer, tag, mode);
    data_init(&request->data, buffer, count, type, DATA_TO_SEND);
    return request;
}

/* Without a handle, the call is a blocking one. */
static int hand_over(struct request *request, ompi_request_t **handle)
{
    if (!handle)
        return request_finish(request);
    *handle = &request->base;
    return OMPI_SUCCESS;
}

static int sent_at_once(ompi_request_t **handle)
{
    if (handle)
        *handle = &ompi_request_empty;
    return OMPI_SUCCESS;
}

/* Returns the route if the message may go straight to its BTL's sendi, with no request. */
static ALWAYS_INLINE const struct route *immediate_route(const struct peer *peer,
                                                         const ompi_datatype_t *type, size_t size)
{
    if (unlikely(!peer || !data_is_plain(type)))
        return NULL;

    const struct route *route = LOAD_ACQUIRE(peer->open_route);
    return likely(size < LOAD_ACQUIRE(route->immediate_limit)) ? route : NULL;
}

static ALWAYS_INLINE bool try_sendi(const struct route *route, struct envelope *envelope,
                                    opal_convertor_t *bytes, size_t size)
{
    return route->sendi(route->btl, route->endpoint, bytes, envelope, sizeof *envelope, size,
                        MCA_BTL_NO_ORDER, ROUTE_FLAGS, ROUTE_FIRST_TAG + HEADER_EAGER,
                        NULL) == OPAL_SUCCESS;
}

/* After sendi has declined. The sequence number is taken. */
static NOINLINE int send_declined(struct peer *peer, int tag, uint32_t sequence, void *base,
                                  size_t size, ompi_request_t **handle)
{
    struct request *request = new_send(peer, tag, MCA_PML_BASE_SEND_STANDARD);

    request->data = (struct data){base, size, NULL};
    begin(&request->send, sequence);
    return hand_over(request, handle);
}

/* The header and the convertor are the caller's own, so this serves threads too. */
static int send_immediately(struct peer *peer, int tag, struct data data, ompi_request_t **handle)
{
    struct envelope envelope = {HEADER_VERSION, peer->envelope.context, peer->envelope.source, tag,
                                peer_take_sequence(peer)};
    opal_convertor_t scratch;

    if (try_sendi(peer->route, &envelope, data_convertor_at(&data, 0, &scratch), data.size))
        return sent_at_once(handle);
    return send_declined(peer, tag, envelope.sequence, data.base, data.size, handle);
}

static NOINLINE int send_in_general(const void *buffer, size_t count, ompi_datatype_t *type,
                                    int rank, int tag, mca_pml_base_send_mode_t mode,
                                    ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct peer *peer = peer_if_used(matcher_if_used(comm), rank);
    struct data data = data_plain(buffer, count, type);

    if ((mode == MCA_PML_BASE_SEND_STANDARD || mode == MCA_PML_BASE_SEND_READY) &&
        immediate_route(peer, type, data.size))
        return send_immediately(peer, tag, data, handle);

    struct request *request = prepare(buffer, count, type, rank, tag, mode, comm);
    if (!request)
        return OMPI_ERR_UNREACH;
    return start(request) == MPI_SUCCESS ? hand_over(request, handle) : request_finish(request);
}

/*
 * The usual case. With one thread, the peer's own envelope is the header, and the one convertor of
 * bytes carries the data. They also hold what is needed if sendi declines, which saves registers.
 */
static ALWAYS_INLINE int send_as_usual(const void *buffer, size_t count, ompi_datatype_t *type,
                                       int rank, int tag, mca_pml_base_send_mode_t mode,
                                       ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct peer *peer = peer_if_used(matcher_if_used(comm), rank);
    size_t size = count * type->super.size;
    const struct route *route = immediate_route(peer, type, size);

    if (unlikely(!route || mode != MCA_PML_BASE_SEND_STANDARD || opal_using_threads()))
        return send_in_general(buffer, count, type, rank, tag, mode, comm, handle);
    peer->envelope.tag = tag;
    data_aim(&data_bytes, data_plain(buffer, count, type).base);
    if (unlikely(!try_sendi(route, &peer->envelope, &data_bytes, size)))
        return send_declined(peer, peer->envelope.tag, peer->envelope.sequence++,
                             data_bytes.pBaseBuf, size, handle);
    peer->envelope.sequence++;
    return sent_at_once(handle);
}

int lean_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    return send_as_usual(buffer, count, type, rank, tag, mode, comm, NULL);
}

int lean_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
               mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle)
{
    return send_as_usual(buffer, count, type, rank, tag, mode, comm, handle);
}

static int start_sends(size_t count, ompi_request_t **handles)
{
    int first_error = MPI_SUCCESS;

    for (size_t i = 0; i < count; i++) {
        request_restart((struct request *)handles[i]);

        int error = start((struct request *)handles[i]);
        first_error = first_error ?: error;
    }
    return first_error;
}

int lean_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                    ompi_request_t **handle)
{
    struct request *request = prepare(buffer, count, type, rank, tag, mode, comm);

    if (!request)
        return OMPI_ERR_UNREACH;
    request_make_persistent(request, start_sends);
    return hand_over(request, handle);
}
