#include "btl/connect/rail_pair.h"

#include <stdlib.h>

#include "btl/device/recv_queue.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"

enum { MAX_HOLD_DOUBLINGS = 6 };

struct rail_pair *rail_pair_find(const struct endpoint *endpoint, const struct path *path)
{
    FOR_EACH_PAIR (pair, endpoint)
        if (pair->path.local_rail == path->local_rail &&
            pair->path.remote_rail == path->remote_rail && pair->path.lane == path->lane)
            return pair;
    return NULL;
}

struct rail_pair *rail_pair_find_or_add(struct endpoint *endpoint, const struct path *path)
{
    struct rail_pair *pair = rail_pair_find(endpoint, path);

    if (!pair && (pair = calloc(1, sizeof *pair))) {
        pair->path = *path;
        SLIST_INSERT_HEAD(rail_pairs_of(endpoint), pair, entry);
    }
    return pair;
}

void rail_pairs_free(struct endpoint *endpoint)
{
    for (struct rail_pair *pair; (pair = SLIST_FIRST(rail_pairs_of(endpoint)));) {
        ASSERT(!pair->conn);
        SLIST_REMOVE_HEAD(rail_pairs_of(endpoint), entry);
        free(pair);
    }
}

/* A process's messages to itself never wait for it to enter MPI, so they get no receives. */
static bool is_senders_only(const struct conn *conn)
{
    FOR_EACH_PAIR (pair, conn->endpoint)
        if (pair->conn && pair->conn != conn && pair->conn->adapter == conn->adapter &&
            !pair->conn->private_receives)
            return false;
    return !endpoint_is_self(conn->endpoint);
}

bool rail_pair_open_conn(struct rail_pair *pair, struct endpoint *endpoint, const struct path *path)
{
    ASSERT(!pair->conn);
    if (!(pair->conn = conn_open(pair, endpoint, path)))
        return false;
    if (!pair->conn->private_receives)
        recv_queue_add_conn(pair->conn->adapter->shared_receives, is_senders_only(pair->conn));
    rail_pair_set_path(pair, path);
    pair->local_epoch++;
    pair->changed_at = transport_now(endpoint->transport);
    return true;
}

void rail_pair_set_path(struct rail_pair *pair, const struct path *path)
{
    ASSERT(path->local_rail == pair->path.local_rail &&
           path->remote_rail == pair->path.remote_rail && path->lane == pair->path.lane);
    pair->path = *path;
}

void rail_pair_note_remote_epoch(struct rail_pair *pair, uint32_t epoch)
{
    ASSERT(epoch >= pair->remote_epoch);
    pair->remote_epoch = epoch;
}

void rail_pair_set_ready(struct rail_pair *pair)
{
    const struct endpoint *endpoint = pair->conn->endpoint;
    uint64_t now = transport_now(endpoint->transport);
    uint64_t held_until =
        pair->flaps > 0 ? now + (HOLD_DOWN << MIN(pair->flaps - 1, (unsigned)MAX_HOLD_DOUBLINGS))
                        : 0;

    pair->was_ready = true;
    pair->changed_at = now;
    conn_set_ready(pair->conn, held_until);
}

void rail_pair_close_conn(struct rail_pair *pair)
{
    struct conn *conn = pair->conn;

    if (!conn->private_receives)
        recv_queue_remove_conn(conn->adapter->shared_receives, is_senders_only(conn));
    pair->conn = NULL;
    pair->changed_at = transport_now(conn->adapter->transport);
    conn_close(conn, send_buffers_on(conn));
}
