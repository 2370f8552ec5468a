#include "btl/connect/retire.h"

#include "btl/connect/repair.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/peer/schedule.h"

enum { ANY_ADAPTER = -1 };

static struct retirement *retirement_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_RETIREMENT);
}

static enum rail_drain drain_of(const struct conn *conn)
{
    return path_drain(conn->endpoint, &conn->path);
}

/* Whether a connection that is staying runs between these adapters, ours and the peer's. */
static bool has_replacement(const struct endpoint *endpoint, int local, int remote)
{
    FOR_EACH_PAIR (pair, endpoint)
        if (rail_pair_is_ready(pair) && !drain_of(pair->conn) &&
            (local == ANY_ADAPTER || local == pair->conn->adapter->index) &&
            (remote == ANY_ADAPTER || remote == path_remote(endpoint, &pair->conn->path)->adapter))
            return true;
    return false;
}

/* Hardware atomics are atomic only among those of one adapter, so they cannot go to another. */
static bool carries_our_atomics(const struct conn *conn)
{
    const struct endpoint *endpoint = conn->endpoint;
    const struct rail_address *remote = path_remote(endpoint, &conn->path);

    return devices_of(endpoint->transport)->has_windows && (remote->flags & RAIL_SERVES_ATOMICS) &&
           conn->lane == 0 && !has_replacement(endpoint, ANY_ADAPTER, remote->adapter);
}

static bool carries_peers_atomics(const struct conn *conn)
{
    return devices_of(conn->endpoint->transport)->has_windows &&
           (path_local(conn->endpoint, &conn->path)->flags & RAIL_SERVES_ATOMICS) &&
           !has_replacement(conn->endpoint, conn->adapter->index, ANY_ADAPTER);
}

static bool may_leave(const struct conn *conn)
{
    if (drain_of(conn) != DRAIN_ASKED)
        return drain_of(conn) == DRAIN_FORCED;
    return has_replacement(conn->endpoint, ANY_ADAPTER, ANY_ADAPTER) && !carries_our_atomics(conn);
}

enum retire_obstacle retire_obstacle_of(const struct conn *conn)
{
    if (drain_of(conn) == DRAIN_ASKED) {
        if (!has_replacement(conn->endpoint, ANY_ADAPTER, ANY_ADAPTER))
            return paths_avoid_drains(conn->endpoint) ? OBSTACLE_NO_ANSWER : OBSTACLE_ONLY_PATH;
        if (carries_our_atomics(conn) || carries_peers_atomics(conn))
            return OBSTACLE_ATOMICS;
    }
    return conn->retire.is_sent || conn == primary_conn_of(conn->endpoint) ? OBSTACLE_PEER
                                                                           : OBSTACLE_TRAFFIC;
}

/* The ADDRESS in the stream may be held up by the pause, and a new peer has had none. */
static bool tell_peer(struct conn *conn)
{
    const struct rail_address *address = &conn->rail->published->address;
    const struct control news = {.type = CONTROL_ADDRESS, .address = {conn->rail->index, *address}};

    if (address->drain && conn->retire.told_version != address->version) {
        if (!send_unsequenced(conn, &news, 0))
            return false;
        conn->retire.told_version = address->version;
    }
    return true;
}

/* Returns whether the connection has none of our messages, and will get no more. */
static bool clear_of_messages(struct conn *conn, bool *wants_pause)
{
    struct endpoint *endpoint = conn->endpoint;

    if (conn != primary_conn_of(endpoint))
        return true;
    if (has_replacement(endpoint, ANY_ADAPTER, ANY_ADAPTER)) {
        bool has_moved = repair_move_primary_conn(endpoint);

        *wants_pause |= !has_moved &&
                        transport_now(endpoint->transport) < retirement_of(endpoint)->pause_ends_at;
        return has_moved;
    }
    *wants_pause = true;
    return send_is_acknowledged(endpoint);
}

static void say_retire(struct conn *conn)
{
    if (conn->retire.is_sent ||
        !send_unsequenced(conn, &(struct control){.type = CONTROL_RETIRE}, IBV_SEND_SIGNALED))
        return;
    conn->retire.is_sent = true;
    conn->retire.position = conn->last_posted;
}

static void take_steps(struct rail_pair *pair, bool *wants_pause)
{
    struct conn *conn = pair->conn;

    if (!tell_peer(conn) || !conn->retire.is_leaving || conn->rdma.count > 0 ||
        !clear_of_messages(conn, wants_pause))
        return;
    say_retire(conn);
    if (!conn->retire.is_sent || !conn->retire.is_received)
        return;
    if (send_queue_is_outstanding(conn->queue, conn->retire.position))
        endpoint_request_tick(conn->endpoint);
    else
        repair_lose_conn(pair);
}

static void review(struct endpoint *endpoint)
{
    struct retirement *retirement = retirement_of(endpoint);
    bool is_open = endpoint->state == ENDPOINT_OPEN, wants_pause = false;

    retirement->is_under_way = false;
    FOR_EACH_PAIR (pair, endpoint) {
        if (!rail_pair_is_ready(pair))
            continue;
        conn_set_leaving(pair->conn, is_open && may_leave(pair->conn));
        retirement->is_under_way |= is_open && drain_of(pair->conn);
    }
    FOR_EACH_PAIR (pair, endpoint)
        if (retirement->is_under_way && rail_pair_is_ready(pair) && drain_of(pair->conn))
            take_steps(pair, &wants_pause);
    send_set_paused(endpoint, wants_pause);
    if (wants_pause && transport_now(endpoint->transport) < retirement->pause_ends_at)
        endpoint_request_tick(endpoint);
}

/* A peer that computes acknowledges nothing, so each round pauses our messages only briefly. */
bool retire_run_round(struct endpoint *endpoint)
{
    struct retirement *retirement = retirement_of(endpoint);
    bool was_under_way = retirement->is_under_way;

    retirement->pause_ends_at = transport_now(endpoint->transport) + RETIRE_PAUSE_LIMIT;
    review(endpoint);
    /* RDMA may be waiting for a connection that has been given back. */
    if (was_under_way)
        endpoint_schedule(endpoint);
    return retirement->is_under_way;
}

void retire_run(struct endpoint *endpoint)
{
    if (retirement_of(endpoint)->is_under_way)
        review(endpoint);
}

void retire_receive(struct conn *conn)
{
    conn->retire.is_received = true;
    endpoint_schedule(conn->endpoint);
}
