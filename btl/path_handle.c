#include "btl/path_handle.h"

#include <stdlib.h>

struct path_handle {
    SLIST_ENTRY(path_handle) entry;
    struct path path;
    struct ibv_ah *ah;
    uint64_t failed_at, failure_cost;
};

/* How many times as long as a failed attempt took we wait before the next. */
enum { PAUSE_HEARD = 2, PAUSE_WHILE_WAITING = 4, PAUSE_WHILE_WORKING = 60 };

static bool may_try(const struct endpoint *endpoint, const struct path_handle *handle,
                    enum path_trust trust, uint64_t now)
{
    uint64_t pause = trust == PATH_HEARD ? PAUSE_HEARD
                     : endpoint->stream  ? PAUSE_WHILE_WORKING
                                         : PAUSE_WHILE_WAITING;
    bool is_doubtful = trust == PATH_GUESSED || (trust == PATH_LIKELY && handle->failed_at);

    return now >= handle->failed_at + pause * handle->failure_cost &&
           (!is_doubtful || now >= endpoint->transport->resolver_blocked_until);
}

static struct path_handle *find_or_add(struct endpoint *endpoint, const struct path *path)
{
    struct contact *contact = contact_of(endpoint);
    struct path_handle *handle;

    SLIST_FOREACH (handle, &contact->handles, entry)
        if (path_equal(&handle->path, path))
            return handle;
    if ((handle = calloc(1, sizeof *handle))) {
        handle->path = *path;
        SLIST_INSERT_HEAD(&contact->handles, handle, entry);
    }
    return handle;
}

struct ibv_ah *path_handle(struct endpoint *endpoint, const struct path *path,
                           enum path_trust trust)
{
    struct transport *transport = endpoint->transport;
    struct path_handle *handle =
        path_is_usable(endpoint, path) ? find_or_add(endpoint, path) : NULL;
    uint64_t now = transport_now(transport);

    if (!handle || handle->ah || !may_try(endpoint, handle, trust, now))
        return handle ? handle->ah : NULL;

    struct ibv_ah_attr attributes = path_attributes(endpoint, path);
    handle->ah = ibv_create_ah(transport->rails[path->local_rail].adapter->pd, &attributes);
    if (!handle->ah) {
        handle->failed_at = transport_now(transport);
        handle->failure_cost = handle->failed_at - now;
        /* Many peers behind one dead switch must not take a second each. */
        transport->resolver_blocked_until =
            handle->failed_at + PAUSE_WHILE_WAITING * handle->failure_cost;
    }
    return handle->ah;
}

/* With neither a rail nor a remote rail, it retires them all. */
static void retire(struct endpoint *endpoint, const struct rail *rail, const struct port *before,
                   int remote_rail)
{
    for (struct path_handle **at = &SLIST_FIRST(&contact_of(endpoint)->handles), *handle;
         (handle = *at);) {
        struct rail *home = &endpoint->transport->rails[handle->path.local_rail];

        if (rail ? !path_has_moved(&handle->path, rail, before)
                 : remote_rail >= 0 && handle->path.remote_rail != remote_rail) {
            at = &SLIST_NEXT(handle, entry);
            continue;
        }
        *at = SLIST_NEXT(handle, entry);
        SLIST_INSERT_HEAD(&home->datagrams.retired_handles, handle, entry);
    }
}

void path_handles_review(struct endpoint *endpoint, const struct rail *rail,
                         const struct port *before)
{
    retire(endpoint, rail, before, -1);
}

void path_handles_forget_remote(struct endpoint *endpoint, unsigned remote_rail)
{
    retire(endpoint, NULL, NULL, (int)remote_rail);
}

void path_handles_free(struct endpoint *endpoint)
{
    retire(endpoint, NULL, NULL, -1);
}

void path_handles_destroy_retired(struct rail *rail)
{
    for (struct path_handle *handle; (handle = SLIST_FIRST(&rail->datagrams.retired_handles));) {
        SLIST_REMOVE_HEAD(&rail->datagrams.retired_handles, entry);
        if (handle->ah)
            ibv_destroy_ah(handle->ah);
        free(handle);
    }
}
