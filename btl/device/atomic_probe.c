#include "btl/device/atomic_probe.h"

#include <byteswap.h>
#include <sched.h>
#include <string.h>

#include "btl/peer/path.h"

/* The adapter talks only to itself here, so the wait is short, and for no peer. */
enum { MOST_POLLS = 20000, TIMEOUT = 14, MOST_TESTS = 20 };
#define TEST_INTERVAL (500 * MILLISECOND)
#define INITIAL_VALUE UINT64_C(0x0102030405060708)

static bool connect_to_itself(struct ibv_qp *qp, const struct rail *rail)
{
    const struct transport *transport = rail->adapter->transport;
    const struct gid *gid = &rail->port.gids[0].gid;
    const struct path path = {rail->index, rail->index, 0, gid->kind, gid->value, gid->value};
    const struct qp_connect_attr pair = {
        .path = path_attributes_to(transport, &path, &rail->published->address),
        .remote_qpn = qp->qp_num,
        .mtu = IBV_MTU_256,
        .reads_out = 1,
        .reads_in = 1,
        .timeout = TIMEOUT,
    };

    return qp_init(qp, rail->number, rail->port.pkey_index, true) == 0 &&
           qp_connect(qp, &pair) == 0;
}

static enum atomic_support add_one(struct ibv_qp *qp, const struct ibv_mr *mr)
{
    volatile uint64_t *words = mr->addr;
    struct ibv_sge result = {(uintptr_t)&words[1], sizeof *words, mr->lkey};
    struct ibv_send_wr *bad,
        request = {
            .sg_list = &result,
            .num_sge = 1,
            .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.atomic = {.remote_addr = (uintptr_t)words, .compare_add = 1, .rkey = mr->rkey},
        };
    struct ibv_wc wc;
    int count = 0;

    words[0] = INITIAL_VALUE;
    if (ibv_post_send(qp, &request, &bad) != 0)
        return ATOMIC_SUPPORT_NONE;
    for (int i = 0; i < MOST_POLLS && !(count = ibv_poll_cq(qp->send_cq, 1, &wc)); i++)
        sched_yield();
    if (count <= 0 || wc.status == IBV_WC_RETRY_EXC_ERR || wc.status == IBV_WC_WR_FLUSH_ERR)
        return ATOMIC_SUPPORT_UNKNOWN;
    if (wc.status != IBV_WC_SUCCESS || words[0] != INITIAL_VALUE + 1)
        return ATOMIC_SUPPORT_NONE;
    if (words[1] == INITIAL_VALUE)
        return ATOMIC_SUPPORT_NATIVE;
    return words[1] == bswap_64(INITIAL_VALUE) ? ATOMIC_SUPPORT_SWAPPED : ATOMIC_SUPPORT_NONE;
}

static enum atomic_support self_test(const struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    enum atomic_support support = ATOMIC_SUPPORT_UNKNOWN;
    struct region *words = region_allocate(adapter->transport, 2 * sizeof(uint64_t),
                                           IBV_ACCESS_REMOTE_ATOMIC, adapter);
    struct ibv_cq *cq = words ? ibv_create_cq(adapter->context, 2, NULL, NULL, 0) : NULL;
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = cq ? ibv_create_qp(adapter->pd, &wanted) : NULL;

    if (qp && connect_to_itself(qp, rail))
        support = add_one(qp, words->mrs[adapter->index]);
    if (qp)
        ibv_destroy_qp(qp);
    if (cq)
        ibv_destroy_cq(cq);
    if (words)
        region_close(adapter->transport, words);
    return support;
}

enum atomic_support atomic_support_of(struct adapter *adapter)
{
    const struct transport *transport = adapter->transport;

    if (adapter->abilities.attributes.atomic_cap == IBV_ATOMIC_NONE)
        return ATOMIC_SUPPORT_NONE;
    if (adapter->atomic_support || transport_now(transport) < adapter->atomic_test_at)
        return adapter->atomic_support;
    for (unsigned i = 0; i < transport->rail_count && !adapter->atomic_support; i++) {
        const struct rail *rail = &transport->rails[i];

        if (rail->adapter == adapter && rail_works(rail))
            adapter->atomic_support =
                port_is_limited_member(&rail->port) ? ATOMIC_SUPPORT_UNPROVEN : self_test(rail);
    }
    adapter->atomic_test_at = transport_now(transport) + TEST_INTERVAL;
    if (!adapter->atomic_support && ++adapter->atomic_tests == MOST_TESTS)
        adapter->atomic_support = ATOMIC_SUPPORT_NONE;
    return adapter->atomic_support;
}

bool atomic_can_be_issued(struct conn *conn)
{
    enum atomic_support support = atomic_support_of(conn->adapter);

    if (support == ATOMIC_SUPPORT_NONE || conn->max_reads == 0)
        endpoint_give_up(conn->endpoint,
                         "the peer serves atomics in hardware, and %s cannot issue them. Set "
                         "btl_verbs_atomics=messages for the whole job.",
                         rail_name(conn->rail));
    else if (support == ATOMIC_SUPPORT_UNKNOWN)
        endpoint_request_tick(conn->endpoint);
    return support != ATOMIC_SUPPORT_UNKNOWN && !endpoint_is_over(conn->endpoint);
}

void atomic_copy_result(const struct adapter *adapter, const void *result, void *local)
{
    uint64_t value;

    memcpy(&value, result, sizeof value);
    if (adapter->atomic_support == ATOMIC_SUPPORT_SWAPPED)
        value = bswap_64(value);
    memcpy(local, &value, sizeof value);
}
