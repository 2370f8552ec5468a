#include "btl/connect/repair.h"

#include "btl/conn/xrc_recv.h"
#include "btl/connect/ack_timeout.h"
#include "btl/connect/apm.h"
#include "btl/connect/lanes.h"
#include "btl/connect/outage.h"
#include "btl/connect/path_search.h"
#include "btl/message/disconnect.h"
#include "btl/message/eager_ring.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/peer/schedule.h"
#include "btl/rma/transfer.h"

static struct repair *repair_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_REPAIR);
}

/* Step 2 */

static struct conn *best_conn(const struct endpoint *endpoint)
{
    uint64_t best_score = 0;
    struct conn *best = NULL;

    /* A shared QP may still be reading the buffers that a replay would get acknowledged. */
    if (conn_set_of(endpoint)->draining_shared > 0)
        return NULL;
    FOR_EACH_PAIR (pair, endpoint) {
        if (!rail_pair_is_ready(pair))
            continue;

        uint64_t score = (uint64_t)!path_drain(endpoint, &pair->conn->path) << 63 |
                         (uint64_t)!conn_is_held(pair->conn) << 62 |
                         (uint64_t)(pair->path.lane == 0) << 61 | path_score(endpoint, &pair->path);
        if (!best || score > best_score) {
            best = pair->conn;
            best_score = score;
        }
    }
    return best;
}

static void choose_primary_conn(struct endpoint *endpoint)
{
    struct conn *best = best_conn(endpoint);

    send_set_primary_conn(endpoint, best);
    /* Our last ACK may have been lost with the old connection. */
    if (best && (repair_of(endpoint)->stops_asked > 0 || rx_of(endpoint)->expected != 0))
        ack_force(endpoint);
    disconnect_note_new_conn(endpoint);
    outage_note_primary_conn(endpoint);
}

static void fill_primary_conn(struct endpoint *endpoint)
{
    if (!primary_conn_of(endpoint) && best_conn(endpoint))
        choose_primary_conn(endpoint);
}

void repair_note_ready(struct endpoint *endpoint)
{
    fill_primary_conn(endpoint);
    endpoint_schedule(endpoint);
}

bool repair_move_primary_conn(struct endpoint *endpoint)
{
    struct conn *best = best_conn(endpoint), *old = primary_conn_of(endpoint);

    /* With everything acknowledged, nothing is left on the old connection or in its ring. */
    if (!best || best == old || !send_is_acknowledged(endpoint))
        return false;
    choose_primary_conn(endpoint);
    if (old->ring.slot_size)
        ring_give_back(old);
    return true;
}

bool repair_improve_primary_conn(struct endpoint *endpoint)
{
    struct conn *best = best_conn(endpoint), *old = primary_conn_of(endpoint);
    bool any_held = false;

    FOR_EACH_PAIR (pair, endpoint)
        any_held |= rail_pair_is_ready(pair) && conn_is_held(pair->conn);
    if (!best || !old || best == old)
        return any_held;
    return !send_is_idle(endpoint) || !repair_move_primary_conn(endpoint) || any_held;
}

/* Step 1 */

static void close_conn(struct rail_pair *pair)
{
    struct conn *conn = pair->conn;

    rail_pair_close_conn(pair);
    apm_note_closed(conn);
}

static void count_repair(struct rail_pair *pair)
{
    const struct conn *conn = pair->conn;
    struct transport *transport = conn->adapter->transport;
    bool is_recent = transport_now(transport) - pair->changed_at < FAULT_MEMORY;
    char ends[ENDPOINT_TEXT_SIZE];

    /* A lost adapter or port has had a notice of its own. */
    if (conn->fault && adapter_is_open(conn->adapter) && rail_works(conn->rail))
        transport_report(transport, "the connection between %s failed (%s). It will be repaired.",
                         endpoint_describe(conn->endpoint, &conn->path, ends), conn->fault);
    transport_count(transport, COUNTER_REPAIRS);
    pair->flaps = is_recent ? pair->flaps + 1 : 1;
}

static void ask_peer_to_stop(struct endpoint *endpoint, const struct control *stop)
{
    repair_of(endpoint)->stops_asked++;
    send_control(endpoint, stop);
}

void repair_lose_conn(struct rail_pair *pair)
{
    struct conn *conn = pair->conn;
    struct endpoint *endpoint = conn->endpoint;
    bool was_connected = conn->state != CONN_OFFERED;
    /* Once either end is leaving, a lost connection is no fault. */
    bool is_fault = conn->state == CONN_READY && endpoint->state == ENDPOINT_OPEN;
    bool is_retired = conn->retire.is_sent && (conn->retire.is_received || !conn->fault);

    if (is_fault && !is_retired)
        count_repair(pair);
    ack_timeout_note_lost(pair);
    if (conn->timed_out_at)
        lanes_probe_beside(conn);
    close_conn(pair);
    if (primary_conn_of(endpoint) == conn)
        choose_primary_conn(endpoint);
    if (!was_connected || endpoint_is_over(endpoint))
        return;
    pair->unannounced_lost_epoch = pair->local_epoch;
    ask_peer_to_stop(endpoint, &(struct control){.type = CONTROL_QP_STOP,
                                                 .qp_stop = {pair->path, pair->local_epoch}});
    endpoint_schedule(endpoint);
    path_search_start(endpoint, is_fault);
    path_search_restart(endpoint);
}

