#include "btl/peer/endpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "btl/connect/apm.h"
#include "btl/connect/handshake.h"
#include "btl/connect/path_search.h"
#include "btl/connect/ud/ah_cache.h"
#include "btl/message/credit.h"
#include "btl/message/disconnect.h"
#include "btl/message/send.h"
#include "btl/rma/transfer.h"

_Static_assert(offsetof(struct endpoint, stalled) < CACHE_LINE, "a message touches one line");
_Static_assert(MAX(MAX(sizeof(struct endpoint), sizeof(struct backlog)),
                   MAX(sizeof(struct contact), sizeof(struct peer))) <= ENDPOINT_STRIDE,
               "each part fits its area");

static int compare_names(const void *left, const void *right)
{
    uint64_t left_name = *(const uint64_t *)left, right_name = *(const uint64_t *)right;

    return (left_name > right_name) - (left_name < right_name);
}

static struct endpoint *find(struct transport *transport, uint64_t name)
{
    struct peer **found = tfind(&name, &transport->peers_by_name, compare_names);

    return found ? endpoint_of(*found) : NULL;
}

static struct address *resolve(struct transport *transport, uint64_t name)
{
    uint8_t bytes[WIRE_MAX_ADDRESS];
    size_t length = name == transport->name
                        ? transport_address(transport, bytes)
                        : transport->client.resolve(transport->client.context, name, bytes);
    struct address *address = wire_decode_address(bytes, length);

    if (address && (address->gid_kinds & transport->address->gid_kinds))
        return address;
    if (length > 0 && !address)
        transport_report(transport,
                         "rank %" PRIu32 " speaks another wire version than ours (%d). Install "
                         "the same btl-verbs on every host.",
                         (uint32_t)name, WIRE_VERSION);
    else
        log_verbose(&transport->log, "rank %" PRIu32 " is unreachable: it has %s", (uint32_t)name,
                    address ? "no kind of address or way to connect in common with us"
                            : "published no address");
    free(address);
    return NULL;
}

/* The state before first contact. The endpoint stays on whatever work lists hold it. */
static void start_afresh(struct endpoint *endpoint)
{
    struct backlog *backlog = backlog_of(endpoint);

    *endpoint = (struct endpoint){.transport = endpoint->transport,
                                  .lazy = {endpoint, endpoint_name(endpoint)},
                                  .unacked_end = &endpoint->unacked,
                                  .ack_check = 1,
                                  .stalled = true,
                                  .is_runnable = endpoint->is_runnable,
                                  .is_on_tick_list = endpoint->is_on_tick_list,
                                  .runnable_entry = endpoint->runnable_entry,
                                  .tick_entry = endpoint->tick_entry};
    *contact_of(endpoint) = (struct contact){0};
    *backlog = (struct backlog){0};
    STAILQ_INIT(&backlog->messages);
    STAILQ_INIT(&backlog->waiting);
    STAILQ_INIT(&backlog->awaiting_stop);
    STAILQ_INIT(&backlog->awaiting_reply);
}

static struct endpoint *create(struct transport *transport, uint64_t name)
{
    struct address *address = resolve(transport, name);
    struct endpoint *endpoint = address ? pool_get(&transport->endpoint_pool) : NULL;

    if (!endpoint)
        goto free_address;
    *endpoint = (struct endpoint){.transport = transport};
    *peer_of(endpoint) = (struct peer){.name = name, .address = address};
    if (!tsearch(peer_of(endpoint), &transport->peers_by_name, compare_names))
        goto put_endpoint;
    LIST_INSERT_HEAD(&transport->peers, peer_of(endpoint), entry);
    start_afresh(endpoint);
    return endpoint;

put_endpoint:
    pool_put(&transport->endpoint_pool, endpoint);
free_address:
    free(address);
    return NULL;
}

static void free_connection(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    send_discard(endpoint);
    transfers_discard(endpoint);
    rail_pairs_free(endpoint);
    ah_cache_free(endpoint);
    path_search_stop(endpoint);
    free(contact->verdict);
    free(endpoint->fragments);
}

