#include "btl/rma/atomic.h"

#include "btl/message/send.h"
#include "btl/peer/schedule.h"
#include "btl/rma/atomic_requester.h"

enum {
    MAX_FAILED_RESETS = 8,
    /* After a connect has blocked and failed, we wait so many times as long as it blocked. */
    CONNECT_PAUSE_FACTOR = 4,
};

/* Whether the connection's adapter can post an atomic now. If never, the peer is given up. */
static bool can_issue_atomics(const struct conn *conn)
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

static void post_frag(struct atomic_requester *requester, const struct rdma_frag *frag)
{
    const struct transfer *transfer = frag->transfer;
    const struct send_buffer *result = frag->result;
    bool adds = transfer->kind == TRANSFER_FETCH_ADD;
    const struct wr_atomic atomic = {
        adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
        {transfer->remote, le64toh(transfer->handle.rkeys[requester->remote_adapter])},
        adds ? transfer->operand : transfer->compare,
        transfer->operand};
    struct wr_head head = head_for(
        requester, region_sge(result->region, requester->end.adapter, result->data, frag->length));

    /* After a post has failed, a later atomic would take the lost one's PSN. */
    if (requester->state == REQUESTER_READY && post_atomic(&head, &atomic) != 0)
        requester_fail(requester, "the send queue refused a request");
}

bool atomic_post_next(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct transport *transport = endpoint->transport;

    requester_close_if_useless(endpoint);
    /* A requester that was made ahead of need may lie on another adapter of ours. */
    if (requester_of(endpoint) && !(conn = model_of(requester_of(endpoint))))
        return false;
    if (!can_issue_atomics(conn))
        return false;
    if (!requester_of(endpoint))
        requester_open(conn);

    struct atomic_requester *requester = requester_of(endpoint);
    if (requester && requester->state == REQUESTER_ASKED)
        requester_await_accept(requester);
    if (!requester || requester->state != REQUESTER_READY ||
        requester->unanswered.count == requester->end.depth ||
        (requester->unanswered.count > 0 && !requester_is_current(requester)) ||
        !transfers_have_room_on(endpoint, requester->end.adapter))
        return false;

    struct send_buffer *result = buffer_get(transport, &devices_of(transport)->small_buffers);
    if (!result) {
        endpoint_request_tick(endpoint);
        return false;
    }

    struct rdma_frag *frag = transfers_take_frag(endpoint, SIZE_MAX);
    frag->result = result;
    transfers_add_posted(&requester->unanswered, requester->end.adapter, frag);
    transport_count(transport, COUNTER_ATOMICS);
    rail_count_bytes(rail_at(transport, requester->end.paths[requester->path].local_rail),
                     frag->length);
    post_frag(requester, frag);
    return true;
}

void atomic_complete(struct transport *transport, const struct ibv_wc *wc)
{
    struct atomic_requester *requester =
        idmap_find(&transport->layers.transfers->requester_keys, wr_id_key(wc->wr_id));

    if (!requester || wr_id_index(wc->wr_id) != (requester->resets & WR_INDEX_MASK))
        return;

    struct endpoint *endpoint = requester->end.endpoint;
    if (wc->status != IBV_WC_SUCCESS) {
        if (requester->state == REQUESTER_READY && status_is_bug(wc->status))
            endpoint_give_up_on_status(endpoint, rail_name_of(requester), wc->status);
        /* A connection that is idle on a dead path must not be the next requester's model too. */
        if (requester->state == REQUESTER_PRIMING && wc->status == IBV_WC_RETRY_EXC_ERR &&
            model_of(requester))
            conn_fail(model_of(requester), ibv_wc_status_str(wc->status));
        requester_fail(requester, ibv_wc_status_str(wc->status));
        return;
    }
    requester->psn = (requester->psn + 1) & PSN_MASK;
    if (requester->state == REQUESTER_READY) {
        const struct rdma_frag *frag = STAILQ_FIRST(&requester->unanswered.frags);

        atomic_copy_result(requester->end.adapter, frag->result->data, frag->transfer->local);
        transfers_finish_oldest(&requester->unanswered);
    }
    if (requester->is_troubled || transfers_are_waiting(endpoint) ||
        (requester->unanswered.count == 0 && !requester_is_current(requester)))
        endpoint_schedule(endpoint);
    requester->state = REQUESTER_READY;
    requester->is_troubled = false;
    atomic_qps_of(endpoint)->failures = atomic_qps_of(endpoint)->shortages = 0;
}

/* APM may have moved the responder, unknown to us, so the attempts take the two paths in turn. */
static bool choose_path(const struct atomic_requester *requester, unsigned *path)
{
    *path = !requester->path;
    if (!atomic_qp_can_use(&requester->end, *path))
        *path = requester->path;
    return atomic_qp_can_use(&requester->end, *path);
}

static bool reconnect(struct atomic_requester *requester, unsigned path, uint64_t now)
{
    const struct atomic_qp *end = &requester->end;

    if (qp_enter(end->qp, IBV_QPS_RESET) != 0 || atomic_qp_init(end, path) != 0) {
        /* Some drivers have no way back from RESET. */
        requester->is_lost |= ++requester->failed_resets == MAX_FAILED_RESETS;
        return false;
    }
    requester->failed_resets = 0;
    if (requester_connect(requester, path))
        return true;

    /* On RoCE a dead neighbour blocks for a second, so all peers share the pause after it. */
    uint64_t then = transport_now(end->adapter->transport);
    set_of(requester)->resume_at = then + CONNECT_PAUSE_FACTOR * (then - now);
    return false;
}

static void resume(struct atomic_requester *requester, uint64_t now)
{
    struct endpoint *endpoint = requester->end.endpoint;
    const struct rdma_frag *frag;
    unsigned path;

    requester->retry_at = now + ATOMIC_RETRY_PAUSE;
    /* Only the target can tell that the responder is beyond reach. */
    if (!send_has_queued(endpoint))
        send_control(endpoint, &(struct control){.type = CONTROL_ATOMIC_QP_CHECK,
                                                 .atomic_qp.epoch = requester->end.epoch});
    if (now < set_of(requester)->resume_at || !choose_path(requester, &path) ||
        !reconnect(requester, path, now))
        return;
    requester->state = REQUESTER_READY;
    STAILQ_FOREACH (frag, &requester->unanswered.frags, entry) {
        transport_count(endpoint->transport, COUNTER_REPLAYED);
        post_frag(requester, frag);
    }
}

void atomics_run(struct endpoint *endpoint)
{
    struct atomic_requester *requester = requester_of(endpoint);

    if (requester && requester->state == REQUESTER_FAILED) {
        uint64_t now = transport_now(endpoint->transport);

        endpoint_request_tick(endpoint);
        if (requester->is_lost)
            atomic_requester_close(endpoint, NULL);
        else if (now >= requester->retry_at)
            resume(requester, now);
        return;
    }
    requester_close_if_useless(endpoint);
    if (!requester_of(endpoint) && devices_of(endpoint->transport)->has_windows &&
        endpoint->state == ENDPOINT_OPEN)
        requester_open_ahead_of_need(endpoint);
}

unsigned atomics_blocked_on(const struct endpoint *endpoint)
{
    const struct atomic_qps *qps = atomic_qps_of(endpoint);
    const struct atomic_requester *requester = qps->requester;

    if (requester && requester->is_troubled && requester->unanswered.count > 0)
        return requester->remote_adapter + 1;
    return qps->failures > 0 && has_atomic_waiting(endpoint) ? qps->failed_adapter + 1 : 0;
}
