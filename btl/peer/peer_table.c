#include "btl/peer/peer_table.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "btl/peer/schedule.h"

_Static_assert(sizeof(struct endpoint) <= ENDPOINT_STRIDE, "an endpoint fits its area");

/* Returns the part's offset, in the first area that has room for it. */
static uint32_t place_part(size_t used[], size_t size)
{
    unsigned area = 0;

    ASSERT(size > 0 && size <= ENDPOINT_STRIDE);
    while (used[area] + size > ENDPOINT_STRIDE)
        area++;

    uint32_t offset = area * ENDPOINT_STRIDE * POOL_CHUNK_OBJECTS + used[area];
    used[area] += align_up(size, sizeof(void *));
    return offset;
}

void peer_table_init(struct peer_table *table, const size_t part_sizes[PART_COUNT])
{
    size_t used[PART_COUNT + 2] = {sizeof(struct endpoint), [STREAM_AREA] =
                                                                part_sizes[PART_STREAM]};
    unsigned areas = 0;

    *table = (struct peer_table){0};
    for (enum endpoint_part part = 0; part < PART_COUNT; part++) {
        table->parts[part].size = part_sizes[part];
        table->parts[part].offset = part == PART_STREAM
                                        ? STREAM_AREA * ENDPOINT_STRIDE * POOL_CHUNK_OBJECTS
                                        : place_part(used, part_sizes[part]);
    }
    while (used[areas] > 0)
        areas++;
    pool_init(&table->pool, ENDPOINT_STRIDE, areas);
    TAILQ_INIT(&table->all);
    STAILQ_INIT(&table->runnable);
    STAILQ_INIT(&table->tick_list);
}

size_t peer_table_fini(struct peer_table *table)
{
    return pool_fini(&table->pool);
}

/*
 * Subnets that keep the default prefix differ only in their SM. A virtual port may not know the SM,
 * and another job may have started after a standby SM took over.
 */
static bool is_one_subnet(struct subnet_id one, struct subnet_id other, bool is_one_job)
{
    return one.prefix_hash && one.prefix_hash == other.prefix_hash &&
           (one.sm_lid == other.sm_lid || !one.sm_lid || !other.sm_lid || !is_one_job);
}

static bool share_a_subnet(const struct address *own, const struct address *peer, bool is_one_job)
{
    for (unsigned i = 0; i < own->rail_count; i++)
        for (unsigned j = 0; j < peer->rail_count; j++)
            if (is_one_subnet(own->rails[i].subnet, peer->rails[j].subnet, is_one_job))
                return true;
    return false;
}

/* Both ends must come to the same answer, so this reads only what they had at the start. */
static const char *why_unreachable(const struct transport *transport, uint64_t name,
                                   const struct address *peer)
{
    const struct address *own = devices_of(transport)->address;
    uint16_t kinds = own->gid_kinds & peer->gid_kinds;

    if (!kinds)
        return "it has no kind of address or way to connect in common with us";
    /* With rdma_cm, the subnet manager gives the path, which may lead through a router. */
    if (kinds == 1u << GID_INFINIBAND && !transport->tries_other_subnets &&
        !share_a_subnet(own, peer, name >> 32 == transport->name >> 32))
        return "it is in another InfiniBand subnet";
    return NULL;
}

struct address *peer_resolve(struct transport *transport, uint64_t name)
{
    uint8_t bytes[WIRE_MAX_ADDRESS];
    size_t length = name == transport->name
                        ? transport_address(transport, bytes)
                        : transport->client.resolve(transport->client.context, name, bytes);
    struct address *address = wire_decode_address(bytes, length);
    const char *reason = address ? why_unreachable(transport, name, address)
                                 : "we have no address of it, or not yet";

    if (!reason)
        return address;
    if (length > 0 && !address)
        transport_report(transport,
                         "rank %" PRIu32 " speaks another wire version than ours (%d). Install "
                         "the same btl-verbs on every host.",
                         (uint32_t)name, WIRE_VERSION);
    else
        log_verbose(&transport->log, "rank %" PRIu32 " is unreachable: %s", (uint32_t)name, reason);
    free(address);
    return NULL;
}

bool transport_can_reach(struct transport *transport, uint64_t name)
{
    struct address *address = peer_resolve(transport, name);
    bool is_reachable = address;

    free(address);
    return is_reachable;
}

static int compare_names(const void *left, const void *right)
{
    uint64_t left_name = ((const struct lazy_endpoint *)left)->name;
    uint64_t right_name = ((const struct lazy_endpoint *)right)->name;

    return (left_name > right_name) - (left_name < right_name);
}

struct endpoint *peer_table_find(struct transport *transport, uint64_t name)
{
    struct endpoint **found =
        tfind(&(struct lazy_endpoint){.name = name}, &peers_of(transport)->by_name, compare_names);

    return found ? *found : NULL;
}

void endpoint_zero_parts(struct endpoint *endpoint)
{
    for (enum endpoint_part part = 0; part < PART_COUNT; part++)
        memset(endpoint_part(endpoint, part), 0, peers_of(endpoint->transport)->parts[part].size);
}

struct endpoint *peer_table_add(struct transport *transport, uint64_t name)
{
    struct peer_table *table = peers_of(transport);
    struct address *address = peer_resolve(transport, name);
    struct endpoint *endpoint = address ? pool_get(&table->pool) : NULL;

    if (!endpoint)
        goto free_address;
    *endpoint = (struct endpoint){{endpoint, name}, transport, .address = address};
    if (!tsearch(endpoint, &table->by_name, compare_names))
        goto put_endpoint;
    TAILQ_INSERT_TAIL(&table->all, endpoint, entry);
    table->count++;
    endpoint_zero_parts(endpoint);
    return endpoint;

put_endpoint:
    pool_put(&table->pool, endpoint);
free_address:
    free(address);
    return NULL;
}

void peer_table_remove(struct endpoint *endpoint)
{
    struct peer_table *table = peers_of(endpoint->transport);

    tdelete(endpoint, &table->by_name, compare_names);
    TAILQ_REMOVE(&table->all, endpoint, entry);
    table->count--;
    free(endpoint->address);
    free(endpoint->failure_reason);
    pool_put(&table->pool, endpoint);
}

struct endpoint *peer_table_rotate(struct transport *transport)
{
    struct peer_table *table = peers_of(transport);
    struct endpoint *endpoint = TAILQ_FIRST(&table->all);

    ASSERT(endpoint);
    TAILQ_REMOVE(&table->all, endpoint, entry);
    TAILQ_INSERT_TAIL(&table->all, endpoint, entry);
    return endpoint;
}

void endpoint_hold(struct endpoint *endpoint)
{
    endpoint->holders++;
}

void endpoint_release(struct endpoint *endpoint)
{
    ASSERT(endpoint->holders > 0);
    endpoint->holders--;
    endpoint_request_tick(endpoint);
}
