/*
 * The one state machine for first contact and for repair. Only this file changes a link's channel.
 *
 *     requester                                      accepter
 *     OFFERED   -- REQUEST (datagram, repeated) ->   ACCEPTED
 *     READY     <- ACCEPT (datagram, repeated) ---
 *               -- anything, on the channel ----->   READY
 *
 * When requests cross, the one from the lower name stands. A packet about a channel that is gone is
 * answered with REFUSE, and one from an older epoch is dropped.
 *
 * A repair needs no state of its own:
 *
 *  1. Fence (lose_channel). Whoever sees a fault stops its queue pair, and sends FENCE so that the
 *     peer stops too.
 *  2. Drain (close_channel). Completions of the old channel are still polled, and its ring read,
 *     until it is quiet. Then the chores destroy it.
 *  3. Replay messages (choose_stream). The stream moves to another ready link, or waits for
 *     connect.c to find one, and starts again from the last acknowledged message. The receiver
 *     drops what it already has.
 *  4. Replay RDMA (links_settle_fences), but only after FENCED. Until then a late packet of the old
 *     channel could still land, on top of data written after the replay.
 *
 * With XRC, closing a channel stops no queue pair, so the replay waits for the drain; and where the
 * trunk was stopped under RDMA, a second fence has the peer stop its receiver.
 */
#include "btl/connect/handshake.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/xrc_recv.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/ack_timeout.h"
#include "btl/connect/apm.h"
#include "btl/connect/outage.h"
#include "btl/connect/path_search.h"
#include "btl/connect/rdmacm/rdmacm.h"
#include "btl/message/disconnect.h"
#include "btl/message/eager_ring.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/rma/transfer.h"

/* A link that comes back is not striped over for 1 s, doubling with each recent flap. */
#define HOLD_DOWN SECOND
enum { MAX_HOLD_DOUBLINGS = 6, MAX_REMOTE_OP_ERRORS = 16 };

struct rail_pair *rail_pair_find(const struct endpoint *endpoint, const struct path *path)
{
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry)
        if (pair->path.local_rail == path->local_rail &&
            pair->path.remote_rail == path->remote_rail)
            return pair;
    return NULL;
}

static struct rail_pair *find_or_add(struct endpoint *endpoint, const struct path *path)
{
    struct rail_pair *pair = rail_pair_find(endpoint, path);

    if (!pair && (pair = calloc(1, sizeof *pair))) {
        pair->path = *path;
        SLIST_INSERT_HEAD(&contact_of(endpoint)->pairs, pair, entry);
    }
    return pair;
}

static struct rail_pair *best_ready_pair(const struct endpoint *endpoint, bool *any_held)
{
    uint64_t best_score = 0;
    struct rail_pair *pair, *best = NULL;

    *any_held = false;
    /* A trunk may still be reading the buffers that a replay would have acknowledged. */
    if (contact_of(endpoint)->draining > 0 && endpoint->transport->has_used_xrc)
        return NULL;
    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        if (!rail_pair_is_ready(pair))
            continue;

        bool is_held = rail_pair_is_held(pair);
        uint64_t rank = (uint64_t)!is_held << 63 | path_score(endpoint, &pair->path);
        *any_held |= is_held;
        if (!best || rank > best_score) {
            best = pair;
            best_score = rank;
        }
    }
    return best;
}

static void choose_primary_conn(struct endpoint *endpoint)
{
    bool any_held;
    struct rail_pair *best = best_ready_pair(endpoint, &any_held);

    send_set_primary_conn(endpoint, best ? best->conn : NULL);
    disconnect_note_new_conn(endpoint);
    outage_note_primary_conn(endpoint);
}

bool repair_improve_primary_conn(struct endpoint *endpoint)
{
    bool any_held;
    struct rail_pair *best = best_ready_pair(endpoint, &any_held);
    struct conn *old = endpoint->primary_conn;

    if (!best || !old || best->conn == old)
        return any_held;
    /* With everything acknowledged, nothing of ours is left on the old channel or in its ring. */
    if (endpoint->acknowledged != endpoint->next_sequence || endpoint->stalled)
        return true;
    choose_primary_conn(endpoint);
    if (old->ring.slot_size)
        ring_give_back(old);
    return any_held;
}

static void close_conn(struct rail_pair *pair)
{
    struct conn *conn = pair->conn;

    if (conn->state == CONN_READY)
        conn->rail->connections--;
    pair->conn = NULL;
    pair->changed_at = transport_now(conn->endpoint->transport);
    conn_close(conn);
}

