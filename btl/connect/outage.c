#include "btl/connect/outage.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* At first contact, silence mostly means that the peer is computing. */
#define QUIET_AT_FIRST_CONTACT (120 * SECOND)
#define QUIET_AFTER_FAULT (2 * SECOND)
#define FIRST_REFRESH (2 * SECOND)
#define REFRESH_AFTER_MOVE (SECOND / 4)
#define LONGEST_REFRESH_PAUSE (60 * SECOND)
#define PORT_DOUBT SECOND
#define SHORTAGE_LIMIT (20 * SECOND)

void outage_note_primary_conn(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);
    uint64_t now = transport_now(endpoint->transport);
    char ends[ENDPOINT_TEXT_SIZE];

    if (!endpoint->primary_conn) {
        contact->waiting_since = now;
        contact->refresh_at = now + FIRST_REFRESH;
        return;
    }
    if (contact->reported_waiting)
        log_notice(&endpoint->transport->log, "traffic between %s resumed after %" PRIu64 " s.",
                   endpoint_describe(endpoint, NULL, ends),
                   (now - contact->waiting_since) / SECOND);
    contact->reported_waiting = false;
    contact->waiting_since = 0;
    contact->setup_error = 0;
}

/* The peer cannot reach us now, so all depends on what we know of it. */
void outage_note_move(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    if (contact->waiting_since)
        contact->refresh_at =
            MIN(contact->refresh_at, transport_now(endpoint->transport) + REFRESH_AFTER_MOVE);
}

void outage_note_setup(struct endpoint *endpoint, const struct path *path, int error)
{
    struct transport *transport = endpoint->transport;
    struct contact *contact = contact_of(endpoint);
    const struct rail *rail = &transport->rails[path->local_rail];
    uint64_t now = transport_now(transport);
    char limit[32] = "unlimited";

    if (error)
        contact->setup_error = error;
    /* A spare link can be done without, and a lost adapter is waited for. */
    if ((error != ENOMEM && error != ENOSPC && error != EAGAIN) || endpoint->primary_conn) {
        contact->shortage_since = 0;
        return;
    }
    if (!contact->shortage_since)
        contact->shortage_since = now;
    if (now - contact->shortage_since < SHORTAGE_LIMIT)
        return;
    if (transport->memlock_limit != UINT64_MAX)
        snprintf(limit, sizeof limit, "%" PRIu64 " KiB", transport->memlock_limit / KIB);
    endpoint_give_up(
        endpoint,
        "%s cannot make another connection: %s. This rank has %u connections on it; it allows "
        "%d queue pairs for the whole host. %" PRIu64
        " KiB are pinned, and the memlock limit is %s. Raise that limit (ulimit -l), set "
        "btl_verbs_transport=xrc, or run fewer ranks on each host.",
        rail_name(rail), strerror(error), rail->adapter->conn_count,
        rail->adapter->abilities.attributes.max_qp, transport->counters[COUNTER_PINNED] / KIB,
        limit);
}

static bool has_passed(uint64_t since, uint64_t now, uint32_t limit_in_seconds)
{
    return since && limit_in_seconds && now >= since + limit_in_seconds * SECOND;
}

bool outage_start_atomic(struct endpoint *endpoint, unsigned remote_adapter)
{
    struct atomic_wait *wait = &backlog_of(endpoint)->atomic_wait;

    if (wait->since)
        return false;
    *wait = (struct atomic_wait){transport_now(endpoint->transport), remote_adapter, false};
    return true;
}

void outage_end_atomic(struct endpoint *endpoint)
{
    struct atomic_wait *wait = &backlog_of(endpoint)->atomic_wait;
    char ends[ENDPOINT_TEXT_SIZE];

    if (wait->is_reported)
        log_notice(&endpoint->transport->log, "atomics between %s resumed after %" PRIu64 " s.",
                   endpoint_describe(endpoint, NULL, ends),
                   (transport_now(endpoint->transport) - wait->since) / SECOND);
    *wait = (struct atomic_wait){0};
}

