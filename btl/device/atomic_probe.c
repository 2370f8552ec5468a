#include "btl/device/atomic_probe.h"

#include <byteswap.h>
#include <string.h>

#include "btl/device/device_set.h"
#include "common/verbs/loopback.h"
#include "common/verbs/post.h"

enum { MOST_ATTEMPTS = 20 };
#define INITIAL_VALUE UINT64_C(0x0102030405060708)

static enum atomic_support add_one(struct ibv_qp *qp, const struct ibv_mr *mr)
{
    volatile uint64_t *words = mr->addr;
    struct wr_head head = {.qp = qp,
                           .local = {(uintptr_t)&words[1], sizeof *words, mr->lkey},
                           .flags = IBV_SEND_SIGNALED};
    const struct wr_atomic add = {
        IBV_WR_ATOMIC_FETCH_AND_ADD, {(uintptr_t)words, mr->rkey}, .compare_add = 1};
    struct ibv_wc wc;

    words[0] = INITIAL_VALUE;
    if (post_atomic(&head, &add) != 0)
        return ATOMIC_SUPPORT_NONE;
    if (!loopback_wait(qp, &wc) || wc.status == IBV_WC_RETRY_EXC_ERR ||
        wc.status == IBV_WC_WR_FLUSH_ERR)
        return ATOMIC_SUPPORT_UNKNOWN;
    if (wc.status != IBV_WC_SUCCESS || words[0] != INITIAL_VALUE + 1)
        return ATOMIC_SUPPORT_NONE;
    if (words[1] == INITIAL_VALUE)
        return ATOMIC_SUPPORT_NATIVE;
    return words[1] == bswap_64(INITIAL_VALUE) ? ATOMIC_SUPPORT_SWAPPED : ATOMIC_SUPPORT_NONE;
}

static enum atomic_support probe_rail(const struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    struct region *words = region_allocate(adapter->transport, 2 * sizeof(uint64_t),
                                           IBV_ACCESS_REMOTE_ATOMIC, adapter);

    if (!words)
        return ATOMIC_SUPPORT_UNKNOWN;

    struct ibv_qp *qp =
        loopback_open(adapter->pd, &rail->port, (struct loopback_options){.allows_atomics = true});
    enum atomic_support support =
        qp ? add_one(qp, words->mrs[adapter->index]) : ATOMIC_SUPPORT_UNKNOWN;
    loopback_close(qp);
    region_close(adapter->transport, words);
    return support;
}

enum atomic_support atomic_support_of(struct adapter *adapter)
{
    struct atomic_probe *probe = &adapter->atomic_probe;

    if (!adapter_has_atomics(adapter))
        return ATOMIC_SUPPORT_NONE;
    if (probe->support || transport_now(adapter->transport) < probe->retry_at)
        return probe->support;
    FOR_EACH_RAIL (rail, adapter->transport)
        if (!probe->support && rail->adapter == adapter && rail_works(rail))
            probe->support =
                port_is_limited_member(&rail->port) ? ATOMIC_SUPPORT_UNPROVEN : probe_rail(rail);
    probe->retry_at = transport_now(adapter->transport) + ATOMIC_PROBE_INTERVAL;
    if (!probe->support && ++probe->attempts == MOST_ATTEMPTS)
        probe->support = ATOMIC_SUPPORT_NONE;
    return probe->support;
}

void atomic_copy_result(const struct adapter *adapter, const void *result, void *local)
{
    uint64_t value;

    memcpy(&value, result, sizeof value);
    if (adapter->atomic_probe.support == ATOMIC_SUPPORT_SWAPPED)
        value = bswap_64(value);
    memcpy(local, &value, sizeof value);
}
