#include "btl/connect/ud/ah_cache.h"

#include <stdlib.h>

#include "btl/connect/path_search.h"
#include "btl/device/cm_events.h"

struct ah_entry {
    SLIST_ENTRY(ah_entry) entry;
    struct path path;
    struct ibv_ah *ah;
    uint64_t made_at, failed_at, failure_cost;
    /* rdma_cm looks for a doubtful neighbour first, as it can without blocking. */
    struct cm_user user;
    struct rdma_cm_id *lookup;
    struct endpoint *endpoint;
    uint64_t found_until;
};

/* An adapter copies the next hop's Ethernet address into a handle, and that can change. */
#define ETHERNET_LIFETIME (4 * SECOND)
#define LOOKUP_LIFETIME SECOND
#define FAILURE_MEMORY (600 * SECOND)
/* How many times as long as a failed attempt took we wait before the next. */
enum { PAUSE_HEARD = 2, PAUSE_WHILE_WAITING = 4, PAUSE_WHILE_WORKING = 60 };

static void end_lookup(struct ah_entry *handle)
{
    if (handle->lookup)
        rdma_destroy_id(handle->lookup);
    handle->lookup = NULL;
}

static void take_lookup(struct cm_user *user, const struct cm_event *event)
{
    struct ah_entry *handle = CONTAINER_OF(user, struct ah_entry, user);

    end_lookup(handle);
    if (event->type != RDMA_CM_EVENT_ADDR_RESOLVED)
        return;
    handle->found_until = transport_now(handle->endpoint->transport) + LOOKUP_LIFETIME;
    path_search_probe(handle->endpoint, &handle->path, PATH_PREFERRED);
}

/* Returns false if rdma_cm cannot do it. */
static bool start_lookup(struct ah_entry *handle)
{
    struct transport *transport = handle->endpoint->transport;

    if (handle->lookup)
        return true;
    if (transport->lacks_cm || handle->path.gid_kind == GID_V1)
        return false;
    handle->lookup = cm_create_id(transport, &handle->user);
    transport->lacks_cm = !transport->cm_events;
    if (handle->lookup && cm_resolve(handle->lookup, handle->endpoint, &handle->path, 0) != 0)
        end_lookup(handle);
    return handle->lookup;
}

/* Whether to risk the second for which creating a handle blocks if the neighbour is dead. */
static bool may_try(struct ah_entry *handle, enum path_trust trust, uint64_t now)
{
    const struct endpoint *endpoint = handle->endpoint;
    const struct transport *transport = endpoint->transport;
    uint64_t pause = endpoint->primary_conn ? PAUSE_WHILE_WORKING : PAUSE_WHILE_WAITING;
    bool failed_lately =
        transport->resolver_failed_at && now - transport->resolver_failed_at < FAILURE_MEMORY;
    bool is_doubtful =
        trust == PATH_SPECULATIVE || endpoint->primary_conn || handle->ah || failed_lately;

    if (handle->path.gid_kind == GID_INFINIBAND)
        return true;
    if (trust == PATH_CONFIRMED || !is_doubtful || now < handle->found_until)
        return now >= handle->failed_at + PAUSE_HEARD * handle->failure_cost;
    /* Many peers behind one dead switch must not take a second each. */
    return !start_lookup(handle) && !(handle->ah && endpoint->primary_conn) &&
           now >= transport->resolver_failed_at + pause * transport->resolver_cost;
}

static struct ah_entry *find_or_add(struct endpoint *endpoint, const struct path *path)
{
    struct contact *contact = contact_of(endpoint);
    struct ah_entry *handle;

    SLIST_FOREACH (handle, &contact->handles, entry)
        if (path_equal(&handle->path, path))
            return handle;
    if ((handle = malloc(sizeof *handle))) {
        *handle = (struct ah_entry){.path = *path, .user = {take_lookup}, .endpoint = endpoint};
        SLIST_INSERT_HEAD(&contact->handles, handle, entry);
    }
    return handle;
}

static void renew(struct ah_entry *handle, uint64_t now)
{
    struct transport *transport = handle->endpoint->transport;
    struct rail *rail = &transport->rails[handle->path.local_rail];
    struct ibv_ah_attr attributes = path_attributes(handle->endpoint, &handle->path);
    struct ah_entry *old = handle->ah ? calloc(1, sizeof *old) : NULL;
    struct ibv_ah *ah = old || !handle->ah ? ibv_create_ah(rail->adapter->pd, &attributes) : NULL;

    if (!ah) {
        transport->resolver_failed_at = handle->failed_at = transport_now(transport);
        transport->resolver_cost = handle->failure_cost = handle->failed_at - now;
        free(old);
        return;
    }
    if (old) {
        old->ah = handle->ah;
        SLIST_INSERT_HEAD(&rail->datagrams.retired_handles, old, entry);
    }
    handle->ah = ah;
    handle->made_at = now;
}

struct ibv_ah *ah_cache_get(struct endpoint *endpoint, const struct path *path,
                            enum path_trust trust)
{
    struct ah_entry *handle = path_is_usable(endpoint, path) ? find_or_add(endpoint, path) : NULL;
    uint64_t now = transport_now(endpoint->transport);

    if (!handle)
        return NULL;

    bool is_fresh = handle->ah &&
                    (path->gid_kind == GID_INFINIBAND || now - handle->made_at < ETHERNET_LIFETIME);
    if (!is_fresh && may_try(handle, trust, now))
        renew(handle, now);
    return handle->ah;
}

/* With neither a rail nor a remote rail, it retires them all. */
static void retire(struct endpoint *endpoint, const struct rail *rail, const struct port *before,
                   int remote_rail)
{
    for (struct ah_entry **at = &SLIST_FIRST(&contact_of(endpoint)->handles), *handle;
         (handle = *at);) {
        struct rail *home = &endpoint->transport->rails[handle->path.local_rail];

        if (rail ? !path_has_moved(&handle->path, rail, before)
                 : remote_rail >= 0 && handle->path.remote_rail != remote_rail) {
            at = &SLIST_NEXT(handle, entry);
            continue;
        }
        *at = SLIST_NEXT(handle, entry);
        end_lookup(handle);
        SLIST_INSERT_HEAD(&home->datagrams.retired_handles, handle, entry);
    }
}

void ah_cache_review(struct endpoint *endpoint, const struct rail *rail, const struct port *before)
{
    retire(endpoint, rail, before, -1);
}

void ah_cache_forget_remote(struct endpoint *endpoint, unsigned remote_rail)
{
    retire(endpoint, NULL, NULL, (int)remote_rail);
}

void ah_cache_trim(struct endpoint *endpoint)
{
    const struct transport *transport = endpoint->transport;

    for (unsigned i = 0; i < transport->rail_count; i++)
        if (transport->rails[i].port.is_ethernet)
            return;
    ah_cache_free(endpoint);
}

void ah_cache_free(struct endpoint *endpoint)
{
    retire(endpoint, NULL, NULL, -1);
}

void ah_cache_destroy_retired(struct rail *rail)
{
    for (struct ah_entry *handle; (handle = SLIST_FIRST(&rail->datagrams.retired_handles));) {
        SLIST_REMOVE_HEAD(&rail->datagrams.retired_handles, entry);
        if (handle->ah)
            ibv_destroy_ah(handle->ah);
        free(handle);
    }
}
