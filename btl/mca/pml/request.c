#include "btl/mca/pml/request.h"

enum { POOL_GROWTH = 64 };

opal_free_list_t request_pool;

static NOINLINE void recycle_in_general(struct request *request)
{
    ompi_communicator_t *comm = request->base.req_mpi_object.comm;

    data_fini(&request->data);
    OMPI_REQUEST_FINI(&request->base);
    request->base.req_persistent = false;
    request->base.req_complete_cb = NULL;
    lean_lock();
    opal_lifo_push_st(&request_pool.super, &request->base.super.super);
    lean_unlock();
    OBJ_RELEASE(comm);
}

static ALWAYS_INLINE void recycle(struct request *request)
{
    opal_object_t *comm = (opal_object_t *)request->base.req_mpi_object.comm;

    if (unlikely(request->data.convertor || request->base.req_persistent ||
                 request->base.req_f_to_c_index != MPI_UNDEFINED ||
                 comm->obj_reference_count == 1)) {
        recycle_in_general(request);
        return;
    }
    request->base.req_state = OMPI_REQUEST_INVALID;
    opal_lifo_push_st(&request_pool.super, &request->base.super.super);
    opal_obj_update(comm, -1);
}

static NOINLINE void let_go_among_threads(struct request *request)
{
    if (__atomic_sub_fetch(&request->holders, 1, __ATOMIC_ACQ_REL) == 0)
        recycle_in_general(request);
}

static ALWAYS_INLINE void let_go(struct request *request)
{
    if (unlikely(opal_using_threads()))
        let_go_among_threads(request);
    else if (--request->holders == 0)
        recycle(request);
}

static int free_request(ompi_request_t **handle)
{
    struct request *request = (struct request *)*handle;

    *handle = MPI_REQUEST_NULL;
    let_go(request);
    return OMPI_SUCCESS;
}

static void construct(struct request *request)
{
    request->base.req_type = OMPI_REQUEST_PML;
    request->base.req_free = free_request;
}

typedef struct request lean_request_t;
static OBJ_CLASS_INSTANCE(lean_request_t, ompi_request_t, construct, NULL);

/* The pool's own atomic operations need 128-bit instructions, so our lock guards it. */
void requests_start(void)
{
    OBJ_CONSTRUCT(&request_pool, opal_free_list_t);
    if (opal_free_list_init(&request_pool, sizeof(struct request), CACHE_LINE,
                            OBJ_CLASS(lean_request_t), 0, 0, 0, -1, POOL_GROWTH, NULL, 0, NULL,
                            NULL, NULL) != OPAL_SUCCESS)
        lean_need(NULL);
}

void requests_stop(void)
{
    OBJ_DESTRUCT(&request_pool);
}

struct request *request_new(ompi_communicator_t *comm)
{
    lean_lock();
    struct request *request = lean_need(opal_free_list_get_st(&request_pool));
    lean_unlock();
    request_init(request, comm);
    return request;
}

void request_make_persistent(struct request *request, ompi_request_start_fn_t start)
{
    OMPI_REQUEST_INIT(&request->base, true);
    request->base.req_status = ompi_status_empty;
    request->base.req_start = start;
    request->holders = 1;
}

void request_restart(struct request *request)
{
    if (opal_using_threads())
        __atomic_add_fetch(&request->holders, 1, __ATOMIC_RELAXED);
    else
        request->holders++;
    request->base.req_status.MPI_ERROR = MPI_SUCCESS;
    request->base.req_status._cancelled = 0;
    request->base.req_complete = REQUEST_PENDING;
    request->base.req_state = OMPI_REQUEST_ACTIVE;
}

static NOINLINE void complete_in_general(struct request *request)
{
    /* A thread that only tests the request must see the data and the status first. */
    opal_atomic_wmb();
    ompi_request_complete(&request->base, true);
    let_go(request);
}

void request_complete(struct request *request)
{
    if (unlikely(opal_using_threads() || request->base.req_complete_cb || request->holders == 1)) {
        complete_in_general(request);
        return;
    }
    request->holders--;
    ompi_request_complete(&request->base, true);
}

/* Every thread polls. Open MPI 4.1's way of waking a sleeper can cost a whole time slice. */
int request_finish(struct request *request)
{
    while (LOAD_ACQUIRE(request->base.req_complete) != REQUEST_COMPLETED)
        opal_progress();

    int error = request->base.req_status.MPI_ERROR;
    let_go(request);
    return error;
}

void send_complete(struct send *send)
{
    struct request *request = CONTAINER_OF(send, struct request, send);

    if (send->is_copy)
        SERIES_BSEND_FREE(send->peer->comm, send->data.base);
    status_set(&request->base.req_status, (int)send->peer->envelope.source, send->tag,
               send->data.size);
    request_complete(request);
}
