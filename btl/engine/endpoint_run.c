/* Driving one endpoint through the layers: for the client's calls, the run queue and the tick. */
#include <errno.h>

#include "btl/connect/contact.h"
#include "btl/connect/outage.h"
#include "btl/connect/packet.h"
#include "btl/connect/repair.h"
#include "btl/connect/retire.h"
#include "btl/engine/engine.h"
#include "btl/message/disconnect.h"
#include "btl/message/reassembly.h"
#include "btl/message/send.h"
#include "btl/peer/peer_table.h"
#include "btl/peer/schedule.h"
#include "btl/rma/atomic.h"
#include "btl/rma/atomic_requester.h"
#include "btl/rma/atomic_responder.h"
#include "btl/rma/rdma.h"

/* First contact starts here, and not in the next progress call, which may be long in coming. */
bool send_start(struct endpoint *endpoint, struct send_request *send)
{
    if (send_enqueue(endpoint, send))
        return true;
    endpoint_connect(endpoint, false);
    return false;
}

bool transfer_start(struct endpoint *endpoint, struct transfer *transfer)
{
    if (!transfer_enqueue(endpoint, transfer))
        return false;
    if (transfer->length > 0)
        endpoint_connect(endpoint, transfer->length >= STRIPE_FROM);
    if (endpoint_is_over(endpoint))
        endpoint_request_tick(endpoint);
    rdma_flush(endpoint);
    return true;
}

void transport_abandon_peer(struct transport *transport, uint64_t name)
{
    struct endpoint *endpoint = peer_table_find(transport, name);

    if (!endpoint)
        return;
    send_stall(endpoint);
    endpoint_enter(endpoint, ENDPOINT_DEAD);
}

void endpoint_run(struct endpoint *endpoint)
{
    if (!endpoint_is_over(endpoint))
        repair_run(endpoint);
    if (!endpoint_is_over(endpoint))
        retire_run(endpoint);
    if (endpoint_is_over(endpoint)) {
        send_stall(endpoint);
        endpoint_request_tick(endpoint);
        return;
    }
    send_flush(endpoint);
    atomics_run(endpoint);
    rdma_flush(endpoint);
    if (send_has_queued(endpoint))
        endpoint_connect(endpoint, false);
    if (outage_follow_atomic(endpoint))
        path_search_restart(endpoint);
    disconnect_run(endpoint);
}

void endpoint_close_atomic_qps(struct endpoint *endpoint, const struct adapter *adapter)
{
    atomic_requester_close(endpoint, adapter);
    atomic_responder_close(endpoint, adapter);
}

static void empty_parts(struct endpoint *endpoint)
{
    ASSERT(conn_set_of(endpoint)->draining == 0 && !stream_of(endpoint)->ring);
    send_discard(endpoint);
    transfers_discard(endpoint);
    rail_pairs_free(endpoint);
    packet_forget_paths(endpoint, EVERY_REMOTE_RAIL);
    path_search_stop(endpoint);
    reassembly_free(endpoint);
}

void endpoint_destroy(struct endpoint *endpoint)
{
    empty_parts(endpoint);
    peer_table_remove(endpoint);
}

/* Returns whether nothing is left: no adapter may touch a buffer once its owner has it back. */
static bool tear_down(struct endpoint *endpoint)
{
    repair_close_all(endpoint);
    endpoint_close_atomic_qps(endpoint, NULL);
    endpoint_report_failure(endpoint);
    if (conn_set_of(endpoint)->draining > 0)
        return false;
    transfers_fail(endpoint);
    /* A peer that has disconnected has received all that it wanted. */
    send_finish_all(endpoint, endpoint->state == ENDPOINT_DEAD ? EHOSTUNREACH : 0);
    return true;
}

static bool is_unused(const struct endpoint *endpoint)
{
    return endpoint->holders == 0 && SLIST_EMPTY(rail_pairs_of(endpoint)) &&
           !path_search_of(endpoint)->is_wanted && !endpoint->is_runnable &&
           !endpoint->is_on_tick_list;
}

void endpoint_tick(struct endpoint *endpoint)
{
    ring_close_if_returned(endpoint);
    if (!endpoint_is_over(endpoint)) {
        ack_tick(endpoint);
        endpoint_run(endpoint);
    } else if (!tear_down(endpoint)) {
        endpoint_request_tick(endpoint);
    } else if (endpoint->state == ENDPOINT_DISCONNECTED && !endpoint->transport->shutting_down) {
        empty_parts(endpoint);
        contact_reset(endpoint);
        endpoint_reopen(endpoint);
        /* It may still be in the run queue, so the next tick sees whether it is unused. */
        endpoint_request_tick(endpoint);
    }
    if (is_unused(endpoint))
        endpoint_destroy(endpoint);
}