void repair_lose_failed_conns(struct endpoint *endpoint)
{
    const struct conn *primary = primary_conn_of(endpoint);

    /* The primary connection goes first, so that the others' QP_STOPs have a way to go. */
    if (primary && primary->has_failed)
        repair_lose_conn(primary->pair);
    FOR_EACH_PAIR (pair, endpoint) {
        if (pair->conn && pair->conn->has_failed) {
            repair_lose_conn(pair);
            path_search_schedule(endpoint);
        }
    }
}

void repair_review_port(struct endpoint *endpoint, const struct rail *rail,
                        const struct port *before)
{
    FOR_EACH_PAIR (pair, endpoint) {
        struct conn *conn = pair->conn;

        if (!conn)
            continue;
        if (conn->adapter == rail->adapter)
            apm_review_port(conn, rail, before);
        if (path_has_moved(&conn->path, rail, before))
            conn_fail(conn, "the port's address changed");
        /* On the only port, the adapter's own retries may yet outlast the outage. */
        else if (!rail_works(conn->rail) && !devices_of(endpoint->transport)->no_port_since)
            conn_fail(conn, "the port went down");
    }
}

void repair_receive_qp_stop(struct endpoint *endpoint, const struct control *stop, bool is_hint)
{
    struct rail_pair *pair = rail_pair_find(endpoint, &stop->qp_stop.pair);

    if (pair && pair->remote_epoch <= stop->qp_stop.epoch) {
        /* That epoch's ACCEPT may still be on the way, and must not connect us to a stopped QP. */
        rail_pair_note_remote_epoch(pair, stop->qp_stop.epoch);
        if (pair->conn && pair->conn->state != CONN_OFFERED)
            conn_fail_quietly(pair->conn);
    }
    repair_of(endpoint)->stops_owed += !is_hint;
    endpoint_schedule(endpoint);
}

void repair_receive_xrc_stop(struct endpoint *endpoint, const struct control *stop)
{
    xrc_recv_stop(endpoint->transport, stop);
    repair_of(endpoint)->stops_owed++;
    endpoint_schedule(endpoint);
}

void repair_close_all(struct endpoint *endpoint)
{
    FOR_EACH_PAIR (pair, endpoint)
        if (pair->conn)
            close_conn(pair);
    send_set_primary_conn(endpoint, NULL);
}

/* Step 3 */

static void reap(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct control stop;

    if (conn->rdma.count > 0 && conn->type->describe_stop) {
        conn->type->describe_stop(conn, &stop);
        ask_peer_to_stop(endpoint, &stop);
    }
    ring_close_if_on(conn);
    transfers_take_back(endpoint, &conn->rdma);
    conn_destroy(conn);
    endpoint_schedule(endpoint);
}

void repair_reap(struct adapter *adapter, bool all)
{
    for (struct conn *conn = TAILQ_FIRST(&conns_of(adapter->transport)->draining), *next; conn;
         conn = next) {
        next = TAILQ_NEXT(conn, draining_entry);
        if (conn->adapter == adapter && (all || conn->is_drained))
            reap(conn);
    }
}

/* Step 4 */

void repair_receive_qp_stopped(struct endpoint *endpoint)
{
    struct repair *repair = repair_of(endpoint);

    repair->stops_asked -= repair->stops_asked > 0;
    endpoint_schedule(endpoint);
}

/* The QP_STOP in the stream may wait for a credit that the peer sends over the dead connection. */
static void announce_losses(struct endpoint *endpoint)
{
    struct conn *primary = primary_conn_of(endpoint);

    FOR_EACH_PAIR (pair, endpoint)
        if (pair->unannounced_lost_epoch && primary &&
            send_unsequenced(
                primary,
                &(struct control){.type = CONTROL_QP_STOP,
                                  .qp_stop = {pair->path, pair->unannounced_lost_epoch}},
                0))
            pair->unannounced_lost_epoch = 0;
}

void repair_run(struct endpoint *endpoint)
{
    struct repair *repair = repair_of(endpoint);
    const struct conn_set *conns = conn_set_of(endpoint);

    repair_lose_failed_conns(endpoint);
    if (endpoint_is_over(endpoint))
        return;
    fill_primary_conn(endpoint);
    announce_losses(endpoint);
    for (; repair->stops_owed > 0 && conns->draining == 0; repair->stops_owed--)
        send_control(endpoint, &(struct control){.type = CONTROL_QP_STOPPED});
    if (repair->stops_asked == 0)
        transfers_replay(endpoint);
}
