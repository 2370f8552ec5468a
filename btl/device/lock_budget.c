#include "btl/device/lock_budget.h"

#include <errno.h>
#include <unistd.h>

#include "btl/device/device_set.h"

enum {
    RESERVE_SHARE = 8,
    LARGEST_RESERVE = 16 * MIB,
    FEWEST_PEERS = 16,
    MIDDLE_SEND_DEPTH = 32,
    SMALLEST_SEND_DEPTH = 16, /* one page */
};

static struct lock_budget *budget_of(const struct transport *transport)
{
    return &devices_of(transport)->lock_budget;
}

static uint64_t bytes_in_use(const struct transport *transport)
{
    uint64_t bytes = transport->counters[COUNTER_PINNED];

    FOR_EACH_ADAPTER (adapter, transport)
        bytes += budget_of(transport)->qp_bytes[adapter->index] +
                 (adapter->cq.verbs ? (uint64_t)adapter->cq.verbs->cqe * adapter->cq.cqe_size : 0);
    return bytes;
}

static uint64_t reserve_share(const struct transport *transport)
{
    return MIN(transport->memlock_limit / RESERVE_SHARE, (uint64_t)LARGEST_RESERVE);
}

/*
 * For the QPs of later connections, for send buffers of peers that hold none, and for a failover to
 * each adapter that is not yet in use.
 */
static uint64_t reserve_for_connections(const struct transport *transport)
{
    uint64_t peers = MAX(transport->peer_count, (unsigned)FEWEST_PEERS);
    uint64_t bytes = MIN(peers * MIDDLE_SEND_DEPTH * SEND_WQE_SIZE, reserve_share(transport));

    FOR_EACH_ADAPTER (adapter, transport) {
        if (adapter->state == ADAPTER_STARTED)
            bytes +=
                (uint64_t)devices_of(transport)->large_buffers.chunk_buffers * LARGE_BUFFER_SIZE;
        else if (adapter_has_worked(adapter))
            bytes += adapter_start_bytes(adapter);
    }
    return bytes;
}

/* A privileged process may pass its limit, and only an attempt to pass it can tell. */
static bool limit_binds(const struct adapter *adapter)
{
    const struct transport *transport = adapter->transport;
    struct lock_budget *budget = budget_of(transport);
    uint64_t pinned = MIN(transport->counters[COUNTER_PINNED], transport->memlock_limit);

    if (budget->limit == LIMIT_UNTRIED)
        budget->limit = memlock_try(adapter->pd, transport->memlock_limit - pinned + getpagesize(),
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)
                            ? LIMIT_IS_WAIVED
                            : LIMIT_BINDS;
    return budget->limit == LIMIT_BINDS;
}

bool lock_budget_fit_buffers(struct adapter *adapter, uint64_t bytes)
{
    struct transport *transport = adapter->transport;
    uint64_t limit = transport->memlock_limit;

    if (limit == UINT64_MAX)
        return true;
    bytes += reserve_for_connections(transport);
    while (bytes_in_use(transport) + bytes > limit && limit_binds(adapter)) {
        errno = ENOMEM;
        if (bytes > limit || !regions_reclaim(transport))
            return false;
    }
    return true;
}

/*
 * A window cannot be reclaimed. So the user's memory also leaves room for more buffers, and for an
 * adapter that has had no cable so far.
 */
bool lock_budget_fit_user(struct adapter *adapter, uint64_t bytes)
{
    FOR_EACH_ADAPTER (each, adapter->transport)
        if (!adapter_has_worked(each))
            bytes += adapter_start_bytes(each);
    return lock_budget_fit_buffers(adapter, bytes + reserve_share(adapter->transport));
}

unsigned lock_budget_send_depth(struct adapter *adapter)
{
    uint64_t used = budget_of(adapter->transport)->qp_bytes[adapter->index];
    uint64_t share = lock_budget_share(adapter->transport);
    unsigned depth = used < share / 2 ? adapter->sizes.send_depth
                     : used < share   ? MIDDLE_SEND_DEPTH
                                      : SMALLEST_SEND_DEPTH;

    if (!lock_budget_fit_buffers(adapter, (uint64_t)depth * SEND_WQE_SIZE))
        depth = SMALLEST_SEND_DEPTH;
    return MIN(depth, adapter->sizes.send_depth);
}

void lock_budget_count_qp(const struct adapter *adapter, unsigned depth, int change)
{
    int64_t bytes = (int64_t)align_up((size_t)depth * SEND_WQE_SIZE, getpagesize());

    budget_of(adapter->transport)->qp_bytes[adapter->index] += change * bytes;
    transport_count_qps(adapter->transport, change);
}
