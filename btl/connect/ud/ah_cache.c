#include "btl/connect/ud/ah_cache.h"

#include <stdlib.h>

#include "btl/connect/path_search.h"

struct ah_entry {
    SLIST_ENTRY(ah_entry) entry;
    struct path path;
    struct ibv_ah *ah;
    uint64_t made_at, failed_at, failure_cost;
    /* rdma_cm looks for a doubtful neighbour first, which it can do without blocking. */
    struct cm_user user;
    struct rdma_cm_id *lookup;
    struct endpoint *endpoint;
    uint64_t found_until;
};

/* After a failed attempt, we wait so many times as long as the attempt blocked. */
enum { PAUSE_CONFIRMED = 2, PAUSE_WHILE_WAITING = 4, PAUSE_WHILE_WORKING = 60 };

static struct ah_list *entries_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_AH_CACHE);
}

static struct ah_cache *cache_of(const struct transport *transport)
{
    return transport->layers.ah_cache;
}

static void end_lookup(struct ah_entry *entry)
{
    if (entry->lookup)
        rdma_destroy_id(entry->lookup);
    entry->lookup = NULL;
}

static void take_lookup(struct cm_user *user, const struct cm_event *event)
{
    struct ah_entry *entry = CONTAINER_OF(user, struct ah_entry, user);

    end_lookup(entry);
    if (event->type != RDMA_CM_EVENT_ADDR_RESOLVED)
        return;
    entry->found_until = transport_now(entry->endpoint->transport) + NEIGHBOUR_LIFETIME;
    path_search_probe(entry->endpoint, &entry->path, PATH_PREFERRED);
}

/* Returns false if rdma_cm cannot look up the neighbour. */
static bool start_lookup(struct ah_entry *entry)
{
    struct transport *transport = entry->endpoint->transport;
    struct ah_cache *cache = cache_of(transport);

    if (entry->lookup)
        return true;
    if (cache->lacks_cm || entry->path.gid_kind == GID_V1)
        return false;
    entry->lookup = cm_create_id(transport, &entry->user);
    cache->lacks_cm = !devices_of(transport)->cm_events.channel;
    if (entry->lookup &&
        cm_resolve(entry->lookup, rail_at(transport, entry->path.local_rail), &entry->path,
                   path_remote(entry->endpoint, &entry->path), 0) != 0)
        end_lookup(entry);
    return entry->lookup;
}

/* Whether to risk the second for which creating an AH blocks if the neighbour is dead. */
static bool may_try(struct ah_entry *entry, enum path_trust trust, uint64_t now)
{
    const struct ah_cache *cache = cache_of(entry->endpoint->transport);
    bool is_connected = !SLIST_EMPTY(&conn_set_of(entry->endpoint)->ready);
    uint64_t pause = is_connected ? PAUSE_WHILE_WORKING : PAUSE_WHILE_WAITING;
    bool failed_lately = cache->failed_at && now - cache->failed_at < FAULT_MEMORY;
    bool is_doubtful = trust == PATH_SPECULATIVE || is_connected || entry->ah || failed_lately;

    if (entry->path.gid_kind == GID_INFINIBAND)
        return true;
    if (trust == PATH_CONFIRMED || !is_doubtful || now < entry->found_until)
        return now >= entry->failed_at + PAUSE_CONFIRMED * entry->failure_cost;
    /* The pause is shared, or many peers behind one dead switch would take a second each. */
    return !start_lookup(entry) && !(entry->ah && is_connected) &&
           now >= cache->failed_at + pause * cache->failure_cost;
}

static struct ah_entry *find_or_add(struct endpoint *endpoint, const struct path *path)
{
    struct ah_entry *entry;

    SLIST_FOREACH (entry, entries_of(endpoint), entry)
        if (path_equal(&entry->path, path))
            return entry;
    if ((entry = malloc(sizeof *entry))) {
        *entry = (struct ah_entry){.path = *path, .user = {take_lookup}, .endpoint = endpoint};
        SLIST_INSERT_HEAD(entries_of(endpoint), entry, entry);
    }
    return entry;
}

static void renew(struct ah_entry *entry, uint64_t now)
{
    struct transport *transport = entry->endpoint->transport;
    struct ah_cache *cache = cache_of(transport);
    struct rail *rail = rail_at(transport, entry->path.local_rail);
    struct ibv_ah_attr attributes = path_ah_attr(entry->endpoint, &entry->path);
    struct ah_entry *old = entry->ah ? calloc(1, sizeof *old) : NULL;

    /* The label picks the UDP port, so a route that drops in silence holds up only one AH. */
    if (rail->port.is_ethernet)
        attributes.grh.flow_label = 1 + async_random(transport->base) % IB_GRH_FLOWLABEL_MASK;

    struct ibv_ah *ah = old || !entry->ah ? ibv_create_ah(rail->adapter->pd, &attributes) : NULL;

    if (!ah) {
        cache->failed_at = entry->failed_at = transport_now(transport);
        cache->failure_cost = entry->failure_cost = entry->failed_at - now;
        free(old);
        return;
    }
    if (old) {
        old->ah = entry->ah;
        SLIST_INSERT_HEAD(&cache->retired[rail->index], old, entry);
    }
    entry->ah = ah;
    entry->made_at = now;
}

struct ibv_ah *ah_cache_get(struct endpoint *endpoint, const struct path *path,
                            enum path_trust trust)
{
    struct ah_entry *entry = path_is_usable(endpoint, path) ? find_or_add(endpoint, path) : NULL;
    uint64_t now = transport_now(endpoint->transport);

    if (!entry)
        return NULL;

    bool is_fresh = entry->ah && (path->gid_kind == GID_INFINIBAND ||
                                  now - entry->made_at < AH_ETHERNET_LIFETIME);
    if (!is_fresh && may_try(entry, trust, now))
        renew(entry, now);
    return entry->ah;
}

static void retire(struct ah_entry *entry)
{
    SLIST_REMOVE(entries_of(entry->endpoint), entry, ah_entry, entry);
    end_lookup(entry);
    SLIST_INSERT_HEAD(&cache_of(entry->endpoint->transport)->retired[entry->path.local_rail], entry,
                      entry);
}

void ah_cache_review(struct endpoint *endpoint, const struct rail *rail, const struct port *before)
{
    for (struct ah_entry *entry = SLIST_FIRST(entries_of(endpoint)), *next; entry; entry = next) {
        next = SLIST_NEXT(entry, entry);
        if (path_has_moved(&entry->path, rail, before))
            retire(entry);
    }
}

void ah_cache_forget(struct endpoint *endpoint, const struct rail *rail, unsigned remote_rail)
{
    for (struct ah_entry *entry = SLIST_FIRST(entries_of(endpoint)), *next; entry; entry = next) {
        next = SLIST_NEXT(entry, entry);
        if (entry->path.local_rail == rail->index &&
            (remote_rail == EVERY_REMOTE_RAIL || remote_rail == entry->path.remote_rail))
            retire(entry);
    }
}

void ah_cache_destroy_retired(struct rail *rail)
{
    struct ah_list *retired = &cache_of(rail->adapter->transport)->retired[rail->index];

    for (struct ah_entry *entry; (entry = SLIST_FIRST(retired));) {
        SLIST_REMOVE_HEAD(retired, entry);
        if (entry->ah)
            ibv_destroy_ah(entry->ah);
        free(entry);
    }
}
