/* MPI's receives. */
#include "btl/mca/pml/calls.h"

#include "btl/mca/pml/message.h"

static void post(struct receive *receive, ompi_communicator_t *comm)
{
    int source = receive->match.source;

    lean_lock();
    if (source != MPI_ANY_SOURCE && !peer_if_used(matcher_if_used(comm), source))
        comm_peer(comm, source);

    struct match_message *message =
        match_post(matcher_if_used(comm) ?: comm_matcher(comm), &receive->match);
    lean_unlock();
    if (message)
        message_deliver((struct message *)message, receive);
}

/* The usual case: returns the peer if the receive need only join that peer's queue. */
static ALWAYS_INLINE struct peer *usual_peer(const struct matcher *matcher,
                                             const ompi_datatype_t *type, int source)
{
    struct peer *peer = peer_if_used(matcher, source);

    return likely(peer && !opal_using_threads() && data_is_plain(type) &&
                  TAILQ_EMPTY(&peer->match.unexpected))
               ? peer
               : NULL;
}

static ALWAYS_INLINE void aim(struct receive *receive, int source, int tag)
{
    receive->match.source = source;
    receive->match.tag = tag;
}

struct blocking {
    struct receive receive;
    ompi_status_public_t status;
};

static ALWAYS_INLINE void blocking_init(struct blocking *blocking)
{
    blocking->receive.status = &blocking->status;
    blocking->receive.state = RECEIVE_BLOCKING;
    blocking->status.MPI_ERROR = MPI_SUCCESS;
}

/* Every thread polls, as in request_finish. */
static ALWAYS_INLINE void blocking_wait(struct blocking *blocking)
{
    while (LOAD_ACQUIRE(blocking->receive.state) != RECEIVE_DONE)
        opal_progress();
}

static ALWAYS_INLINE int blocking_report(const struct blocking *blocking,
                                         ompi_status_public_t *status)
{
    const ompi_status_public_t *ours = &blocking->status;

    if (status != MPI_STATUS_IGNORE)
        status_set(status, ours->MPI_SOURCE, ours->MPI_TAG, ours->_ucount);
    return ours->MPI_ERROR;
}

/* Another thread may free the communicator meanwhile. */
static NOINLINE int recv_in_general(void *buffer, size_t count, ompi_datatype_t *type, int source,
                                    int tag, ompi_communicator_t *comm,
                                    ompi_status_public_t *status)
{
    struct blocking blocking;

    OBJ_RETAIN(comm);
    blocking_init(&blocking);
    data_init(&blocking.receive.data, buffer, count, type, DATA_TO_RECEIVE);
    aim(&blocking.receive, source, tag);
    post(&blocking.receive, comm);
    blocking_wait(&blocking);
    data_fini(&blocking.receive.data);
    OBJ_RELEASE(comm);
    return blocking_report(&blocking, status);
}

int lean_recv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
              ompi_communicator_t *comm, ompi_status_public_t *status)
{
    struct matcher *matcher = matcher_if_used(comm);
    struct peer *peer = usual_peer(matcher, type, source);

    if (unlikely(!peer))
        return recv_in_general(buffer, count, type, source, tag, comm, status);

    struct blocking blocking;
    blocking_init(&blocking);
    blocking.receive.data = data_plain(buffer, count, type);
    blocking.receive.match.tag = tag;
    match_append(matcher, &peer->match.posted, &blocking.receive.match);
    opal_progress();
    blocking_wait(&blocking);
    return blocking_report(&blocking, status);
}

static int cancel(ompi_request_t *base, int is_incomplete UNUSED)
{
    struct request *request = (struct request *)base;

    lean_lock();
    bool is_cancelled =
        match_cancel(matcher_if_used(base->req_mpi_object.comm), &request->receive.match);
    lean_unlock();
    if (is_cancelled) {
        base->req_status = ompi_status_empty;
        base->req_status._cancelled = true;
        request_complete(request);
    }
    return OMPI_SUCCESS;
}

static ALWAYS_INLINE struct receive *receive_in(struct request *request, ompi_request_t **handle)
{
    request->base.req_cancel = cancel;
    request->receive.status = &request->base.req_status;
    request->receive.state = RECEIVE_IN_REQUEST;
    *handle = &request->base;
    return &request->receive;
}

static struct receive *new_receive(void *buffer, size_t count, ompi_datatype_t *type,
                                   ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct receive *receive = receive_in(request_new(comm), handle);

    data_init(&receive->data, buffer, count, type, DATA_TO_RECEIVE);
    match_receive_init(&receive->match);
    return receive;
}

static NOINLINE int irecv_in_general(void *buffer, size_t count, ompi_datatype_t *type, int source,
                                     int tag, ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct receive *receive = new_receive(buffer, count, type, comm, handle);

    aim(receive, source, tag);
    post(receive, comm);
    return OMPI_SUCCESS;
}

int lean_irecv(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
               ompi_communicator_t *comm, ompi_request_t **handle)
{
    struct matcher *matcher = matcher_if_used(comm);
    struct peer *peer = usual_peer(matcher, type, source);
    struct request *request;

    if (unlikely(!peer || !(request = request_from_stock())))
        return irecv_in_general(buffer, count, type, source, tag, comm, handle);
    request->data = data_plain(buffer, count, type);
    aim(receive_in(request, handle), source, tag);
    match_append(matcher, &peer->match.posted, &request->receive.match);
    request_init(request, comm);
    return OMPI_SUCCESS;
}

static int start_receives(size_t count, ompi_request_t **handles)
{
    for (size_t i = 0; i < count; i++) {
        struct request *request = (struct request *)handles[i];

        request_restart(request);
        post(&request->receive, request->base.req_mpi_object.comm);
    }
    return OMPI_SUCCESS;
}

int lean_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int source, int tag,
                    ompi_communicator_t *comm, ompi_request_t **handle)
{
    aim(new_receive(buffer, count, type, comm, handle), source, tag);
    request_make_persistent((struct request *)*handle, start_receives);
    return OMPI_SUCCESS;
}

int lean_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **matched,
                ompi_request_t **handle)
{
    ompi_communicator_t *comm = (*matched)->comm;

    message_deliver(message_from_handle(matched), new_receive(buffer, count, type, comm, handle));
    OBJ_RELEASE(comm);
    return OMPI_SUCCESS;
}

int lean_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **matched,
               ompi_status_public_t *status)
{
    ompi_communicator_t *comm = (*matched)->comm;
    struct blocking blocking;

    blocking_init(&blocking);
    data_init(&blocking.receive.data, buffer, count, type, DATA_TO_RECEIVE);
    message_deliver(message_from_handle(matched), &blocking.receive);
    blocking_wait(&blocking);
    data_fini(&blocking.receive.data);
    OBJ_RELEASE(comm);
    return blocking_report(&blocking, status);
}
