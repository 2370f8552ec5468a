#include "btl/mca/pml/route.h"

STAILQ_HEAD(routes, route);

static opal_hash_table_t by_endpoint;
/* Those with a backlog, less any that a thread is working on. */
static struct routes waiting;
static unsigned backlogs;

static int work_off_backlogs(void);

void routes_start(void)
{
    lean_table_init(&by_endpoint);
    STAILQ_INIT(&waiting);
    backlogs = 0;
}

void routes_stop(void)
{
    uint64_t key;
    struct route *route;

    if (backlogs > 0)
        opal_progress_unregister(work_off_backlogs);
    OPAL_HASH_TABLE_FOREACH(key, uint64, route, &by_endpoint)
    free(route);
    OBJ_DESTRUCT(&by_endpoint);
}

static void set_backlogged(struct route *route, bool is_backlogged)
{
    bool is_open = !is_backlogged && route->sendi && route->eager_limit >= sizeof(struct envelope);

    STORE_RELEASE(route->is_backlogged, is_backlogged);
    STORE_RELEASE(route->immediate_limit,
                  is_open ? route->eager_limit - sizeof(struct envelope) + 1 : 0);
}

static struct route *make_route(const ompi_proc_t *proc, const mca_bml_base_btl_t *choice)
{
    mca_btl_base_module_t *btl = choice->btl;
    struct route *route = lean_need(calloc(1, sizeof *route));

    if (proc->super.proc_arch != ompi_proc_local()->super.proc_arch)
        lean_abort("rank %u has another architecture. Pass --mca pml ob1.",
                   proc->super.proc_name.vpid);
    if (btl->btl_max_send_size < sizeof(struct full_header))
        lean_abort("btl_%s_max_send_size must be at least %zu.",
                   btl->btl_component->btl_version.mca_component_name, sizeof(struct full_header));
    route->btl = btl;
    route->endpoint = choice->btl_endpoint;
    /* The sendi of btl/self delivers in two segments, and before it has returned. */
    route->sendi = proc == ompi_proc_local() ? NULL : btl->btl_sendi;
    route->eager_limit = MIN(btl->btl_eager_limit, btl->btl_max_send_size);
    route->can_get = (choice->btl_flags & MCA_BTL_FLAGS_GET) &&
                     btl->btl_registration_handle_size <= HEADER_MAX_HANDLE;
    STAILQ_INIT(&route->backlog);
    set_backlogged(route, false);
    return route;
}

struct route *route_to(ompi_proc_t *proc)
{
    mca_bml_base_endpoint_t *endpoint = mca_bml_base_get_endpoint(proc);
    void *route;

    if (!endpoint || endpoint->btl_eager.arr_size == 0)
        return NULL;
    lean_lock();
    if (opal_hash_table_get_value_uint64(&by_endpoint, (uintptr_t)endpoint, &route)) {
        route = make_route(proc, &endpoint->btl_eager.bml_btls[0]);
        if (opal_hash_table_set_value_uint64(&by_endpoint, (uintptr_t)endpoint, route))
            lean_need(NULL);
    }
    lean_unlock();
    return route;
}

/* sendi cannot report a short pack, and has no callback by which to pace a stream. */
static bool send_by_sendi(struct route *route, const struct parcel *parcel)
{
    opal_convertor_t scratch, *convertor = NULL;

    if (!route->sendi || parcel->kind == HEADER_FRAGMENT)
        return false;
    if (parcel->length > 0) {
        if (parcel->data->convertor && parcel->length < parcel->data->size)
            return false;
        convertor = data_convertor_at(parcel->data, parcel->offset, &scratch);
    }
    return route->sendi(route->btl, route->endpoint, convertor, (void *)parcel->header,
                        parcel->header_size, parcel->length, MCA_BTL_NO_ORDER, ROUTE_FLAGS,
                        ROUTE_FIRST_TAG + parcel->kind, NULL) == OPAL_SUCCESS;
}

/* In 4.1, btl/tcp tells of a lost message in no other way. */
static void check_completion(mca_btl_base_module_t *btl UNUSED,
                             struct mca_btl_base_endpoint_t *endpoint UNUSED,
                             mca_btl_base_descriptor_t *descriptor, int status)
{
    route_owner(descriptor, status);
}

static _Noreturn void fail_to_send(int status)
{
    lean_abort("a BTL failed to send a message: %s.", opal_strerror(status));
}

