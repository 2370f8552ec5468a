/* Sends and receives under way, and the MPI requests that hold them. */
#ifndef BTL_MCA_PML_REQUEST_H
#define BTL_MCA_PML_REQUEST_H

#include "btl/mca/pml/peer.h"

struct send {
    struct data data;
    struct outgoing outgoing;
    struct peer *peer;
    int tag;
    uint32_t sequence;
    mca_pml_base_send_mode_t mode;
    bool is_copy; /* the data lies in the buffer for MPI_Bsend */

    /* push.c */
    bool is_offered_for_get;
    bool is_busy; /* a thread is sending fragments, or the backlog will */
    uint8_t fragments_pending;
    mca_btl_base_registration_handle_t *handle;
    uint64_t key; /* ours until the answer, and then the receiver's */
    size_t sent, wanted;
};

enum receive_state { RECEIVE_BLOCKING, RECEIVE_DONE, RECEIVE_IN_REQUEST };

/* A blocking receive has only this, on its stack. */
struct receive {
    struct data data;
    struct match_receive match;
    ompi_status_public_t *status;
    enum receive_state state;
};

struct request {
    ompi_request_t base;
    /* The program's handle is one, and the operation under way another. Either may go first. */
    int holders;
    union {
        struct data data;
        struct send send;
        struct receive receive;
    };
};

extern opal_free_list_t request_pool __attribute__((visibility("hidden")));

void requests_start(void);
void requests_stop(void);

/* A request that is under way, and that the program holds too. The caller fills in its data. */
struct request *request_new(ompi_communicator_t *comm);
/* Makes a new request a persistent one that has not been started. */
void request_make_persistent(struct request *request, ompi_request_start_fn_t start);
void request_restart(struct request *request);
/* Its status must be set. The request may be gone afterwards. */
void request_complete(struct request *request);
/* For a blocking call: waits, and frees the request. Returns its error. */
int request_finish(struct request *request);

static ALWAYS_INLINE void request_init(struct request *request, ompi_communicator_t *comm)
{
    request->holders = 2;
    request->base.req_complete = REQUEST_PENDING;
    request->base.req_state = OMPI_REQUEST_ACTIVE;
    request->base.req_status.MPI_ERROR = MPI_SUCCESS;
    request->base.req_mpi_object.comm = comm;
    OBJ_RETAIN(comm);
}

/* With no threads. Returns NULL if the pool has to grow. */
static ALWAYS_INLINE struct request *request_from_stock(void)
{
    return (struct request *)opal_lifo_pop_st(&request_pool.super);
}

static ALWAYS_INLINE void status_set(ompi_status_public_t *status, int source, int tag,
                                     size_t length)
{
    status->MPI_SOURCE = source;
    status->MPI_TAG = tag;
    status->_cancelled = 0;
    status->_ucount = length;
}

/* The receive may be gone afterwards. */
static ALWAYS_INLINE void receive_complete(struct receive *receive)
{
    if (receive->state == RECEIVE_IN_REQUEST)
        request_complete(CONTAINER_OF(receive, struct request, receive));
    else
        STORE_RELEASE(receive->state, RECEIVE_DONE);
}

void send_complete(struct send *send);

#endif
