#include "btl/connect/handshake.h"

#include <errno.h>

#include "btl/connect/ack_timeout.h"
#include "btl/connect/apm.h"
#include "btl/connect/outage.h"
#include "btl/connect/packet.h"
#include "btl/connect/path_search.h"
#include "btl/connect/repair.h"
#include "btl/message/ack.h"
#include "btl/peer/path.h"

static bool open_conn(struct endpoint *endpoint, struct rail_pair *pair, const struct path *path)
{
    bool is_open = rail_pair_open_conn(pair, endpoint, path);

    outage_note_setup(endpoint, path, is_open ? 0 : errno);
    if (is_open && ack_timeout_suggests_small_mtu(endpoint, path))
        conn_limit_mtu(pair->conn, IBV_MTU_1024);
    return is_open;
}

static bool connect_conn(struct rail_pair *pair, const struct path *path,
                         const struct conn_params *peer)
{
    struct conn *conn = pair->conn;

    rail_pair_set_path(pair, path);
    rail_pair_note_remote_epoch(pair, peer->epoch);

    int error = conn_connect(conn, path, peer, ack_timeout_choose(conn->endpoint, pair));
    outage_note_setup(conn->endpoint, path, error);
    if (error) {
        rail_pair_close_conn(pair);
        return false;
    }
    apm_load_offered(conn, peer);
    return true;
}

void handshake_confirm(struct conn *conn)
{
    rail_pair_set_ready(conn->pair);
    path_search_note_ready(conn);
    repair_note_ready(conn->endpoint);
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

    ASSERT(conn->state == CONN_OFFERED || conn->state == CONN_ACCEPTED);
    packet_send(conn->endpoint, &packet, trust);
}

void handshake_request(struct endpoint *endpoint, const struct path *path, enum path_trust trust)
{
    struct rail_pair *pair = rail_pair_find_or_add(endpoint, path);

    if (pair && pair->conn)
        repair_lose_conn(pair);
    if (!pair || endpoint_is_over(endpoint) || !open_conn(endpoint, pair, path))
        return;
    apm_propose(pair->conn);
    /* A process connects a QP to itself with no packet, except on iWARP, where the kernel must. */
    if (!endpoint_is_self(endpoint) || pair->conn->adapter->abilities.is_iwarp) {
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

    packet_send(endpoint, &refusal, PATH_CONFIRMED);
}

static void receive_repeated_request(struct endpoint *endpoint, struct rail_pair *pair,
                                     const struct packet *packet)
{
    if (!pair->conn || pair->conn->state == CONN_OFFERED)
        refuse(endpoint, packet);
    else if (pair->conn->state != CONN_ACCEPTED)
        return;
    else if (conn_reconnect(pair->conn, &packet->params) == 0)
        handshake_repeat(pair, PATH_CONFIRMED);
    else
        conn_fail_quietly(pair->conn);
}

static void receive_request(struct endpoint *endpoint, struct rail_pair *pair,
                            const struct packet *packet)
{
    bool is_offered = pair->conn && pair->conn->state == CONN_OFFERED;

    if (packet->params.epoch == pair->remote_epoch)
        receive_repeated_request(endpoint, pair, packet);
    if (packet->params.epoch <= pair->remote_epoch)
        return;
    if (is_offered && endpoint->transport->name < endpoint_name(endpoint)) {
        /* Our request stands, but takes the path that is known to carry packets. */
        rail_pair_set_path(pair, &packet->path);
        handshake_repeat(pair, PATH_CONFIRMED);
        return;
    }
    /* A new request on a connected pair means that the peer has lost its end. */
    if (pair->conn && !(is_offered && pair->conn->rail->connector->is_connectionless))
        repair_lose_conn(pair);
    if ((pair->conn || open_conn(endpoint, pair, &packet->path)) &&
        connect_conn(pair, &packet->path, &packet->params)) {
        handshake_repeat(pair, PATH_CONFIRMED);
        path_search_schedule(endpoint);
    }
}

/* If there is no room for this ACK, the peer's next ACCEPT asks again. But rdma_cm repeats none. */
static void say_connected(struct conn *conn)
{
    if (!send_bare_ack(conn) && !conn->rail->connector->is_connectionless)
        conn_fail(conn, "no buffer was free");
}

static void receive_accept(struct endpoint *endpoint, struct rail_pair *pair,
                           const struct packet *packet)
{
    struct conn *conn = pair->conn;
    bool is_ours = conn && packet->answered_epoch == pair->local_epoch;
    bool is_awaited = is_ours && conn->state == CONN_OFFERED;

    if (is_ours && conn->state == CONN_READY && packet->params.epoch == pair->remote_epoch) {
        say_connected(conn);
    } else if (is_awaited && conn->type->must_ask_again &&
               conn->type->must_ask_again(conn, &packet->params)) {
        handshake_repeat(pair, PATH_CONFIRMED);
    } else if (is_awaited && packet->params.epoch > pair->remote_epoch &&
               connect_conn(pair, &packet->path, &packet->params)) {
        handshake_confirm(conn);
        say_connected(conn);
    } else {
        refuse(endpoint, packet);
    }
}

static void receive_refusal(struct conn *conn)
{
    if (conn->type->note_refusal)
        conn->type->note_refusal(conn);
    conn_fail_quietly(conn);
}

void handshake_receive(struct endpoint *endpoint, const struct packet *packet)
{
    ASSERT(path_is_usable(endpoint, &packet->path));
    /* The packet must not be answered for a connection that has failed since the endpoint ran. */
    repair_lose_failed_conns(endpoint);

    struct rail_pair *pair = rail_pair_find_or_add(endpoint, &packet->path);
    if (!pair || endpoint_is_over(endpoint))
        return;
    if (packet->type == PACKET_REQUEST)
        receive_request(endpoint, pair, packet);
    else if (packet->type == PACKET_ACCEPT)
        receive_accept(endpoint, pair, packet);
    else if (pair->conn && packet->answered_epoch == pair->local_epoch)
        receive_refusal(pair->conn);
}
