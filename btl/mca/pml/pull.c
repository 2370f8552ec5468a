/* The receiver's half of a rendezvous. */
#include "btl/mca/pml/rendezvous.h"

#include "common/pool.h"

struct pull {
    struct outgoing outgoing;
    struct receive *receive;
    struct route *route;
    struct answer answer; /* with the range that is still to come */
    size_t missing;
    mca_btl_base_registration_handle_t *local_handle;
    uint64_t remote_handle[HEADER_MAX_HANDLE / sizeof(uint64_t)];
};

static struct pool pool;
static opal_hash_table_t streaming;

void pulls_start(void)
{
    pool_init(&pool, sizeof(struct pull), 1);
    lean_table_init(&streaming);
}

void pulls_stop(void)
{
    OBJ_DESTRUCT(&streaming);
    pool_fini(&pool);
}

static void finish(struct pull *pull)
{
    struct receive *receive = pull->receive;

    route_deregister(pull->route, &pull->local_handle);
    lean_lock();
    pool_put(&pool, pull);
    lean_unlock();
    receive_complete(receive);
}

/*
 * The receive ends only once a BTL has the answer, so nothing is left in a backlog when the program
 * leaves MPI. Where fragments follow, they may end it before route_send returns.
 */
static bool send_answer(struct outgoing *outgoing)
{
    struct pull *pull = CONTAINER_OF(outgoing, struct pull, outgoing);
    const struct answer answer = pull->answer;
    struct parcel parcel = {HEADER_ANSWER, &answer, .header_size = sizeof answer};

    if (route_send(pull->route, &parcel) == ROUTE_REFUSED)
        return false;
    if (answer.from == answer.to)
        finish(pull);
    return true;
}

static void ask_for_the_rest(struct pull *pull)
{
    pull->missing = pull->answer.to - pull->answer.from;
    if (pull->missing > 0) {
        lean_count(COUNT_STREAMED);
        lean_lock();
        pull->answer.receive_key = lean_key_add(&streaming, pull);
        lean_unlock();
    }
    route_submit(pull->route, &pull->outgoing);
}

static void get_ended(mca_btl_base_module_t *btl UNUSED,
                      struct mca_btl_base_endpoint_t *endpoint UNUSED, void *address UNUSED,
                      mca_btl_base_registration_handle_t *handle UNUSED, void *context,
                      void *unused UNUSED, int status)
{
    struct pull *pull = context;

    if (lean.is_ending)
        return;
    if (status == OPAL_SUCCESS) {
        lean_count(COUNT_FETCHED);
        pull->answer.from = pull->answer.to;
    }
    ask_for_the_rest(pull);
}

/* The callback may run, and end the pull, before the BTL returns. */
static bool start_get(struct pull *pull, const struct parsed *offered)
{
    struct route *route = pull->route;
    const struct data *data = &pull->receive->data;
    size_t handle_size =
        route->btl->btl_register_mem ? route->btl->btl_registration_handle_size : 0;

    /* iWARP writes the data of a get as if the peer had put it. */
    if (offered->offer->handle_size != handle_size ||
        !route_register(route, data, pull->answer.to,
                        MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE,
                        &pull->local_handle))
        return false;
    memcpy(pull->remote_handle, offered->handle, handle_size);
    return route->btl->btl_get(
               route->btl, route->endpoint, data->base, offered->offer->address, pull->local_handle,
               (mca_btl_base_registration_handle_t *)pull->remote_handle, pull->answer.to, 0,
               MCA_BTL_NO_ORDER, get_ended, pull, NULL) == OPAL_SUCCESS;
}

void pull_begin(struct receive *receive, struct peer *peer, const mca_btl_base_module_t *btl,
                const struct parsed *offered)
{
    size_t wanted = MIN(offered->offer->length, receive->data.size);
    struct route *route = peer_route(peer);

    if (!route)
        lean_abort("no BTL leads back to a rank that has sent a message.");
    lean_lock();
    struct pull *pull = lean_need(pool_get(&pool));
    lean_unlock();

    pull->outgoing.attempt = send_answer;
    pull->receive = receive;
    pull->route = route;
    pull->answer =
        (struct answer){offered->offer->send_key, 0, MIN(offered->data_length, wanted), wanted};
    pull->local_handle = NULL;
    /* A handle means something only to the BTL that made it. */
    if (!offered->offer->address || wanted == 0 || btl != route->btl || !start_get(pull, offered))
        ask_for_the_rest(pull);
}

/* The lock is held for the copy, since two threads must not move one convertor. */
void pull_take_fragment(const struct parsed *parsed)
{
    size_t offset = parsed->fragment->offset;

    lean_lock();
    struct pull *pull = lean_key_find(&streaming, parsed->fragment->receive_key);
    size_t length = MIN(parsed->data_length, pull->answer.to - offset);

    if (offset < pull->answer.from || offset >= pull->answer.to || length > pull->missing)
        lean_abort("a fragment lies outside its message.");
    data_unpack(&pull->receive->data, offset, parsed->data, length);
    pull->missing -= length;

    bool is_done = pull->missing == 0;
    if (is_done)
        opal_hash_table_remove_value_uint64(&streaming, pull->answer.receive_key);
    lean_unlock();
    if (is_done)
        finish(pull);
}