/* Steps 1 and 3, whether we saw the fault or heard of it. */
static void lose_conn(struct rail_pair *pair)
{
    struct conn *conn = pair->conn;
    struct endpoint *endpoint = conn->endpoint;
    struct contact *contact = contact_of(endpoint);
    bool was_connected = conn->state != CONN_OFFERED;
    bool was_parting = contact->parting != PARTING_NOT;

    if (conn->state == CONN_READY && !was_parting) {
        bool is_recent = transport_now(endpoint->transport) - pair->changed_at < FAULT_MEMORY;

        endpoint->transport->counters[COUNTER_REPAIRS]++;
        pair->flaps = is_recent ? pair->flaps + 1 : 1;
        contact->wants_all_rails = true;
    }
    close_conn(pair);
    if (endpoint->primary_conn == conn)
        choose_primary_conn(endpoint);
    if (was_connected) {
        pair->unannounced_lost_epoch = pair->local_epoch;
        contact->stops_asked++;
        send_control(endpoint, &(struct control){.type = CONTROL_QP_STOP,
                                                 .qp_stop = {pair->path, pair->local_epoch}});
        endpoint_schedule(endpoint);
        path_search_restart(endpoint);
    }
}

void conn_fail(struct conn *conn, const char *cause)
{
    struct endpoint *endpoint = conn->endpoint;
    char ends[ENDPOINT_TEXT_SIZE];

    if (conn->xrc.send_qp)
        xrc_send_stop(conn->xrc.send_qp);
    if (conn->state == CONN_DRAINING)
        return;
    /* A peer that has left is no fault, and a lost adapter has had its message. */
    if (conn->state == CONN_READY && contact_of(endpoint)->parting == PARTING_NOT &&
        !endpoint_is_over(endpoint) && adapter_is_open(conn->adapter))
        transport_report(endpoint->transport,
                         "the connection between %s failed (%s). It will be repaired.",
                         endpoint_describe(endpoint, &conn->path, ends), cause);
    rail_suspect(conn->rail);
    lose_conn(conn->pair);
}

void conn_complete_error(struct conn *conn, enum ibv_wc_status status)
{
    struct endpoint *endpoint = conn->endpoint;
    bool is_bug = status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_PROT_ERR ||
                  status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_REM_ACCESS_ERR;
    /* These should be bugs too, but Soft-RoCE gives one now and then on a busy healthy path. */
    bool is_odd = status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;

    /* A rank that leaves, or reopens its adapter, does this to a trunk in the normal course. */
    if (conn->xrc.send_qp && (is_odd || status == IBV_WC_WR_FLUSH_ERR)) {
        xrc_send_stop(conn->xrc.send_qp);
        return;
    }
    if (is_bug || (is_odd && ++contact_of(endpoint)->remote_op_errors > MAX_REMOTE_OP_ERRORS))
        endpoint_give_up(endpoint,
                         "a request on %s failed with \"%s\", which no retry can mend. A buffer "
                         "was freed or a window overrun while in use, or this is a bug of ours.",
                         rail_name(conn->rail), ibv_wc_status_str(status));
    if (status == IBV_WC_RETRY_EXC_ERR && conn->state == CONN_READY)
        conn->pair->timed_out_at = transport_now(endpoint->transport);
    conn_fail(conn, ibv_wc_status_str(status));
}

void repair_review_port(struct endpoint *endpoint, const struct rail *rail,
                        const struct port *before)
{
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        struct conn *conn = pair->conn;

        if (conn && conn->adapter == rail->adapter)
            apm_review_port(conn, rail, before);
        if (!pair->conn)
            continue;
        if (path_has_moved(&conn->path, rail, before))
            conn_fail(conn, "the port's address changed");
        /* On the only port, the adapter's own retries may yet outlast the outage. */
        else if (!rail_works(conn->rail) && !endpoint->transport->no_port_since)
            conn_fail(conn, "the port went down");
    }
}

void repair_receive_qp_stop(struct endpoint *endpoint, const struct control *qp_stop, bool is_hint)
{
    struct rail_pair *pair = rail_pair_find(endpoint, &qp_stop->qp_stop.pair);

    if (pair && pair->remote_epoch <= qp_stop->qp_stop.epoch) {
        /* Its ACCEPT may still be on the way, and must not connect us to a dead end. */
        pair->remote_epoch = qp_stop->qp_stop.epoch;
        if (pair->conn && pair->conn->state != CONN_OFFERED)
            lose_conn(pair);
    }
    if (!is_hint) {
        contact_of(endpoint)->stops_owed++;
        endpoint_schedule(endpoint);
    }
}

void repair_send_xrc_stop(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    const struct control qp_stop = {.type = CONTROL_XRC_STOP,
                                    .send_qp = {path_remote(endpoint, &conn->path)->adapter,
                                                conn->qp->qp_num,
                                                conn->xrc.send_qp->remote_recv_qpn}};

    contact_of(endpoint)->stops_asked++;
    send_control(endpoint, &qp_stop);
}

