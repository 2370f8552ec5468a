#include "btl/rma/atomic_requester.h"

#include <stdlib.h>

#include "async/apm.h"
#include "btl/core/wr_id.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/peer/schedule.h"
#include "btl/rma/transfer.h"

enum {
    MAX_FAILED_RESETS = 8,
    /* After a connect has blocked and failed, we wait so many times as long as it blocked. */
    CONNECT_PAUSE_FACTOR = 4,
};

enum requester_state {
    REQUESTER_ASKED,
    /* A write of no bytes is under way. It arms APM, and tests the path with nothing at stake. */
    REQUESTER_PRIMING,
    REQUESTER_READY,
    REQUESTER_FAILED,  /* with atomics unanswered, to be resumed */
    REQUESTER_REFUSED, /* with none: to be replaced after a pause */
};

struct atomic_requester {
    struct atomic_qp end;
    enum requester_state state;
    uint32_t key;      /* for WR ids */
    uint32_t resets;   /* likewise, to tell old CQEs from new */
    uint32_t psn;      /* of the first unanswered WR */
    uint32_t conn_key; /* the connection that it was modelled on */
    uint8_t remote_adapter, failed_resets;
    uint8_t path;           /* that the QP runs on, as far as we know */
    bool offered_alternate; /* even if the target did not load it */
    bool is_lost;           /* the responder is gone, or out of reach for good */
    bool is_troubled;       /* nothing has completed since a failure */
    uint64_t retry_at;
    struct rdma_queue unanswered;
};

static struct atomic_requester *requester_of(const struct endpoint *endpoint)
{
    return atomic_qps_of(endpoint)->requester;
}

static struct transfer_set *set_of(const struct atomic_requester *requester)
{
    return requester->end.adapter->transport->layers.transfers;
}

/* The connection that the requester was modelled on, or NULL if that is gone. */
static struct conn *model_of(const struct atomic_requester *requester)
{
    return idmap_find(&conns_of(requester->end.adapter->transport)->keys, requester->conn_key);
}

static const char *rail_name_of(const struct atomic_requester *requester)
{
    return rail_name(rail_at(requester->end.adapter->transport,
                             requester->end.paths[requester->path].local_rail));
}

void atomic_requester_close(struct endpoint *endpoint, const struct adapter *adapter)
{
    struct atomic_requester *requester = requester_of(endpoint);

    if (!requester || (adapter && requester->end.adapter != adapter))
        return;
    if (requester->unanswered.count > 0)
        endpoint_give_up(endpoint,
                         "a hardware atomic was in flight on %s, and cannot be resumed: an adapter "
                         "was reset, a queue pair destroyed or an address changed. Nothing can "
                         "tell whether it took effect. With btl_verbs_atomics=messages, atomics "
                         "survive this.",
                         rail_name_of(requester));
    atomic_qp_destroy(&requester->end);
    transfers_take_back(endpoint, &requester->unanswered);
    idmap_remove(&set_of(requester)->requester_keys, requester->key);
    free(requester);
    atomic_qps_of(endpoint)->requester = NULL;
    endpoint_schedule(endpoint);
}

/* Only marks the fault. The endpoint's next turn acts on it. */
static void fail(struct atomic_requester *requester, const char *cause)
{
    struct endpoint *endpoint = requester->end.endpoint;
    char ends[ENDPOINT_TEXT_SIZE];

    if (requester->state >= REQUESTER_FAILED)
        return;
    if (requester->unanswered.count > 0 && !requester->is_troubled)
        transport_report(
            endpoint->transport, "atomics between %s failed (%s). They will be resumed.",
            endpoint_describe(endpoint, &requester->end.paths[requester->path], ends), cause);
    requester->state = requester->unanswered.count > 0 ? REQUESTER_FAILED : REQUESTER_REFUSED;
    requester->is_troubled = true;
    requester->resets++;
    requester->retry_at = MAX(requester->retry_at,
                              transport_now(endpoint->transport) +
                                  (requester->state == REQUESTER_REFUSED ? ATOMIC_RETRY_PAUSE : 0));
    rail_suspect(rail_at(endpoint->transport, requester->end.paths[requester->path].local_rail));
    endpoint_schedule(endpoint);
}

void atomic_requester_note_error(struct qp_owner *owner, const char *cause)
{
    fail(CONTAINER_OF(owner, struct atomic_requester, end.owner), cause);
}

/* Making a requester */

