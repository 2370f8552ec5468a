#include "btl/rma/atomic_responder.h"

#include <stdlib.h>

#include "btl/conn/conn_qp.h"
#include "btl/message/send.h"

/* What a connected QP has fixed for good: its replies go wrong if one of these changes. */
struct reply_route {
    uint16_t remote_lid, pkey_index;
    uint8_t gid_index;
};

struct atomic_responder {
    struct atomic_qp end;
    struct reply_route routes[2];
    uint64_t unreachable_since; /* 0 while its addresses hold */
};

void atomic_responder_close(struct endpoint *endpoint, const struct adapter *adapter)
{
    struct atomic_qps *qps = atomic_qps_of(endpoint);

    if (!qps->responder || (adapter && qps->responder->end.adapter != adapter))
        return;
    atomic_qp_destroy(&qps->responder->end);
    free(qps->responder);
    qps->responder = NULL;
}

/* The path is usable. */
static struct reply_route route_of(const struct endpoint *endpoint, const struct path *path)
{
    const struct port *port = &rail_at(endpoint->transport, path->local_rail)->port;

    return (struct reply_route){path_remote(endpoint, path)->lid, port->pkey_index,
                                port_find_gid(port, &path->local_gid, path->gid_kind)->index};
}

static bool open_qp(struct atomic_responder *responder, uint32_t psn)
{
    struct atomic_qp *end = &responder->end;

    if (!adapter_is_open(end->adapter) || !adapter_has_atomics(end->adapter) || end->depth == 0 ||
        !atomic_qp_create(end) || atomic_qp_init(end, PRIMARY_PATH) != 0 ||
        atomic_qp_connect(end, PRIMARY_PATH, psn) != 0)
        return false;
    if (!atomic_qp_can_use(end, ALTERNATE_PATH) || atomic_qp_load_alternate(end) != 0)
        end->path_count = 1;
    for (unsigned i = 0; i < end->path_count; i++)
        responder->routes[i] = route_of(end->endpoint, &end->paths[i]);
    return true;
}

static struct atomic_responder *open_responder(struct endpoint *endpoint,
                                               const struct atomic_qp_params *origin)
{
    struct atomic_responder *responder =
        path_is_usable(endpoint, &origin->paths[PRIMARY_PATH]) ? malloc(sizeof *responder) : NULL;

    if (!responder)
        return NULL;

    struct adapter *adapter =
        rail_at(endpoint->transport, origin->paths[PRIMARY_PATH].local_rail)->adapter;
    responder->end = (struct atomic_qp){.owner.kind = OWNER_ATOMIC_RESPONDER,
                                        .endpoint = endpoint,
                                        .adapter = adapter,
                                        .epoch = origin->epoch,
                                        .remote_qpn = origin->qpn,
                                        .mtu = origin->mtu,
                                        .sl = origin->sl,
                                        .traffic_class = origin->traffic_class,
                                        .timeout = endpoint->transport->config.timeout,
                                        .depth = MIN(origin->depth, reads_accepted(adapter)),
                                        .path_count = origin->path_count,
                                        .paths = {origin->paths[0], origin->paths[1]}};
    responder->unreachable_since = 0;
    atomic_qps_of(endpoint)->responder = responder;
    if (!open_qp(responder, origin->psn))
        atomic_responder_close(endpoint, NULL);
    return atomic_qps_of(endpoint)->responder;
}

/* The origin asks only when it has no atomic unanswered, so the old responder can go. */
static void receive_request(struct endpoint *endpoint, const struct atomic_qp_params *origin)
{
    struct control answer = {.type = CONTROL_ATOMIC_QP_LOST, .atomic_qp = *origin};

    atomic_responder_close(endpoint, NULL);

    const struct atomic_responder *responder = open_responder(endpoint, origin);
    if (responder) {
        answer.type = CONTROL_ATOMIC_QP_ACCEPT;
        answer.atomic_qp.qpn = responder->end.qp->qp_num;
        answer.atomic_qp.depth = responder->end.depth;
        answer.atomic_qp.path_count = responder->end.path_count;
    }
    send_control(endpoint, &answer);
}

/* A port that does not work may yet return with its old addresses. */
static bool may_work_again(const struct atomic_responder *responder, unsigned index)
{
    const struct endpoint *endpoint = responder->end.endpoint;
    const struct path *path = &responder->end.paths[index];
    const struct rail_address *remote = path_remote(endpoint, path);
    const struct reply_route *was = &responder->routes[index];

    if (path_is_disowned(endpoint, path) ||
        ((remote->flags & RAIL_WORKS) && remote->lid != was->remote_lid))
        return false;
    if (!path_is_usable(endpoint, path))
        return !(path_local(endpoint, path)->flags & RAIL_WORKS);

    struct reply_route is = route_of(endpoint, path);
    return is.pkey_index == was->pkey_index && is.gid_index == was->gid_index;
}

static bool has_path(const struct atomic_responder *responder, const struct ibv_qp_attr *now)
{
    const struct atomic_qp *end = &responder->end;

    if (end->path_count == 1)
        return may_work_again(responder, PRIMARY_PATH);
    /* A QP that has migrated cannot go back, and only an armed one can migrate. */
    if (now->ah_attr.port_num == end->alternate.port_num &&
        now->ah_attr.dlid == end->alternate.dlid)
        return may_work_again(responder, ALTERNATE_PATH);
    return may_work_again(responder, PRIMARY_PATH) ||
           (now->path_mig_state == IBV_MIG_ARMED && may_work_again(responder, ALTERNATE_PATH));
}

static bool is_reachable(struct atomic_responder *responder)
{
    uint64_t time = transport_now(responder->end.adapter->transport);
    struct ibv_qp_init_attr unused;
    struct ibv_qp_attr now;

    /* The event that tells of an error can be lost. */
    if (ibv_query_qp(responder->end.qp, &now, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MIG_STATE,
                     &unused) != 0 ||
        now.qp_state != IBV_QPS_RTS)
        return false;
    /* A port can work for a while before DHCP or the subnet manager gives its address back. */
    if (has_path(responder, &now))
        responder->unreachable_since = 0;
    else if (!responder->unreachable_since)
        responder->unreachable_since = time;
    return !responder->unreachable_since ||
           time - responder->unreachable_since < ADDRESS_RETURN_LIMIT;
}

static void say_lost(struct endpoint *endpoint, uint32_t epoch)
{
    send_control(endpoint,
                 &(struct control){.type = CONTROL_ATOMIC_QP_LOST, .atomic_qp.epoch = epoch});
}

void atomic_responder_receive(struct endpoint *endpoint, const struct control *control)
{
    struct atomic_responder *responder = atomic_qps_of(endpoint)->responder;

    if (control->type == CONTROL_ATOMIC_QP_REQUEST)
        receive_request(endpoint, &control->atomic_qp);
    else if (!responder || responder->end.epoch != control->atomic_qp.epoch ||
             !is_reachable(responder))
        say_lost(endpoint, control->atomic_qp.epoch);
}

/* Told early, an origin that has no atomic unanswered loses nothing. */
void atomic_responder_note_error(struct qp_owner *owner)
{
    struct atomic_responder *responder = CONTAINER_OF(owner, struct atomic_responder, end.owner);

    /* The event for a failed migration is of the same kind, and leaves the QP running. */
    if (!is_reachable(responder))
        say_lost(responder->end.endpoint, responder->end.epoch);
}