void repair_receive_xrc_stop(struct endpoint *endpoint, const struct control *qp_stop)
{
    struct transport *transport = endpoint->transport;

    /* Closing the adapter is a fence too, as our keys go with it. */
    if (!xrc_recv_stop(transport, qp_stop))
        adapter_fail(&transport->adapters[qp_stop->send_qp.adapter],
                     "a queue pair cannot be stopped");
    contact_of(endpoint)->stops_owed++;
    endpoint_request_tick(endpoint);
}

void links_follow_xrc_sends(struct endpoint *endpoint)
{
    struct rail_pair *pair;
    bool any_held;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        if (pair->conn && pair->conn->xrc.send_qp && pair->conn->xrc.send_qp->is_stopped) {
            lose_conn(pair);
            path_search_schedule(endpoint);
        }
    }
    if (!endpoint->primary_conn && best_ready_pair(endpoint, &any_held))
        choose_primary_conn(endpoint);
}

void repair_receive_qp_stopped(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    contact->stops_asked -= contact->stops_asked > 0;
    endpoint_schedule(endpoint);
}

void repair_run(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);
    struct rail_pair *pair;

    /* The FENCE in the stream may wait for a credit that the peer sends over the dead channel. */
    SLIST_FOREACH (pair, &contact->pairs, entry) {
        struct control hint = {.type = CONTROL_QP_STOP,
                               .qp_stop = {pair->path, pair->unannounced_lost_epoch}};

        if (pair->unannounced_lost_epoch && endpoint->primary_conn &&
            send_unsequenced(endpoint->primary_conn, &hint, false))
            pair->unannounced_lost_epoch = 0;
    }
    while (contact->stops_owed > 0 && contact->draining == 0) {
        contact->stops_owed--;
        send_control(endpoint, &(struct control){.type = CONTROL_QP_STOPPED});
    }
    if (contact->stops_asked == 0)
        transfers_replay(endpoint);
}

static bool open_conn(struct endpoint *endpoint, struct rail_pair *pair, const struct path *path)
{
    pair->conn = conn_open(pair, endpoint, path);
    outage_note_setup(endpoint, path, pair->conn ? 0 : errno);
    if (!pair->conn)
        return false;
    if (ack_timeout_suggests_small_mtu(endpoint, path))
        pair->conn->mtu = MIN(pair->conn->mtu, IBV_MTU_1024);
    pair->path = *path;
    pair->local_epoch++;
    pair->changed_at = transport_now(endpoint->transport);
    return true;
}

static bool connect_conn(struct rail_pair *pair, const struct path *path,
                         const struct conn_params *params)
{
    struct conn *conn = pair->conn;

    pair->path = *path;
    pair->remote_epoch = params->epoch;

    int error = conn_connect(conn, path, params, ack_timeout_choose(conn->endpoint, pair));
    outage_note_setup(conn->endpoint, path, error);
    if (error) {
        close_conn(pair);
        return false;
    }
    apm_load_offered(conn, params);
    return true;
}

void handshake_confirm(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct transport *transport = endpoint->transport;
    struct rail_pair *pair = conn->pair;

    conn->state = CONN_READY;
    conn->rail->connections++;
    transport->counters[COUNTER_CONNECTIONS]++;
    *(conn->xrc.send_qp ? &transport->has_used_xrc : &transport->has_used_rc) = true;
    pair->was_ready = true;
    pair->changed_at = transport_now(transport);
    if (pair->flaps > 0)
        pair->held_until =
            pair->changed_at + (HOLD_DOWN << MIN(pair->flaps - 1, (unsigned)MAX_HOLD_DOUBLINGS));
    rdmacm_note_ready(conn);
    path_search_note_ready(conn);
    if (!endpoint->primary_conn)
        choose_primary_conn(endpoint);
    endpoint_schedule(endpoint);
}

void handshake_repeat(struct rail_pair *pair, enum path_trust trust)
{
    struct conn *conn = pair->conn;
    struct packet packet = {
        .type = conn->state == CONN_OFFERED ? PACKET_REQUEST : PACKET_ACCEPT,
        .path = pair->path,
        .answered_epoch = pair->remote_epoch,
        .params = conn_params_of(conn, pair->local_epoch),
    };

    endpoint_send_packet(conn->endpoint, &packet, trust);
}

void handshake_request(struct endpoint *endpoint, const struct path *path, enum path_trust trust)
{
    struct rail_pair *pair = find_or_add(endpoint, path);

    if (pair && pair->conn)
        lose_conn(pair);
    if (!pair || !open_conn(endpoint, pair, path))
        return;
    if (!endpoint_is_self(endpoint) || pair->conn->adapter->abilities.is_iwarp) {
        apm_propose(pair->conn);
        handshake_repeat(pair, trust);
        return;
    }

    struct conn_params own = conn_params_of(pair->conn, pair->local_epoch);
    if (connect_conn(pair, path, &own))
        handshake_confirm(pair->conn);
}