static void review_atomic(struct endpoint *endpoint, uint64_t now)
{
    static const char advice[] = "With btl_verbs_atomics=messages, atomics take any path.";
    struct atomic_wait *wait = &backlog_of(endpoint)->atomic_wait;
    uint32_t limit = endpoint->transport->config.peer_timeout;
    char ends[ENDPOINT_TEXT_SIZE];

    if (has_passed(wait->since, now, limit))
        endpoint_give_up(endpoint,
                         "no path has led to the adapter that serves the peer's atomics for "
                         "%" PRIu32 " s; btl_verbs_peer_timeout sets this limit. %s",
                         limit, advice);
    else if (wait->since && !wait->is_reported && now - wait->since >= QUIET_AFTER_FAULT)
        wait->is_reported = transport_report(
            endpoint->transport,
            "waiting for a path between %s that leads to the peer's first adapter, which serves "
            "its atomics. Nothing is lost. %s",
            endpoint_describe(endpoint, NULL, ends), advice);
}

static void ask_for_address(struct endpoint *endpoint, uint64_t again_at)
{
    const struct transport_client *client = &endpoint->transport->client;
    const struct address *known = peer_of(endpoint)->address;
    char key[WIRE_MAX_KEY];

    contact_of(endpoint)->refresh_at = again_at;
    if (!client->refresh(client->context, endpoint_name(endpoint),
                         wire_address_key(known->nonce, known->version + 1, key)))
        contact_of(endpoint)->refresh_at = 0;
}

void outage_review(struct endpoint *endpoint)
{
    struct transport *transport = endpoint->transport;
    const struct config *config = &transport->config;
    struct contact *contact = contact_of(endpoint);
    uint64_t now = transport_now(transport), waited = now - contact->waiting_since;
    bool has_port = !transport->no_port_since;
    char ends[ENDPOINT_TEXT_SIZE];

    if (transport->shutting_down)
        return;
    if (!contact->waiting_since) {
        review_atomic(endpoint, now);
        return;
    }
    if (has_passed(transport->no_port_since, transport->ports_seen_at, config->no_port_timeout))
        endpoint_give_up(endpoint,
                         "this host has had no working port for %" PRIu32 " s. Check its cables "
                         "and adapters; btl_verbs_no_port_timeout sets this limit.",
                         config->no_port_timeout);
    if (has_passed(contact->waiting_since, now, config->peer_timeout))
        endpoint_give_up(endpoint,
                         "no path has answered for %" PRIu32 " s. The peer is unreachable, or "
                         "has stayed out of MPI; btl_verbs_peer_timeout sets this limit.",
                         config->peer_timeout);
    /* Our own address may be the stale one, if the event that said so was lost. */
    if (waited > PORT_DOUBT && now - transport->ports_seen_at > PORT_DOUBT)
        for (unsigned i = 0; i < transport->rail_count; i++)
            rail_suspect(&transport->rails[i]);
    if (now >= contact->refresh_at && transport->client.refresh)
        ask_for_address(endpoint, now + MIN(waited / 2, LONGEST_REFRESH_PAUSE));
    if (contact->reported_waiting || endpoint_is_over(endpoint) ||
        waited < (contact->was_connected || !has_port ? QUIET_AFTER_FAULT : QUIET_AT_FIRST_CONTACT))
        return;
    contact->reported_waiting = transport_report(
        transport, "waiting for a path between %s. %s%s. Nothing is lost.",
        endpoint_describe(endpoint, NULL, ends),
        !has_port              ? "No port of this host works"
        : contact->setup_error ? "This host cannot set up a queue pair: "
                               : "Each pair of these ports is being tried, and none answers: the "
                                 "peer is outside MPI, or the fabric is cut",
        has_port && contact->setup_error ? strerror(contact->setup_error) : "");
}