void endpoint_destroy(struct endpoint *endpoint)
{
    struct transport *transport = endpoint->transport;
    struct peer *peer = peer_of(endpoint);

    free_connection(endpoint);
    tdelete(peer, &transport->peers_by_name, compare_names);
    LIST_REMOVE(peer, entry);
    free(peer->address);
    pool_put(&transport->endpoint_pool, endpoint);
}

struct endpoint *endpoint_acquire(struct transport *transport, uint64_t name)
{
    struct endpoint *endpoint = find(transport, name);

    if (endpoint || (endpoint = create(transport, name)))
        peer_of(endpoint)->holders++;
    return endpoint;
}

bool transport_can_reach(struct transport *transport, uint64_t name)
{
    struct address *address = resolve(transport, name);
    bool is_reachable = address;

    free(address);
    return is_reachable;
}

void endpoint_release(struct endpoint *endpoint)
{
    peer_of(endpoint)->holders--;
    endpoint_request_tick(endpoint);
}

uint64_t endpoint_name(const struct endpoint *endpoint)
{
    return peer_of(endpoint)->name;
}

void endpoint_renew_address(struct endpoint *endpoint)
{
    struct peer *peer = peer_of(endpoint);
    struct address *address = resolve(endpoint->transport, peer->name);

    if (!address || address->nonce == peer->address->nonce) {
        free(address);
        return;
    }
    ah_cache_free(endpoint);
    free(peer->address);
    peer->address = address;
    peer->address_is_stale = false;
}

void endpoint_send_packet(struct endpoint *endpoint, struct packet *packet, enum path_trust trust)
{
    const struct transport *transport = endpoint->transport;
    const struct rail *rail = &transport->rails[packet->path.local_rail];

    packet->to_nonce = peer_of(endpoint)->address->nonce;
    packet->from_nonce = transport->address->nonce;
    packet->from_name = transport->name;
    packet->from_rail = rail->published->address;
    rail->connector->send(endpoint, packet, trust);
}

struct endpoint *endpoint_for_packet(const struct rail *rail, const struct packet *packet)
{
    struct transport *transport = rail->adapter->transport;

    if (packet->to_nonce != transport->address->nonce || packet->path.local_rail != rail->index)
        return NULL;

    struct endpoint *endpoint = find(transport, packet->from_name);
    if (!endpoint && !(endpoint = create(transport, packet->from_name)))
        return NULL;

    struct peer *peer = peer_of(endpoint);
    if (peer->address_is_stale)
        endpoint_renew_address(endpoint);
    if (peer->address->nonce != packet->from_nonce || peer->address_is_stale ||
        endpoint_is_over(endpoint) || packet->path.remote_rail >= peer->address->rail_count)
        return NULL;
    return endpoint;
}

void endpoint_learn_rail(struct endpoint *endpoint, unsigned index,
                         const struct rail_address *address)
{
    struct address *known = peer_of(endpoint)->address;

    if (index >= known->rail_count || address->version <= known->rails[index].address.version)
        return;

    bool moved = address->lid != known->rails[index].address.lid;
    known->rails[index].address = *address;
    if (moved) {
        ah_cache_forget_remote(endpoint, index);
        apm_forget_remote(endpoint, index);
    }
    path_search_restart(endpoint);
}

void transport_learn_address(struct transport *transport, uint64_t name, const void *bytes,
                             size_t length)
{
    struct endpoint *endpoint = find(transport, name);
    struct address *address = endpoint ? wire_decode_address(bytes, length) : NULL;

    if (address && address->nonce == peer_of(endpoint)->address->nonce) {
        for (unsigned i = 0; i < address->rail_count; i++)
            endpoint_learn_rail(endpoint, i, &address->rails[i].address);
        /* There may be a later edition still. */
        peer_of(endpoint)->address->version = address->version;
        contact_of(endpoint)->refresh_at = 0;
        path_search_restart(endpoint);
    }
    free(address);
}

void endpoint_schedule(struct endpoint *endpoint)
{
    if (endpoint->is_runnable)
        return;
    endpoint->is_runnable = true;
    endpoint->transport->has_work = true;
    STAILQ_INSERT_TAIL(&endpoint->transport->runnable, endpoint, runnable_entry);
}

