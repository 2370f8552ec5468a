#include "btl/connect/ack_timeout.h"

#include "btl/peer/path.h"

enum { MAX_TIMEOUT_BOOST = 3, MAX_TIMEOUT = 31 };

static struct spurious_timeouts *spurious_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_ACK_TIMEOUT);
}

void ack_timeout_note_lost(struct rail_pair *pair)
{
    if (pair->conn->timed_out_at)
        pair->timed_out_at = pair->conn->timed_out_at;
}

uint8_t ack_timeout_choose(struct endpoint *endpoint, struct rail_pair *pair)
{
    struct spurious_timeouts *spurious = spurious_of(endpoint);
    uint64_t now = transport_now(endpoint->transport);
    uint32_t timeout = endpoint->transport->config.timeout;

    if (now - spurious->last_at > FAULT_MEMORY)
        spurious->count = 0;
    /* Lanes time out together, and that counts once. */
    bool is_counted = spurious->count > 0 && pair->path.lane != spurious->last_lane &&
                      pair->timed_out_at < spurious->last_at + SPURIOUS_TIMEOUT_WINDOW;
    if (pair->timed_out_at && now - pair->timed_out_at < SPURIOUS_TIMEOUT_WINDOW && !is_counted) {
        spurious->count++;
        spurious->last_at = now;
        spurious->last_lane = pair->path.lane;
    }
    pair->timed_out_at = 0;
    if (timeout > 0)
        timeout += MIN(spurious->count / 2, MAX_TIMEOUT_BOOST);
    return MIN(timeout, (uint32_t)MAX_TIMEOUT);
}

/* Where even the longest timeout keeps running out on a path that answers, a hop may be narrow. */
bool ack_timeout_suggests_small_mtu(struct endpoint *endpoint, const struct path *path)
{
    char ends[ENDPOINT_TEXT_SIZE];

    if (spurious_of(endpoint)->count < 2 * MAX_TIMEOUT_BOOST || path->gid_kind == GID_INFINIBAND ||
        path_local(endpoint, path)->mtu <= IBV_MTU_1024)
        return false;
    transport_report(endpoint->transport,
                     "the path between %s answers small packets, yet keeps timing out. An MTU of "
                     "1024 is used; check that of each switch and router on the way.",
                     endpoint_describe(endpoint, path, ends));
    return true;
}
