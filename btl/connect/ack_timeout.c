#include "btl/connect/ack_timeout.h"

#include "btl/peer/path.h"

/* A path that answers this soon after a timeout was congested, not dead. */
#define SPURIOUS_TIMEOUT_WINDOW (100 * MILLISECOND)
enum { MAX_TIMEOUT_BOOST = 3, MAX_TIMEOUT = 31 };

uint8_t ack_timeout_choose(struct endpoint *endpoint, struct rail_pair *pair)
{
    struct contact *contact = contact_of(endpoint);
    uint64_t now = transport_now(endpoint->transport);
    uint32_t timeout = endpoint->transport->config.timeout;

    if (now - contact->spurious_timeout_at > FAULT_MEMORY)
        contact->spurious_timeouts = 0;
    if (pair->timed_out_at && now - pair->timed_out_at < SPURIOUS_TIMEOUT_WINDOW) {
        contact->spurious_timeouts++;
        contact->spurious_timeout_at = now;
    }
    pair->timed_out_at = 0;
    if (timeout > 0)
        timeout += MIN(contact->spurious_timeouts / 2, MAX_TIMEOUT_BOOST);
    return MIN(timeout, (uint32_t)MAX_TIMEOUT);
}

/* Where even the longest timeout keeps running out on a path that answers, a hop may be narrow. */
bool ack_timeout_suggests_small_mtu(struct endpoint *endpoint, const struct path *path)
{
    char ends[ENDPOINT_TEXT_SIZE];

    if (contact_of(endpoint)->spurious_timeouts < 2 * MAX_TIMEOUT_BOOST ||
        path->gid_kind == GID_INFINIBAND || path_local(endpoint, path)->mtu <= IBV_MTU_1024)
        return false;
    transport_report(endpoint->transport,
                     "the path between %s answers small packets, yet keeps timing out. An MTU of "
                     "1024 is used; check that of each switch and router on the way.",
                     endpoint_describe(endpoint, path, ends));
    return true;
}