void endpoint_request_tick(struct endpoint *endpoint)
{
    if (endpoint->is_on_tick_list)
        return;
    endpoint->is_on_tick_list = true;
    STAILQ_INSERT_TAIL(&endpoint->transport->tick_list, endpoint, tick_entry);
}

void endpoint_run(struct endpoint *endpoint)
{
    if (endpoint_is_over(endpoint)) {
        endpoint_request_tick(endpoint);
        return;
    }
    if (endpoint->transport->address->domain)
        links_follow_xrc_sends(endpoint);
    repair_run(endpoint);
    send_flush(endpoint);
    transfers_flush(endpoint);
    disconnect_run(endpoint);
}

/* Returns whether nothing is left: no adapter may touch a buffer once its owner has it back. */
static bool tear_down(struct endpoint *endpoint)
{
    const struct transport_client *client = &endpoint->transport->client;
    struct contact *contact = contact_of(endpoint);
    char *verdict = contact->verdict;

    repair_close_all(endpoint);
    contact->verdict = NULL;
    if (verdict)
        client->fail(client->context, endpoint, verdict);
    free(verdict);
    if (contact->draining > 0)
        return false;
    transfers_fail(endpoint);
    /* A peer that said goodbye has received all that it wanted. */
    send_finish_all(endpoint, contact->is_dead ? EHOSTUNREACH : 0);
    return true;
}

void endpoint_tick(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);
    struct peer *peer = peer_of(endpoint);

    if (!endpoint_is_over(endpoint)) {
        credit_tick(endpoint);
        endpoint_run(endpoint);
    } else if (!tear_down(endpoint)) {
        endpoint_request_tick(endpoint);
    } else if (!contact->is_dead && !endpoint->transport->shutting_down) {
        free_connection(endpoint);
        start_afresh(endpoint);
        peer->address_is_stale = true;
    }
    if (peer->holders == 0 && SLIST_EMPTY(&contact->pairs) && !contact->is_wanted &&
        !endpoint->is_runnable && !endpoint->is_on_tick_list)
        endpoint_destroy(endpoint);
}

static void mark_dead(struct endpoint *endpoint)
{
    contact_of(endpoint)->is_dead = true;
    send_stall(endpoint);
    endpoint_request_tick(endpoint);
}

void transport_abandon_peer(struct transport *transport, uint64_t name)
{
    struct endpoint *endpoint = find(transport, name);

    if (endpoint)
        mark_dead(endpoint);
}

void endpoint_give_up(struct endpoint *endpoint, const char *format, ...)
{
    char ends[ENDPOINT_TEXT_SIZE], reason[LOG_TEXT_SIZE - ENDPOINT_TEXT_SIZE];
    va_list arguments;

    if (endpoint_is_over(endpoint))
        return;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (asprintf(&contact_of(endpoint)->verdict, "giving up between %s: %s",
                 endpoint_describe(endpoint, NULL, ends), reason) < 0)
        abort();
    mark_dead(endpoint);
}

static void describe_end(char *text, uint64_t name, const struct address *address, int only_rail)
{
    const char *separator = "";

    text_append(text, ENDPOINT_TEXT_SIZE, "rank %" PRIu32 " on %s (", (uint32_t)name,
                address->host);
    for (int i = 0; i < address->rail_count; i++) {
        if (only_rail >= 0 && i != only_rail)
            continue;
        text_append(text, ENDPOINT_TEXT_SIZE, "%s%s", separator, address->rails[i].name);
        separator = ", ";
    }
    text_append(text, ENDPOINT_TEXT_SIZE, ")");
}

const char *endpoint_describe(const struct endpoint *endpoint, const struct path *path,
                              char text[ENDPOINT_TEXT_SIZE])
{
    const struct transport *transport = endpoint->transport;
    const struct peer *peer = peer_of(endpoint);

    text[0] = '\0';
    describe_end(text, transport->name, transport->address, path ? path->local_rail : -1);
    text_append(text, ENDPOINT_TEXT_SIZE, " and ");
    describe_end(text, peer->name, peer->address, path ? path->remote_rail : -1);
    return text;
}
