#include "btl/connect/lanes.h"

#include "btl/conn/conn_post.h"
#include "btl/connect/handshake.h"
#include "btl/peer/path.h"

/* A driver deals new QPs to a bond's members in turn, so the lanes are opened back to back. */
static bool seek_beside(struct endpoint *endpoint, struct adapter *adapter, struct path path)
{
    unsigned count = path_stripe_qps(endpoint, &path);
    bool is_missing = false;

    for (path.lane = 1; path.lane <= count; path.lane++) {
        const struct rail_pair *pair = rail_pair_find(endpoint, &path);

        if (pair && rail_pair_is_ready(pair))
            continue;
        /* Under a low lock limit, what is left is for the first connections to other peers. */
        if (lock_budget_send_depth(adapter) < adapter->sizes.send_depth)
            break;
        is_missing = true;
        if (!pair || !rail_pair_is_in_handshake(pair) || !path_equal(&pair->path, &path))
            handshake_request(endpoint, &path, PATH_PREFERRED);
    }
    return is_missing;
}

bool lanes_seek(struct endpoint *endpoint)
{
    bool is_missing = false;

    FOR_EACH_PAIR (pair, endpoint) {
        const struct conn *conn = pair->conn;

        /* A connection that APM has moved no longer shows that the pair's path works. */
        if (pair->path.lane != 0 || !rail_pair_is_ready(pair) ||
            !path_equal(&conn->path, &pair->path) || !path_is_usable(endpoint, &pair->path) ||
            path_drain(endpoint, &pair->path))
            continue;
        is_missing |= seek_beside(endpoint, conn->adapter, pair->path);
    }
    return is_missing;
}

void lanes_probe_beside(const struct conn *conn)
{
    FOR_EACH_PAIR (pair, conn->endpoint)
        if (rail_pair_is_ready(pair) && pair->conn->lane != conn->lane &&
            path_equal(&pair->conn->path, &conn->path) && conn_can_flush(pair->conn))
            conn_post_probe(pair->conn);
}