static void refuse(struct endpoint *endpoint, const struct packet *packet)
{
    struct packet refusal = {
        .type = PACKET_REFUSE, .path = packet->path, .answered_epoch = packet->params.epoch};

    endpoint_send_packet(endpoint, &refusal, PATH_CONFIRMED);
}

/* With XRC, the peer's trunk may have found another target since it first asked. */
static void accept_again(struct rail_pair *pair, const struct packet *packet)
{
    struct conn *conn = pair->conn;

    if (conn->xrc.send_qp && packet->params.xrc.remote_recv_qpn &&
        xrc_recv_connect(conn, &packet->params) != 0)
        lose_conn(pair);
    else
        handshake_repeat(pair, PATH_CONFIRMED);
}

/* Whether the peer has yet to learn which receiver our trunk is connected to. */
static bool misses_target(const struct conn *conn, const struct conn_params *peer)
{
    const struct xrc_send_qp *send_qp = conn->xrc.send_qp;

    return send_qp && send_qp->remote_recv_qpn && send_qp->remote_recv_qpn != peer->xrc.recv_qp;
}

static void receive_request(struct endpoint *endpoint, struct rail_pair *pair,
                            const struct packet *packet)
{
    bool is_offered = pair->conn && pair->conn->state == CONN_OFFERED;

    if (packet->params.epoch < pair->remote_epoch)
        return;
    if (packet->params.epoch == pair->remote_epoch) {
        if (!pair->conn || is_offered)
            refuse(endpoint, packet);
        else if (pair->conn->state == CONN_ACCEPTED)
            accept_again(pair, packet);
        return;
    }
    if (is_offered && endpoint->transport->name < endpoint_name(endpoint)) {
        /* Ours stands, but takes the path that is known to carry packets. */
        pair->path = packet->path;
        handshake_repeat(pair, PATH_CONFIRMED);
        return;
    }
    /* A new request on a connected link means that the peer has lost its end. */
    if (pair->conn && !(is_offered && pair->conn->rail->connector->is_connectionless))
        lose_conn(pair);
    if ((pair->conn || open_conn(endpoint, pair, &packet->path)) &&
        connect_conn(pair, &packet->path, &packet->params)) {
        handshake_repeat(pair, PATH_CONFIRMED);
        path_search_schedule(endpoint);
    }
}

/* Where there is no room for it, the peer's next ACCEPT asks again. rdma_cm repeats none. */
static void say_connected(struct conn *conn)
{
    if (!send_unsequenced(conn, &(struct control){.type = CONTROL_ACK}, false) &&
        !conn->rail->connector->is_connectionless)
        conn_fail(conn, "no buffer was free");
}

static void receive_accept(struct endpoint *endpoint, struct rail_pair *pair,
                           const struct packet *packet)
{
    struct conn *conn = pair->conn;
    bool is_ours = conn && packet->answered_epoch == pair->local_epoch;

    if (is_ours && conn->state == CONN_READY && packet->params.epoch == pair->remote_epoch) {
        say_connected(conn);
        return;
    }
    if (is_ours && conn->state == CONN_OFFERED && misses_target(conn, &packet->params)) {
        handshake_repeat(pair, PATH_CONFIRMED);
        return;
    }
    if (!is_ours || conn->state != CONN_OFFERED || packet->params.epoch <= pair->remote_epoch ||
        !connect_conn(pair, &packet->path, &packet->params)) {
        refuse(endpoint, packet);
        return;
    }
    handshake_confirm(conn);
    say_connected(conn);
}

static void receive_refusal(struct rail_pair *pair)
{
    /* Its target may be gone, and then the next channel would be refused too. */
    if (pair->conn->xrc.send_qp)
        pair->conn->xrc.send_qp->is_closed = true;
    lose_conn(pair);
}

void handshake_receive(struct endpoint *endpoint, const struct packet *packet)
{
    struct rail_pair *pair = find_or_add(endpoint, &packet->path);

    if (!pair)
        return;
    if (packet->type == PACKET_REQUEST)
        receive_request(endpoint, pair, packet);
    else if (packet->type == PACKET_ACCEPT)
        receive_accept(endpoint, pair, packet);
    else if (pair->conn && packet->answered_epoch == pair->local_epoch)
        receive_refusal(pair);
}

void repair_close_all(struct endpoint *endpoint)
{
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry)
        if (pair->conn)
            close_conn(pair);
    send_set_primary_conn(endpoint, NULL);
}

void rail_pairs_free(struct endpoint *endpoint)
{
    for (struct rail_pair *pair; (pair = SLIST_FIRST(&contact_of(endpoint)->pairs));) {
        SLIST_REMOVE_HEAD(&contact_of(endpoint)->pairs, entry);
        free(pair);
    }
}
