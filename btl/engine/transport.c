/* The transport's life: opening, shutting down and closing. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/connect/ack_timeout.h"
#include "btl/connect/keepalive.h"
#include "btl/connect/outage.h"
#include "btl/connect/rdmacm/rdmacm.h"
#include "btl/connect/repair.h"
#include "btl/connect/retire.h"
#include "btl/connect/ud/ud.h"
#include "btl/engine/engine.h"
#include "btl/message/disconnect.h"
#include "btl/message/reassembly.h"
#include "btl/message/send.h"
#include "btl/peer/peer_table.h"
#include "btl/rma/atomic_qp.h"

static const size_t part_sizes[PART_COUNT] = {
    [PART_CONNS] = sizeof(struct conn_set),
    [PART_STREAM] = sizeof(struct stream),
    [PART_BACKLOG] = sizeof(struct backlog),
    [PART_REASSEMBLY] = sizeof(struct reassembly),
    [PART_DISCONNECT] = sizeof(struct disconnect),
    [PART_TRANSFERS] = sizeof(struct transfer_queues),
    [PART_ATOMIC_QPS] = sizeof(struct atomic_qps),
    [PART_RAIL_PAIRS] = sizeof(struct rail_pair_list),
    [PART_REPAIR] = sizeof(struct repair),
    [PART_RETIREMENT] = sizeof(struct retirement),
    [PART_PATH_SEARCH] = sizeof(struct path_search),
    [PART_ACK_TIMEOUT] = sizeof(struct spurious_timeouts),
    [PART_OUTAGE] = sizeof(struct outage),
    [PART_KEEPALIVE] = sizeof(struct keepalive),
    [PART_AH_CACHE] = sizeof(struct ah_list),
};

static void mark_tick_due(void *transport)
{
    transport_request_tick(transport);
}

/* One adapter is enough: the tick keeps trying the others. */
static bool open_adapters(struct transport *transport, const struct survey *survey)
{
    struct adapter *first = NULL;
    int error = 0;

    FOR_EACH_ADAPTER (adapter, transport) {
        if (!engine_open_adapter(adapter))
            error = errno;
        else if (!first)
            first = adapter;
    }
    /* A low limit may not bind a privileged process, so only an attempt can tell. */
    bool limit_is_low = transport->memlock_limit < MEMLOCK_NEEDED;
    if (first && (!limit_is_low || adapter_start(first)))
        return true;
    if (limit_is_low && (first ? errno : error) == ENOMEM)
        survey_report_memlock(survey, &transport->log);
    else
        log_notice(&transport->log, "cannot set up %s: %s.",
                   devices_of(transport)->adapters[0].name, strerror(first ? errno : error));
    return false;
}

/* Returns false, with nothing left to free, when memory has run out. */
static bool init_layers(struct engine *engine, const struct transport_options *options)
{
    struct transport *transport = &engine->transport;

    context_init(transport, options,
                 &(struct transport_layers){.devices = &engine->devices,
                                            .peers = &engine->peers,
                                            .conns = &engine->conns,
                                            .rings = &engine->rings,
                                            .transfers = &engine->transfers,
                                            .searches = &engine->searches,
                                            .ah_cache = &engine->ah_cache});
    if (!(engine->tick_timer = async_timer_add(options->base, mark_tick_due, transport)))
        return false;
    if (!devices_init(transport, options, &ud_connector, &rdmacm_connector)) {
        async_remove(options->base, engine->tick_timer, false);
        return false;
    }
    peer_table_init(&engine->peers, part_sizes);
    conn_table_init(transport);
    transfer_set_init(&engine->transfers);
    TAILQ_INIT(&engine->searches);
    return true;
}

struct transport *transport_open(const struct transport_options *options)
{
    struct engine *engine = calloc(1, sizeof *engine);

    if (!engine || !init_layers(engine, options)) {
        log_notice(&options->log, "out of memory.");
        free(engine);
        return NULL;
    }

    struct transport *transport = &engine->transport;
    if (!open_adapters(transport, options->survey)) {
        transport_close(transport);
        return NULL;
    }
    /* The client publishes the first address. */
    FOR_EACH_RAIL (rail, transport)
        rail_mark_published(rail);
    recorder_open(engine);
    async_timer_start(transport->base, engine->tick_timer, TICK_INTERVAL);
    return transport;
}

void transport_start_shutdown(struct transport *transport)
{
    transport_mark_shutdown(transport);
    FOR_EACH_ENDPOINT (endpoint, transport)
        disconnect_start(endpoint);
    recorder_note_shutdown(engine_of(transport));
}

bool transport_is_shut_down(const struct transport *transport)
{
    FOR_EACH_ENDPOINT (endpoint, transport)
        if (endpoint->state == ENDPOINT_DISCONNECTING || endpoint->owes_failure)
            return false;
    return true;
}

void transport_report_undelivered(struct transport *transport)
{
    char ends[ENDPOINT_TEXT_SIZE];

    FOR_EACH_ENDPOINT (endpoint, transport)
        if (endpoint->state == ENDPOINT_DISCONNECTING && !disconnect_is_formality(endpoint))
            log_notice(&transport->log,
                       "giving up between %s: the first is ending. If the second is still alive, "
                       "it may lack some messages.",
                       endpoint_describe(endpoint, NULL, ends));
}

size_t transport_close(struct transport *transport)
{
    struct engine *engine = engine_of(transport);

    ASSERT(!engine->in_progress);
    recorder_close(engine);
    FOR_EACH_ENDPOINT (endpoint, transport) {
        repair_close_all(endpoint);
        endpoint_close_atomic_qps(endpoint, NULL);
    }
    FOR_EACH_ADAPTER (adapter, transport)
        repair_reap(adapter, true);
    while (!TAILQ_EMPTY(&engine->peers.all))
        endpoint_destroy(TAILQ_FIRST(&engine->peers.all));
    regions_close_retired(transport);
    FOR_EACH_ADAPTER (adapter, transport)
        engine_close_adapter(adapter);

    size_t leaks = devices_fini(transport) + peer_table_fini(&engine->peers) +
                   transfer_set_fini(&engine->transfers) + conn_table_fini(transport);
    async_remove(transport->base, engine->tick_timer, false);
    free(engine);
    return leaks;
}
