#include "btl/rma/atomic_requester.h"

#include <inttypes.h>
#include <stdlib.h>

#include "async/apm.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/peer/schedule.h"

enum { MAX_FAILURES_AHEAD_OF_NEED = 3, MAX_SHORTAGES = SHORTAGE_LIMIT / ATOMIC_RETRY_PAUSE };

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
void requester_fail(struct atomic_requester *requester, const char *cause)
{
    struct endpoint *endpoint = requester->end.endpoint;
    struct atomic_qps *qps = atomic_qps_of(endpoint);
    char ends[ENDPOINT_TEXT_SIZE];

    if (requester->state >= REQUESTER_FAILED)
        return;
    if (requester->unanswered.count > 0 && !requester->is_troubled)
        transport_report(
            endpoint->transport, "atomics between %s failed (%s). They will be resumed.",
            endpoint_describe(endpoint, &requester->end.paths[requester->path], ends), cause);
    requester->state = requester->unanswered.count > 0 ? REQUESTER_FAILED : REQUESTER_REFUSED;
    requester->is_troubled = true;
    if (requester->state == REQUESTER_REFUSED) {
        qps->failures += qps->failures < UINT8_MAX;
        qps->failed_adapter = requester->remote_adapter;
    }
    requester->resets++;
    requester->retry_at = MAX(requester->retry_at,
                              transport_now(endpoint->transport) +
                                  (requester->state == REQUESTER_REFUSED ? ATOMIC_RETRY_PAUSE : 0));
    rail_suspect(rail_at(endpoint->transport, requester->end.paths[requester->path].local_rail));
    endpoint_schedule(endpoint);
}

void atomic_requester_note_error(struct qp_owner *owner, const char *cause)
{
    requester_fail(CONTAINER_OF(owner, struct atomic_requester, end.owner), cause);
}

static void note_shortage(struct atomic_requester *requester, const char *who)
{
    struct endpoint *endpoint = requester->end.endpoint;

    requester_fail(requester, "no queue pair");
    if (has_atomic_waiting(endpoint) && ++atomic_qps_of(endpoint)->shortages == MAX_SHORTAGES)
        endpoint_give_up(endpoint,
                         "%s cannot make a queue pair for atomics. Raise the memlock limit "
                         "(ulimit -l), or set btl_verbs_atomics=messages for the whole job.",
                         who);
}

/* As at first contact, a target that does not answer is most likely computing. */
void requester_await_accept(struct atomic_requester *requester)
{
    struct endpoint *endpoint = requester->end.endpoint;
    uint32_t limit = endpoint->transport->config.peer_timeout;
    uint64_t now = transport_now(endpoint->transport);
    char ends[ENDPOINT_TEXT_SIZE];

    if (!requester->needed_since)
        requester->needed_since = now;
    endpoint_request_tick(endpoint);
    if (limit && now - requester->needed_since >= limit * SECOND)
        endpoint_give_up(endpoint,
                         "an atomic has waited %" PRIu32 " s for the peer to enter MPI; "
                         "btl_verbs_peer_timeout sets this limit.",
                         limit);
    else if (!requester->wait_is_reported &&
             now - requester->needed_since >= QUIET_AT_FIRST_CONTACT)
        requester->wait_is_reported = transport_report(
            endpoint->transport,
            "the first atomic between %s waits for the peer to enter MPI. Nothing is lost.",
            endpoint_describe(endpoint, NULL, ends));
}

void requester_open(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct atomic_qps *qps = atomic_qps_of(endpoint);
    const struct apm_state *apm = &conn->queue->apm;

    /* With XRC, a connection can outlive the peer's GID. The peer would always refuse it. */
    if (conn->type->shares_qps && path_is_disowned(endpoint, &conn->path)) {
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
                                          .sl = conn->sl,
                                          .traffic_class = conn->traffic_class,
                                          .timeout = conn->timeout,
                                          .depth = MIN(conn->max_reads, conn->queue->depth),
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
        note_shortage(requester, "this rank");
        return;
    }
    send_control(endpoint, &(struct control){.type = CONTROL_ATOMIC_QP_REQUEST,
                                             .atomic_qp = {end->epoch,
                                                           end->qp->qp_num,
                                                           requester->psn,
                                                           end->mtu,
                                                           end->sl,
                                                           end->traffic_class,
                                                           end->depth,
                                                           end->path_count,
                                                           {end->paths[0], end->paths[1]}}});
}

/*
 * On the primary path, an alternate must be loaded first, even one that is dead: an armed responder
 * takes a packet from a QP without one for a request to migrate, and drops it.
 */
bool requester_connect(struct atomic_requester *requester, unsigned path)
{
    struct atomic_qp *end = &requester->end;

    requester->path = path;
    return atomic_qp_connect(end, path, requester->psn) == 0 &&
           (path == ALTERNATE_PATH || end->path_count == 1 || atomic_qp_load_alternate(end) == 0);
}

static void receive_accept(struct atomic_requester *requester,
                           const struct atomic_qp_params *target)
{
    struct atomic_qp *end = &requester->end;
    struct wr_head head = head_for(requester, (struct ibv_sge){0});

    end->remote_qpn = target->qpn;
    end->depth = MIN(end->depth, target->depth);
    end->path_count = atomic_qp_can_use(end, ALTERNATE_PATH) ? target->path_count : 1;
    requester->state = REQUESTER_PRIMING;
    if (!atomic_qp_can_use(end, PRIMARY_PATH) || atomic_qp_init(end, PRIMARY_PATH) != 0 ||
        !requester_connect(requester, PRIMARY_PATH) ||
        post_rdma(&head, IBV_WR_RDMA_WRITE, (struct wr_remote){0}) != 0)
        requester_fail(requester, "no connection");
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
            note_shortage(requester, "the peer");
        endpoint_schedule(endpoint);
    } else if (requester->state == REQUESTER_ASKED) {
        receive_accept(requester, &control->atomic_qp);
    }
}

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
bool requester_is_current(struct atomic_requester *requester)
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

void requester_close_if_useless(struct endpoint *endpoint)
{
    struct atomic_requester *requester = requester_of(endpoint);

    if (!requester || requester->unanswered.count > 0)
        return;
    if (requester->state == REQUESTER_REFUSED &&
        transport_now(endpoint->transport) < requester->retry_at)
        endpoint_request_tick(endpoint);
    else if (requester->state == REQUESTER_REFUSED || !requester_is_current(requester))
        atomic_requester_close(endpoint, NULL);
}

/* Making a responder takes the target's software, which surely runs while a window is created. */
void requester_open_ahead_of_need(struct endpoint *endpoint)
{
    struct atomic_qps *qps = atomic_qps_of(endpoint);
    struct conn *conn;

    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry)
        if (conn_is_usable(conn) &&
            (path_remote(endpoint, &conn->path)->flags & RAIL_SERVES_ATOMICS))
            break;
    if (!conn || qps->failures >= MAX_FAILURES_AHEAD_OF_NEED || conn->max_reads == 0 ||
        !adapter_has_atomics(conn->adapter))
        return;
    requester_open(conn);
}
