#include "btl/connect/outage.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "btl/message/disconnect.h"
#include "btl/rma/rdma.h"

/* While no port works, every rank of the host waits for every peer. One of them says so. */
static const char no_port[] = "no port";

static struct outage *outage_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_OUTAGE);
}

void outage_note_primary_conn(struct endpoint *endpoint)
{
    struct outage *outage = outage_of(endpoint);
    uint64_t now = transport_now(endpoint->transport);
    char ends[ENDPOINT_TEXT_SIZE];

    if (!primary_conn_of(endpoint)) {
        outage->waiting_since = now;
        outage->refresh_at = now + FIRST_REFRESH;
        return;
    }
    if (outage->is_reported)
        log_notice(&endpoint->transport->log, "traffic between %s resumed after %" PRIu64 " s.",
                   endpoint_describe(endpoint, NULL, ends), (now - outage->waiting_since) / SECOND);
    /* That outage has had its notices, so an atomic that it held up gets time to resume. */
    if (outage->is_reported && outage->atomic_waiting_since && !outage->atomic_wait_is_reported)
        outage->atomic_waiting_since = now;
    if (outage->speaks_for_host)
        log_is_first_on_host(&endpoint->transport->log, no_port, false);
    outage->is_reported = outage->speaks_for_host = false;
    outage->waiting_since = outage->no_port_at = 0;
    outage->setup_error = 0;
}

/* Our address has changed, so only we can reconnect. Fetch the peer's address sooner. */
void outage_note_move(struct endpoint *endpoint)
{
    struct outage *outage = outage_of(endpoint);

    if (outage->waiting_since)
        outage->refresh_at =
            MIN(outage->refresh_at, transport_now(endpoint->transport) + REFRESH_AFTER_MOVE);
}

void outage_refresh_now(struct endpoint *endpoint)
{
    outage_of(endpoint)->refresh_at = 0;
}

