/* The periodic work: ports, adapters, closed connections, and endpoints that asked for it. */
#include "btl/connect/keepalive.h"
#include "btl/connect/repair.h"
#include "btl/connect/xrc_stall.h"
#include "btl/engine/engine.h"
#include "btl/peer/schedule.h"

/* One rail whose packets are stuck must not stop the search for paths on the others. */
enum { ROUNDS_IN_ANY_CASE = 16 };

static void tick_rail(struct rail *rail)
{
    if (adapter_is_open(rail->adapter) && rail_query_is_due(rail))
        engine_query_rail(rail);
    if (!adapter_is_open(rail->adapter))
        return;
    rail->connector->tick(rail);
    qp_reaper_run(rail, false);
    if (rail->is_unpublished && rail_works(rail)) {
        rail_mark_published(rail);
        devices_republish(rail->adapter->transport);
    }
}

/* All in one tick: a QP that could not be stopped is harmless only once its adapter is closed. */
static void close_failed_adapter(struct adapter *adapter)
{
    FOR_EACH_RAIL_OF (rail, adapter)
        engine_query_rail(rail);
    FOR_EACH_ENDPOINT (endpoint, adapter->transport) {
        repair_lose_failed_conns(endpoint);
        endpoint_close_atomic_qps(endpoint, adapter);
    }
    repair_reap(adapter, true);
    engine_close_adapter(adapter);
}

static int tick_adapter(struct adapter *adapter)
{
    int count = 0;

    if (conns_mark_drained(adapter)) {
        count = progress_drain(adapter, adapter->sizes.cq_size);
        repair_reap(adapter, false);
    } else if (adapter->conn_count == 0) {
        count = progress_drain(adapter, adapter->sizes.ud_depth);
    }
    if (adapter->state == ADAPTER_FAILED)
        close_failed_adapter(adapter);
    if (adapter_take_reopen_turn(adapter))
        engine_open_adapter(adapter);
    return count;
}

static void take_slow_step(struct engine *engine)
{
    struct transport *transport = &engine->transport;
    uint64_t now = transport_now(transport);

    if (now < engine->steps_due_at)
        return;
    engine->steps_due_at = now + KEEPALIVE_STEP;
    keepalive_step(transport, ++engine->step);
    if (engine->step % (XRC_STALL_INTERVAL / KEEPALIVE_STEP) == 0)
        xrc_stalls_check(transport);
    recorder_step(engine);
}

/* After the first window is opened, each endpoint's turn sets up its QPs for atomics. */
static void notice_windows(struct engine *engine)
{
    if (engine->has_seen_windows || !engine->devices.has_windows)
        return;
    engine->has_seen_windows = true;
    FOR_EACH_ENDPOINT (endpoint, &engine->transport)
        endpoint_schedule(endpoint);
}

int transport_tick(struct engine *engine)
{
    struct transport *transport = &engine->transport;
    struct endpoint_queue due;
    int count = 0;

    async_timer_start(transport->base, engine->tick_timer, TICK_INTERVAL);
    regions_close_retired(transport);
    FOR_EACH_RAIL (rail, transport)
        tick_rail(rail);
    FOR_EACH_ADAPTER (adapter, transport)
        count += tick_adapter(adapter);
    take_slow_step(engine);
    notice_windows(engine);
    path_search_resume(transport, ROUNDS_IN_ANY_CASE);
    schedule_begin_tick(transport, &due);
    for (struct endpoint *endpoint; (endpoint = schedule_take_due(&due));)
        endpoint_tick(endpoint);
    return count;
}
