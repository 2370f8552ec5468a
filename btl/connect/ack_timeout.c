#include "btl/connect/ack_timeout.h"

#include "btl/peer/path.h"

/* A path that answers this soon after a timeout was congested, not dead. */
#define FALSE_ALARM_WINDOW (100 * MILLISECOND)
enum { MAX_TIMEOUT_BOOST = 3, MAX_TIMEOUT = 31 };

uint8_t timeout_choose(struct endpoint *endpoint, struct link *link)
{
    struct contact *contact = contact_of(endpoint);
    uint64_t now = transport_now(endpoint->transport);
    uint32_t timeout = endpoint->transport->config.timeout;

    if (now - contact->false_alarm_at > FAULT_MEMORY)
        contact->false_alarms = 0;
    if (link->timed_out_at && now - link->timed_out_at < FALSE_ALARM_WINDOW) {
        contact->false_alarms++;
        contact->false_alarm_at = now;
    }
    link->timed_out_at = 0;
    if (timeout > 0)
        timeout += MIN(contact->false_alarms / 2, MAX_TIMEOUT_BOOST);
    return MIN(timeout, (uint32_t)MAX_TIMEOUT);
}

/* Where even the longest timeout keeps running out on a path that answers, a hop may be narrow. */
bool timeout_suggests_small_mtu(struct endpoint *endpoint, const struct path *path)
{
    char ends[ENDPOINT_TEXT_SIZE];

    if (contact_of(endpoint)->false_alarms < 2 * MAX_TIMEOUT_BOOST ||
        path->gid_kind == GID_INFINIBAND || path_local(endpoint, path)->mtu <= IBV_MTU_1024)
        return false;
    transport_report(endpoint->transport,
                     "the path between %s answers small packets, yet keeps timing out. An MTU of "
                     "1024 is used; check that of each switch and router on the way.",
                     endpoint_describe(endpoint, path, ends));
    return true;
}