void outage_note_setup(struct endpoint *endpoint, const struct path *path, int error)
{
    struct transport *transport = endpoint->transport;
    struct outage *outage = outage_of(endpoint);
    const struct rail *rail = rail_at(transport, path->local_rail);
    uint64_t now = transport_now(transport);
    char limit[32] = "unlimited";

    if (error)
        outage->setup_error = error;
    /* A second connection can be done without, and a lost adapter is waited for. */
    if ((error != ENOMEM && error != ENOSPC && error != EAGAIN) || primary_conn_of(endpoint)) {
        outage->shortage_since = 0;
        return;
    }
    if (!outage->shortage_since)
        outage->shortage_since = now;
    if (now - outage->shortage_since < SHORTAGE_LIMIT)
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

bool outage_follow_atomic(struct endpoint *endpoint)
{
    struct outage *outage = outage_of(endpoint);
    bool is_blocked = rdma_blocked_on(endpoint);
    char ends[ENDPOINT_TEXT_SIZE];

    if (is_blocked == (outage->atomic_waiting_since != 0))
        return false;

    uint64_t now = transport_now(endpoint->transport);
    if (outage->atomic_wait_is_reported)
        log_notice(&endpoint->transport->log, "atomics between %s resumed after %" PRIu64 " s.",
                   endpoint_describe(endpoint, NULL, ends),
                   (now - outage->atomic_waiting_since) / SECOND);
    outage->atomic_wait_is_reported = false;
    outage->atomic_waiting_since = is_blocked ? now : 0;
    return is_blocked;
}

static void review_atomic(struct endpoint *endpoint, uint64_t now)
{
    static const char advice[] = "With btl_verbs_atomics=messages, atomics take any path.";
    struct outage *outage = outage_of(endpoint);
    uint32_t limit = endpoint->transport->config.peer_timeout;
    char ends[ENDPOINT_TEXT_SIZE];

    if (has_passed(outage->atomic_waiting_since, now, limit))
        endpoint_give_up(endpoint,
                         "no path has led to the adapter that serves the peer's atomics for "
                         "%" PRIu32 " s; btl_verbs_peer_timeout sets this limit. %s",
                         limit, advice);
    else if (outage->atomic_waiting_since && !outage->atomic_wait_is_reported &&
             now - outage->atomic_waiting_since >= QUIET_AFTER_FAULT)
        outage->atomic_wait_is_reported = transport_report(
            endpoint->transport,
            "waiting for a path between %s that leads to the peer's first adapter, which serves "
            "its atomics. Nothing is lost. %s",
            endpoint_describe(endpoint, NULL, ends), advice);
}

static void ask_for_address(struct endpoint *endpoint, uint64_t again_at)
{
    const struct transport_client *client = &endpoint->transport->client;
    const struct address *known = endpoint->address;
    char key[WIRE_MAX_KEY];

    outage_of(endpoint)->refresh_at = again_at;
    if (!client->refresh(client->context, endpoint_name(endpoint),
                         wire_address_key(known->nonce, known->version + 1, key)))
        outage_refresh_now(endpoint);
}

void outage_review(struct endpoint *endpoint)
{
    struct transport *transport = endpoint->transport;
    const struct config *config = &transport->config;
    struct outage *outage = outage_of(endpoint);
    uint64_t now = transport_now(transport), waited = now - outage->waiting_since;
    bool has_port = !devices_of(transport)->no_port_since;
    char ends[ENDPOINT_TEXT_SIZE];

    if (disconnect_is_formality(endpoint) ||
        (transport->shutting_down && endpoint->state == ENDPOINT_OPEN))
        return;
    if (!outage->waiting_since) {
        review_atomic(endpoint, now);
        return;
    }
    if (has_passed(devices_of(transport)->no_port_since, devices_of(transport)->ports_seen_at,
                   config->no_port_timeout))
        endpoint_give_up(endpoint,
                         "this host has had no working port for %" PRIu32 " s. Check its cables "
                         "and adapters; btl_verbs_no_port_timeout sets this limit.",
                         config->no_port_timeout);
    if (has_passed(outage->waiting_since, now, config->peer_timeout))
        endpoint_give_up(endpoint,
                         "no path has answered for %" PRIu32 " s. The peer is unreachable, or "
                         "has stayed out of MPI; btl_verbs_peer_timeout sets this limit.",
                         config->peer_timeout);
    /* Our own address may be the stale one, if the event that said so was lost. */
    if (waited > PORT_DOUBT_INTERVAL &&
        now - devices_of(transport)->ports_seen_at > PORT_DOUBT_INTERVAL)
        FOR_EACH_RAIL (rail, transport)
            rail_suspect(rail);
    if (now >= outage->refresh_at && transport->client.refresh)
        ask_for_address(endpoint, now + MIN(waited / 2, LONGEST_REFRESH_PAUSE));
    /* When a port returns, the waits that it caused get their time anew before they are news. */
    if (has_port && outage->no_port_at)
        waited = now - outage->no_port_at;
    if (!has_port)
        outage->no_port_at = now;
    if (outage->is_reported || endpoint_is_over(endpoint) ||
        waited < (conn_set_of(endpoint)->was_connected || !has_port ? QUIET_AFTER_FAULT
                                                                    : QUIET_AT_FIRST_CONTACT))
        return;
    if (!has_port) {
        outage->is_reported = outage->speaks_for_host = transport_report_for_host(
            transport, no_port, true,
            "waiting for a path between %s. No port of this host works. Nothing is lost.",
            endpoint_describe(endpoint, NULL, ends));
        return;
    }
    outage->is_reported = transport_report(
        transport, "waiting for a path between %s. %s%s. Nothing is lost.",
        endpoint_describe(endpoint, NULL, ends),
        outage->setup_error ? "This host cannot set up a queue pair: "
                            : "Each pair of these ports is being tried, and none answers: the "
                              "peer is outside MPI, or the fabric is cut",
        outage->setup_error ? strerror(outage->setup_error) : "");
}
