/* Making a peer's connections ahead of need, while that peer is known to be calling progress. */
#include "btl/engine/engine.h"

#include "btl/rma/atomic_requester.h"

/* About a second. A rail that has not connected by then most likely has no path. */
enum { MOST_ROUNDS = 7 };

static bool seeks_other_rails(const struct endpoint *endpoint)
{
    const struct path_search *search = path_search_of(endpoint);

    return search->is_timed && search->round < MOST_ROUNDS;
}

bool endpoint_prepare_for_windows(struct endpoint *endpoint)
{
    if (endpoint->state != ENDPOINT_OPEN)
        return true;
    endpoint_connect(endpoint, true);
    if (SLIST_EMPTY(&conn_set_of(endpoint)->ready))
        return false;
    /* None is made if the peer serves atomics by message, or after a few have failed. */
    if (!requester_of(endpoint))
        requester_open_ahead_of_need(endpoint);
    if (requester_of(endpoint))
        return requester_of(endpoint)->state == REQUESTER_READY;
    /* The adapter that serves atomics may be on a rail that is still connecting. */
    return !seeks_other_rails(endpoint);
}
