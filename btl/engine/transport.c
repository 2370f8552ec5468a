/* The transport's life: opening, the periodic chores, shutting down and closing. */
#include "btl/transport.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "btl/conn/xrc_recv.h"
#include "btl/connect/handshake.h"
#include "btl/connect/path_search.h"
#include "btl/device/cm_events.h"
#include "btl/engine/progress.h"
#include "btl/message/disconnect.h"
#include "btl/message/eager_ring.h"
#include "btl/rma/transfer.h"

/* Shorter than the base's period, so the chores follow each of its runs. */
#define TICK_INTERVAL MILLISECOND
#define NOTICE_PERIOD (60 * SECOND)
enum { NOTICES_IN_PERIOD = 12, ROUNDS_IN_ANY_CASE = 16 };

bool transport_reclaim(struct transport *transport)
{
    int error = errno;

    if (error == ENOMEM && !transport->retired_regions && transport->client.reclaim)
        transport->client.reclaim(transport->client.context);

    bool freed = error == ENOMEM && transport->retired_regions;
    regions_close_retired(transport);
    errno = error;
    return freed;
}

bool transport_report(struct transport *transport, const char *format, ...)
{
    uint64_t now = transport_now(transport);
    char text[LOG_TEXT_SIZE];
    va_list arguments;

    if (transport->notice_count == 0 || now - transport->notices_since > NOTICE_PERIOD) {
        transport->notices_since = now;
        transport->notice_count = 0;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    unsigned count = ++transport->notice_count;
    if (count > NOTICES_IN_PERIOD) {
        log_verbose(&transport->log, "%s", text);
        return transport->log.level >= LOG_LEVEL_VERBOSE;
    }
    log_notice(&transport->log, "%s%s", text,
               count < NOTICES_IN_PERIOD ? "" : " (More such notices are held back for a minute.)");
    return true;
}

static void mark_tick_due(void *argument)
{
    struct transport *transport = argument;

    transport->tick_is_due = transport->has_work = true;
}

static int tend_adapter(struct adapter *adapter)
{
    int count = 0;

    if (conns_mark_drained(adapter)) {
        count = progress_drain(adapter, adapter->cq_size);
        conns_destroy_closed(adapter, false);
    } else if (adapter->conn_count == 0) {
        count = progress_drain(adapter, adapter->ud_depth);
    }
    if (adapter->state == ADAPTER_FAILED)
        conns_destroy_closed(adapter, true);
    adapter_tick(adapter);
    return count;
}

static void tick_endpoints(struct transport *transport)
{
    STAILQ_HEAD(, endpoint) due = STAILQ_HEAD_INITIALIZER(due);

    STAILQ_CONCAT(&due, &transport->tick_list);
    for (struct endpoint *endpoint; (endpoint = STAILQ_FIRST(&due));) {
        STAILQ_REMOVE_HEAD(&due, tick_entry);
        endpoint->is_on_tick_list = false;
        if (endpoint->ring && endpoint->ring->is_returned)
            ring_close(endpoint);
        endpoint_tick(endpoint);
    }
}

int transport_tick(struct transport *transport)
{
    int count = 0;

    transport->tick_is_due = false;
    async_timer_start(transport->base, transport->tick_timer, TICK_INTERVAL);
    regions_close_retired(transport);
    for (unsigned i = 0; i < transport->rail_count; i++)
        rail_tick(&transport->rails[i]);
    for (unsigned i = 0; i < transport->adapter_count; i++)
        count += tend_adapter(&transport->adapters[i]);
    /* One rail whose datagrams are stuck must not stop the search on the others. */
    path_search_resume(transport, ROUNDS_IN_ANY_CASE);
    tick_endpoints(transport);
    return count;
}

static void add_rails(struct transport *transport, const struct survey *survey)
{
    for (unsigned i = 0; i < survey->rail_count; i++) {
        const struct surveyed_port *port = &survey->ports[i];
        struct adapter *adapter = transport->adapters;

        while (adapter < transport->adapters + transport->adapter_count &&
               strcmp(adapter->name, port->device) != 0)
            adapter++;
        if (adapter == transport->adapters + transport->adapter_count) {
            adapter_init(adapter, transport, port);
            transport->adapter_count++;
        }
        rail_init(&transport->rails[transport->rail_count++], adapter, port);
        for (unsigned j = 0; port->verdict == PORT_USED && j < port->port.gid_count; j++)
            transport->address->gid_kinds |=
                1u << (port->port.gids[j].gid.kind + (port->abilities.uses_rdmacm ? 8 : 0));
    }
}

/*
 * Hardware atomics tie a window to one adapter, which would forfeit failing over to another. And
 * with XRC, a healthy job has repairs, each of which could meet one.
 */
static bool wants_hardware_atomics(const struct transport *transport, const struct survey *survey)
{
    if (transport->config.atomics != ATOMICS_AUTO)
        return transport->config.atomics == ATOMICS_HARDWARE;
    for (unsigned i = 0; i < survey->rail_count; i++)
        if (survey->ports[i].verdict == PORT_USED && transport->rails[i].adapter->index != 0)
            return false;
    return !transport->adapters[0].uses_xrc;
}

/* One adapter is enough: the chores keep trying the others. */
static bool open_adapters(struct transport *transport, const struct survey *survey)
{
    struct adapter *first = NULL;
    int error = 0;

    transport->address->window = RING_SLOTS;
    for (unsigned i = 0; i < transport->adapter_count; i++) {
        struct adapter *adapter = &transport->adapters[i];

        if (!adapter_open(adapter))
            error = errno;
        else if (!first)
            first = adapter;
        transport->address->window = MIN(transport->address->window, adapter->window);
    }
    /* A low limit may not bind a privileged process, so only an attempt can tell. */
    bool limit_is_low = transport->memlock_limit < MEMLOCK_NEEDED;
    if (first && (!limit_is_low || adapter_start(first)))
        return true;
    if (limit_is_low && (first ? errno : error) == ENOMEM)
        survey_report_memlock(survey, &transport->log);
    else
        log_notice(&transport->log, "cannot set up %s: %s.", transport->adapters[0].name,
                   strerror(first ? errno : error));
    return false;
}

struct transport *transport_open(const struct transport_options *options)
{
    unsigned rail_count = options->survey->rail_count;
    struct transport *transport = calloc(1, sizeof *transport);
    struct address *address = calloc(1, sizeof *address + rail_count * sizeof *address->rails);

    if (!transport || !address ||
        !(transport->tick_timer = async_timer_add(options->base, mark_tick_due, transport))) {
        log_notice(&options->log, "out of memory.");
        free(transport);
        free(address);
        return NULL;
    }
    address->nonce = async_random(options->base);
    address->receive_size = LARGE_PAYLOAD;
    address->rail_count = rail_count;
    snprintf(address->host, sizeof address->host, "%s", options->host_name);
    transport->address = address;
    transport->key_mask = async_random(options->base);
    transport->base = options->base;
    transport->client = options->client;
    transport->name = options->name;
    transport->memlock_limit = options->survey->memlock_limit;
    transport->peer_count = options->peer_count;
    transport->log = options->log;
    transport->config = *options->config;
    STAILQ_INIT(&transport->runnable);
    STAILQ_INIT(&transport->finished_transfers);
    STAILQ_INIT(&transport->tick_list);
    TAILQ_INIT(&transport->draining);
    TAILQ_INIT(&transport->paced);
    pool_init(&transport->endpoint_pool, ENDPOINT_STRIDE, ENDPOINT_AREAS);
    pool_init(&transport->frag_pool, sizeof(struct rdma_frag), 1);
    idmap_init(&transport->conn_keys, UINT32_MAX);
    idmap_init(&transport->region_keys, UINT64_MAX);
    add_rails(transport, options->survey);
    xrc_choose(transport, options);
    transport->hardware_atomics = wants_hardware_atomics(transport, options->survey);
    buffer_pools_init(transport);
    if (!open_adapters(transport, options->survey)) {
        transport_close(transport);
        return NULL;
    }
    /* The caller publishes the first address. */
    for (unsigned i = 0; i < rail_count; i++)
        transport->rails[i].is_unpublished = false;
    async_timer_start(transport->base, transport->tick_timer, TICK_INTERVAL);
    return transport;
}

size_t transport_address(const struct transport *transport, uint8_t address[WIRE_MAX_ADDRESS])
{
    return wire_encode_address(transport->address, address);
}

void transport_start_shutdown(struct transport *transport)
{
    struct peer *peer;

    transport->shutting_down = true;
    LIST_FOREACH (peer, &transport->peers, entry)
        disconnect_start(endpoint_of(peer));
}

bool transport_is_shut_down(const struct transport *transport)
{
    struct peer *peer;

    LIST_FOREACH (peer, &transport->peers, entry)
        if (contact_of(endpoint_of(peer))->parting != PARTING_NOT &&
            !endpoint_is_over(endpoint_of(peer)))
            return false;
    return true;
}

size_t transport_close(struct transport *transport)
{
    struct peer *peer;
    size_t leaks = 0;

    LIST_FOREACH (peer, &transport->peers, entry)
        repair_close_all(endpoint_of(peer));
    for (unsigned i = 0; i < transport->adapter_count; i++)
        conns_destroy_closed(&transport->adapters[i], true);
    while ((peer = LIST_FIRST(&transport->peers)))
        endpoint_destroy(endpoint_of(peer));
    regions_close_retired(transport);
    for (unsigned i = 0; i < transport->adapter_count; i++)
        adapter_close(&transport->adapters[i]);
    cm_stop(transport);
    leaks += buffer_pools_fini(transport);
    for (; !LIST_EMPTY(&transport->regions); leaks++)
        region_close(transport, LIST_FIRST(&transport->regions));
    leaks += pool_fini(&transport->endpoint_pool) + pool_fini(&transport->frag_pool) +
             idmap_fini(&transport->conn_keys) + idmap_fini(&transport->region_keys);
    async_remove(transport->base, transport->tick_timer, false);
    free(transport->session_dir);
    free(transport->address);
    free(transport);
    return leaks;
}