enum route_outcome route_send(struct route *route, struct parcel *parcel)
{
    mca_btl_base_module_t *btl = route->btl;

    if (send_by_sendi(route, parcel))
        return ROUTE_SENT;

    mca_btl_base_descriptor_t *descriptor = btl->btl_alloc(
        btl, route->endpoint, MCA_BTL_NO_ORDER, parcel->header_size + parcel->length, ROUTE_FLAGS);
    if (!descriptor)
        return ROUTE_REFUSED;

    char *bytes = descriptor->des_segments->seg_addr.pval;
    memcpy(bytes, parcel->header, parcel->header_size);
    parcel->length =
        data_pack(parcel->data, parcel->offset, bytes + parcel->header_size, parcel->length);
    descriptor->des_segments->seg_len = parcel->header_size + parcel->length;
    descriptor->des_cbfunc = parcel->on_sent ?: check_completion;
    descriptor->des_cbdata = parcel->owner;

    int status = btl->btl_send(btl, route->endpoint, descriptor, ROUTE_FIRST_TAG + parcel->kind);
    /* openib says "busy" of a message that it has queued. */
    if (status >= 0 || status == OPAL_ERR_RESOURCE_BUSY)
        return status == 1 ? ROUTE_SENT : ROUTE_PENDING;
    if (status != OPAL_ERR_OUT_OF_RESOURCE && status != OPAL_ERR_TEMP_OUT_OF_RESOURCE)
        fail_to_send(status);
    btl->btl_free(btl, descriptor);
    return ROUTE_REFUSED;
}

void *route_owner(const mca_btl_base_descriptor_t *descriptor, int status)
{
    if (lean.is_ending)
        return NULL;
    if (status != OPAL_SUCCESS)
        fail_to_send(status);
    return descriptor->des_cbdata;
}

/* The progress function is registered only while it has work, so an idle call pays nothing. */
void route_submit(struct route *route, struct outgoing *outgoing)
{
    if (!LOAD_ACQUIRE(route->is_backlogged) && outgoing->attempt(outgoing))
        return;
    lean_count(COUNT_BACKLOGGED);
    lean_lock();
    STAILQ_INSERT_TAIL(&route->backlog, outgoing, entry);
    if (!route->is_backlogged) {
        set_backlogged(route, true);
        STAILQ_INSERT_TAIL(&waiting, route, entry);
        if (backlogs++ == 0)
            opal_progress_register(work_off_backlogs);
    }
    lean_unlock();
}

/* With the lock held, which is dropped for each attempt. Returns how many succeeded. */
static int work_off(struct route *route)
{
    struct outgoing *outgoing;
    int count = 0;

    for (; (outgoing = STAILQ_FIRST(&route->backlog)); count++) {
        STAILQ_REMOVE_HEAD(&route->backlog, entry);
        lean_unlock();
        bool is_taken = outgoing->attempt(outgoing);
        lean_lock();
        if (!is_taken) {
            STAILQ_INSERT_HEAD(&route->backlog, outgoing, entry);
            STAILQ_INSERT_TAIL(&waiting, route, entry);
            return count;
        }
    }
    set_backlogged(route, false);
    if (--backlogs == 0)
        opal_progress_unregister(work_off_backlogs);
    return count;
}

/* A nested call does not see these routes, so no completion may wait for a send on one of them. */
static int work_off_backlogs(void)
{
    struct routes mine = STAILQ_HEAD_INITIALIZER(mine);
    struct route *route;
    int count = 0;

    if (lean.is_ending)
        return 0;
    lean_lock();
    STAILQ_CONCAT(&mine, &waiting);
    while ((route = STAILQ_FIRST(&mine))) {
        STAILQ_REMOVE_HEAD(&mine, entry);
        count += work_off(route);
    }
    lean_unlock();
    return count;
}

bool route_register(struct route *route, const struct data *data, size_t length, uint32_t access,
                    mca_btl_base_registration_handle_t **handle)
{
    mca_btl_base_module_t *btl = route->btl;

    *handle = NULL;
    if (!route->can_get || data->convertor || length > btl->btl_get_limit)
        return false;
    return !btl->btl_register_mem ||
           (*handle = btl->btl_register_mem(btl, route->endpoint, data->base, length, access));
}

void route_deregister(struct route *route, mca_btl_base_registration_handle_t **handle)
{
    if (*handle)
        route->btl->btl_deregister_mem(route->btl, *handle);
    *handle = NULL;
}