static void ask_for_responder(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct atomic_qps *qps = atomic_qps_of(endpoint);
    const struct apm_state *apm = &conn->queue->apm;

    /* With XRC, a connection can outlive the peer's GID. The peer would always refuse it. */
    if (path_is_disowned(endpoint, &conn->path)) {
        conn_fail_quietly(conn);
        return;
    }

    struct atomic_requester *requester = qps->requester = malloc(sizeof *requester);
    if (!requester) {
        endpoint_give_up(endpoint, "out of memory.");
        return;
    }
    *requester =
        (struct atomic_requester){.end = {.owner.kind = OWNER_ATOMIC_REQUESTER,
                                          .endpoint = endpoint,
                                          .adapter = conn->adapter,
                                          .epoch = ++qps->last_epoch,
                                          .mtu = conn->mtu,
                                          .timeout = conn->timeout,
                                          .depth = MIN(conn->max_reads, conn->adapter->send_depth),
                                          .path_count = 1 + apm->is_loaded,
                                          .paths = {conn->path, apm->path}},
                                  .psn = async_random(endpoint->transport->base) & PSN_MASK,
                                  .conn_key = conn->key,
                                  .remote_adapter = path_remote(endpoint, &conn->path)->adapter,
                                  .offered_alternate = apm->is_loaded};
    STAILQ_INIT(&requester->unanswered.frags);

    struct atomic_qp *end = &requester->end;
    requester->key = idmap_insert(&set_of(requester)->requester_keys, requester);
    if (!requester->key || !atomic_qp_create(end)) {
        fail(requester, "no queue pair");
        return;
    }
    send_control(endpoint, &(struct control){.type = CONTROL_ATOMIC_QP_REQUEST,
                                             .atomic_qp = {end->epoch,
                                                           end->qp->qp_num,
                                                           requester->psn,
                                                           end->mtu,
                                                           end->depth,
                                                           end->path_count,
                                                           {end->paths[0], end->paths[1]}}});
}

static struct wr_head head_for(const struct atomic_requester *requester, struct ibv_sge local)
{
    return (struct wr_head){.qp = requester->end.qp,
                            .id = wr_id_make(WR_ATOMIC, requester->key, requester->resets),
                            .local = local,
                            .flags = IBV_SEND_SIGNALED};
}

/*
 * On the primary path, the alternate must be loaded before the first packet: an armed responder
 * takes a packet from a QP without one for a request to migrate, and drops it.
 */
static bool connect_over(struct atomic_requester *requester, unsigned path)
{
    const struct atomic_qp *end = &requester->end;

    requester->path = path;
    return atomic_qp_connect(end, path, requester->psn) == 0 &&
           (path == ALTERNATE_PATH || !atomic_qp_can_use(end, ALTERNATE_PATH) ||
            atomic_qp_load_alternate(end) == 0);
}

static void receive_accept(struct atomic_requester *requester,
                           const struct atomic_qp_params *target)
{
    struct atomic_qp *end = &requester->end;
    struct wr_head head = head_for(requester, (struct ibv_sge){0});

    end->remote_qpn = target->qpn;
    end->depth = MIN(end->depth, target->depth);
    end->path_count = MIN(end->path_count, target->path_count);
    requester->state = REQUESTER_PRIMING;
    if (!atomic_qp_can_use(end, PRIMARY_PATH) || atomic_qp_init(end, PRIMARY_PATH) != 0 ||
        !connect_over(requester, PRIMARY_PATH) ||
        post_rdma(&head, IBV_WR_RDMA_WRITE, (struct wr_remote){0}) != 0)
        fail(requester, "no connection");
}

void atomic_requester_receive(struct endpoint *endpoint, const struct control *control)
{
    struct atomic_requester *requester = requester_of(endpoint);

    if (!requester || requester->end.epoch != control->atomic_qp.epoch)
        return;
    if (control->type == CONTROL_ATOMIC_QP_LOST) {
        /* Unanswered atomics are left to complete or to time out, as their replies may be near. */
        requester->is_lost = true;
        if (requester->state == REQUESTER_ASKED)
            fail(requester, "refused");
        endpoint_schedule(endpoint);
    } else if (requester->state == REQUESTER_ASKED) {
        receive_accept(requester, &control->atomic_qp);
    }
}

/* Following the connection */

/* Has the QP take its alternate path too, if the adapter has not done so. Returns success. */
static bool migrate(struct atomic_requester *requester)
{
    const struct atomic_qp *end = &requester->end;
    struct apm_status status;

    if (requester->state != REQUESTER_READY || apm_query(end->qp, &status) != 0 ||
        !(path_is_at(end->endpoint, &end->paths[ALTERNATE_PATH], &status.path) ||
          (status.armed && apm_migrate(end->qp) == 0)))
        return false;
    requester->path = ALTERNATE_PATH;
    return true;
}

/*
 * An atomic on a dead path would have to wait for that very path. So the requester takes new ones
 * only while the connection that it was modelled on lives, and runs where that one does.
 */
static bool is_current(struct atomic_requester *requester)
{
    const struct atomic_qp *end = &requester->end;
    const struct conn *conn = model_of(requester);

    if (requester->is_lost || !conn || !conn_is_usable(conn))
        return false;
    if (!path_equal(&conn->path, &end->paths[requester->path]) &&
        !(end->path_count > 1 && path_equal(&conn->path, &end->paths[ALTERNATE_PATH]) &&
          migrate(requester)))
        return false;

    const struct apm_state *apm = &conn->queue->apm;
    return !apm->is_loaded || (requester->path == PRIMARY_PATH && requester->offered_alternate &&
                               path_equal(&apm->path, &end->paths[ALTERNATE_PATH]));
}

static void close_if_useless(struct endpoint *endpoint)
{
    struct atomic_requester *requester = requester_of(endpoint);

    if (!requester || requester->unanswered.count > 0)
        return;
    if (requester->state == REQUESTER_REFUSED &&
        transport_now(endpoint->transport) < requester->retry_at)
        endpoint_request_tick(endpoint);
    else if (requester->state == REQUESTER_REFUSED || !is_current(requester))
        atomic_requester_close(endpoint, NULL);
}

/* Posting */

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
        fail(requester, "the send queue refused a request");
}

bool atomic_requester_post(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct transport *transport = endpoint->transport;

    if (!can_issue_atomics(conn))
        return false;
    close_if_useless(endpoint);
    if (!requester_of(endpoint))
        ask_for_responder(conn);

    struct atomic_requester *requester = requester_of(endpoint);
    if (!requester || requester->state != REQUESTER_READY ||
        requester->unanswered.count == requester->end.depth ||
        (requester->unanswered.count > 0 && !is_current(requester)) ||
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

void atomic_requester_complete(struct transport *transport, const struct ibv_wc *wc)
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
        fail(requester, ibv_wc_status_str(wc->status));
        return;
    }
    requester->psn = (requester->psn + 1) & PSN_MASK;
    if (requester->state == REQUESTER_READY) {
        const struct rdma_frag *frag = STAILQ_FIRST(&requester->unanswered.frags);

        atomic_copy_result(requester->end.adapter, frag->result->data, frag->transfer->local);
        transfers_finish_oldest(&requester->unanswered);
    }
    if (requester->is_troubled || transfers_are_waiting(endpoint) ||
        (requester->unanswered.count == 0 && !is_current(requester)))
        endpoint_schedule(endpoint);
    requester->state = REQUESTER_READY;
    requester->is_troubled = false;
    atomic_qps_of(endpoint)->refused_conn_key = 0;
}

/* Resuming */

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
    if (connect_over(requester, path))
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

/* Making a responder takes the target's software, which surely runs while a window is created. */
static void ask_ahead_of_need(struct endpoint *endpoint)
{
    struct atomic_qps *qps = atomic_qps_of(endpoint);
    struct conn *conn;

    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry)
        if (conn_is_usable(conn) &&
            (path_remote(endpoint, &conn->path)->flags & RAIL_SERVES_ATOMICS))
            break;
    if (!conn || conn->key == qps->refused_conn_key || conn->max_reads == 0 ||
        !adapter_has_atomics(conn->adapter))
        return;
    ask_for_responder(conn);
}

void atomic_requester_run(struct endpoint *endpoint)
{
    struct atomic_requester *requester = requester_of(endpoint);

    if (requester && requester->state == REQUESTER_REFUSED) {
        atomic_qps_of(endpoint)->refused_conn_key = requester->conn_key;
        atomic_qps_of(endpoint)->refused_adapter = requester->remote_adapter;
    }
    if (requester && requester->state == REQUESTER_FAILED) {
        uint64_t now = transport_now(endpoint->transport);

        endpoint_request_tick(endpoint);
        if (requester->is_lost)
            atomic_requester_close(endpoint, NULL);
        else if (now >= requester->retry_at)
            resume(requester, now);
        return;
    }
    close_if_useless(endpoint);
    if (!requester_of(endpoint) && devices_of(endpoint->transport)->has_windows &&
        endpoint->state == ENDPOINT_OPEN)
        ask_ahead_of_need(endpoint);
}

unsigned atomic_requester_blocked_on(const struct endpoint *endpoint)
{
    const struct atomic_qps *qps = atomic_qps_of(endpoint);
    const struct atomic_requester *requester = qps->requester;
    const struct rdma_frag *next = STAILQ_FIRST(&transfers_of(endpoint)->waiting);

    if (requester && requester->is_troubled && requester->unanswered.count > 0)
        return requester->remote_adapter + 1;
    return qps->refused_conn_key && next && transfer_is_atomic(next->transfer)
               ? qps->refused_adapter + 1
               : 0;
}
