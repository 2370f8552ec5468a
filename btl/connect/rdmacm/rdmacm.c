#include "btl/connect/rdmacm/rdmacm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/connect/contact.h"
#include "btl/connect/handshake.h"
#include "btl/connect/rdmacm/listener.h"
#include "btl/connect/rdmacm/tcp_probe.h"
#include "btl/peer/path.h"

enum { ROUTE_MILLISECONDS = 2000 };

enum cm_state { CM_RESOLVING, CM_CONNECTING, CM_INCOMING, CM_ANSWERED };

struct cm_conn {
    struct cm_user user;
    struct conn *conn;
    struct rdma_cm_id *id;
    struct rdma_cm_id *far_end; /* the accepting id, when a process connects to itself */
    enum cm_state state;
    uint64_t heard_at; /* the last event */
    struct packet request;
    struct tcp_probe tcp_probe;
};

static struct cm_conn *cm_of(const struct conn *conn)
{
    return conn->connector_state;
}

static bool is_iwarp(const struct cm_conn *cm_conn)
{
    return cm_conn->conn->adapter->abilities.is_iwarp;
}

/* On iWARP, destroying an id blocks until the peer has answered its rdma_connect. */
static bool rdmacm_may_release(const struct conn *conn)
{
    return cm_of(conn)->state != CM_CONNECTING || !is_iwarp(cm_of(conn));
}

static void reject(struct rdma_cm_id *id)
{
    rdma_reject(id, NULL, 0);
    rdma_destroy_id(id);
}

static void rdmacm_release(struct conn *conn)
{
    struct cm_conn *cm_conn = cm_of(conn);

    tcp_probe_stop(&cm_conn->tcp_probe);
    if (cm_conn->far_end)
        rdma_destroy_id(cm_conn->far_end);
    if (cm_conn->state == CM_INCOMING)
        reject(cm_conn->id);
    else if (cm_conn->id)
        rdma_destroy_id(cm_conn->id);
    free(cm_conn);
    conn_set_connector_state(conn, NULL);
}

/*
 * Only on iWARP is the id the connection. Elsewhere the id is destroyed after the handshake. Doing
 * so after a fault would send from an address that is gone, which leaves Soft-RoCE's rdma_cm deaf.
 */
static void release_if_done(struct conn *conn)
{
    if (cm_of(conn) && conn->state == CONN_READY && !is_iwarp(cm_of(conn)))
        rdmacm_release(conn);
}

static void rdmacm_note_ready(struct conn *conn)
{
    /* The requester is ready first, so it waits for the accepter to disconnect. */
    if (cm_of(conn)->request.type != PACKET_REQUEST)
        release_if_done(conn);
}

/* Before the connection is ready, the user is told nothing, and the search tries again. */
static void give_up(struct conn *conn, const char *cause)
{
    char ends[ENDPOINT_TEXT_SIZE];

    log_verbose(&conn->adapter->transport->log, "rdma_cm's connection between %s ended: %s",
                endpoint_describe(conn->endpoint, &conn->path, ends), cause);
    conn_fail(conn, cause);
}

/* Gives rdma_connect or rdma_accept our half of the connection. */
static int send_params(int (*verb)(struct rdma_cm_id *, struct rdma_conn_param *),
                       struct rdma_cm_id *id, const struct conn *conn, const struct packet *packet)
{
    const struct ibv_qp *qp = verb == rdma_accept ? conn->recv_qp : conn->queue->qp;
    uint8_t private_data[WIRE_MAX_PRIVATE_DATA];
    struct rdma_conn_param parameters = {
        .private_data = private_data,
        .private_data_len = wire_encode_private_data(packet, private_data),
        .responder_resources = packet->params.max_reads,
        .initiator_depth = conn->max_reads,
        .retry_count = RETRY_COUNT,
        .rnr_retry_count = RNR_RETRY_FOR_EVER,
        .srq = qp->srq != NULL,
        .qp_num = qp->qp_num,
    };

    return verb(id, &parameters);
}

static bool take_answer(struct cm_conn *cm_conn, const struct cm_event *event)
{
    struct conn *conn = cm_conn->conn;
    struct packet packet;

    if (!wire_decode_private_data(event->data, event->length, &packet) ||
        packet.type != PACKET_ACCEPT || contact_sender_of(conn->rail, &packet) != conn->endpoint)
        return false;
    packet.path = cm_conn->request.path;
    if (!path_is_usable(conn->endpoint, &packet.path))
        return false;
    handshake_receive(conn->endpoint, &packet);
    return conn->state == CONN_READY;
}

static bool request_connection(struct cm_conn *cm_conn)
{
    if (send_params(rdma_connect, cm_conn->id, cm_conn->conn, &cm_conn->request) != 0)
        return false;
    cm_conn->state = CM_CONNECTING;
    return true;
}

static void take_probe_result(struct tcp_probe *tcp_probe, int error)
{
    struct cm_conn *cm_conn = CONTAINER_OF(tcp_probe, struct cm_conn, tcp_probe);

    if (!cm_conn->conn->has_failed && (error || !request_connection(cm_conn)))
        give_up(cm_conn->conn, strerror(error ? error : errno));
}

/* There is no probe at first contact, which must work where a firewall drops the probe. */
static bool needs_tcp_probe(const struct conn *conn)
{
    return tcp_probe_is_needed(conn->adapter) && conn_set_of(conn->endpoint)->was_connected &&
           !endpoint_is_self(conn->endpoint);
}

/* Returns false if connecting has failed. */
static bool advance(struct cm_conn *cm_conn, const struct cm_event *event)
{
    struct conn *conn = cm_conn->conn;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return strcmp(ibv_get_device_name(cm_conn->id->verbs->device), conn->adapter->name) == 0 &&
               rdma_resolve_route(cm_conn->id, ROUTE_MILLISECONDS) == 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return needs_tcp_probe(conn) ? tcp_probe_start(&cm_conn->tcp_probe,
                                                       conn->adapter->transport->base, cm_conn->id)
                                     : request_connection(cm_conn);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        /* The accepter waits for a message: on iWARP the requester must send first. */
        return conn->state != CONN_OFFERED || event->id != cm_conn->id ||
               take_answer(cm_conn, event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        adapter_fail(conn->adapter, "the device was removed");
        return false;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return false;
    default:
        /* A ready connection learns of faults from its QP, and of a peer's end by DISCONNECT. */
        return conn->state == CONN_READY;
    }
}

static void handle_event(struct cm_user *user, const struct cm_event *event)
{
    struct cm_conn *cm_conn = CONTAINER_OF(user, struct cm_conn, user);
    struct conn *conn = cm_conn->conn;

    cm_conn->heard_at = transport_now(conn->adapter->transport);
    if (cm_conn->state == CM_CONNECTING && event->id == cm_conn->id)
        cm_conn->state = CM_ANSWERED;
    if (!conn->has_failed && !advance(cm_conn, event))
        give_up(conn, rdma_event_str(event->type));
    else if (event->type == RDMA_CM_EVENT_DISCONNECTED || event->type == RDMA_CM_EVENT_REJECTED)
        release_if_done(conn);
}

static struct cm_conn *add_cm_conn(struct conn *conn)
{
    struct cm_conn *cm_conn = malloc(sizeof *cm_conn);

    if (cm_conn)
        *cm_conn = (struct cm_conn){.user = {handle_event},
                                    .conn = conn,
                                    .tcp_probe.heard = take_probe_result,
                                    .heard_at = transport_now(conn->adapter->transport)};
    conn_set_connector_state(conn, cm_conn);
    return cm_conn;
}

static bool start_connecting(struct conn *conn, const struct packet *request)
{
    struct endpoint *endpoint = conn->endpoint;
    const struct rail_address *remote = path_remote(endpoint, &request->path);

    errno = ENETDOWN;
    struct cm_conn *cm_conn = path_is_usable(endpoint, &request->path) ? add_cm_conn(conn) : NULL;

    if (!cm_conn || !(cm_conn->id = cm_create_id(endpoint->transport, &cm_conn->user)))
        return false;
    cm_conn->request = *request;
    return cm_resolve(cm_conn->id, conn->rail, &request->path, remote, remote->qpn) == 0;
}

/* Returns false, with errno set, if connecting has failed. */
static bool carry(struct conn *conn, const struct packet *packet)
{
    struct cm_conn *cm_conn = cm_of(conn);

    if (!cm_conn)
        return start_connecting(conn, packet);
    if (cm_conn->state == CM_INCOMING) {
        if (send_params(rdma_accept, cm_conn->id, conn, packet) != 0)
            return false;
        cm_conn->state = CM_ANSWERED;
    }
    errno = ETIMEDOUT;
    return conn->state != CONN_OFFERED || !rdmacm_may_release(conn) ||
           transport_now(conn->adapter->transport) - cm_conn->heard_at < CM_CONNECT_LIMIT;
}

static void rdmacm_send(struct endpoint *endpoint, const struct packet *packet,
                        enum path_trust trust UNUSED)
{
    if (packet->type != PACKET_REQUEST && packet->type != PACKET_ACCEPT)
        return;

    struct conn *conn = rail_pair_find(endpoint, &packet->path)->conn;
    if (!carry(conn, packet))
        give_up(conn, strerror(errno));
}

/* The route and the numbers are rdma_cm's. The timeout stays ours: rdma_cm's takes a minute. */
static int take_route(const struct cm_conn *cm_conn, struct qp_connect_attr *attr)
{
    const struct config *config = &cm_conn->conn->adapter->transport->config;
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR}, sending = {.qp_state = IBV_QPS_RTS};
    int mask;

    if (rdma_init_qp_attr(cm_conn->id, &receiving, &mask) != 0 ||
        rdma_init_qp_attr(cm_conn->id, &sending, &mask) != 0)
        return errno;
    attr->path = receiving.ah_attr;
    attr->path.sl = config->service_level ? config->service_level : attr->path.sl;
    attr->path.grh.traffic_class =
        port_traffic_class(&cm_conn->conn->rail->port, config, attr->path.grh.traffic_class);
    attr->remote_qpn = receiving.dest_qp_num;
    attr->remote_psn = receiving.rq_psn;
    attr->local_psn = sending.sq_psn;
    attr->mtu = MIN(attr->mtu, receiving.path_mtu);
    return 0;
}

static int rdmacm_connect(struct conn *conn, struct qp_connect_attr *attr)
{
    struct listeners *listeners = listeners_of(conn->rail);
    struct cm_conn *cm_conn = cm_of(conn);

    if (!cm_conn && !listeners->incoming)
        return qp_connect(conn->queue->qp, attr); /* to itself */
    if (!cm_conn) {
        if (!(cm_conn = add_cm_conn(conn)))
            return ENOMEM;
        cm_conn->id = listeners->incoming;
        cm_conn->id->context = &cm_conn->user;
        cm_conn->state = CM_INCOMING;
        listeners->incoming = NULL;
    }
    /* On iWARP the kernel connects the QP. */
    if (is_iwarp(cm_conn))
        return 0;

    int error = take_route(cm_conn, attr);
    if (!error)
        error = qp_connect(conn->queue->qp, attr);
    if (!error && cm_conn->state == CM_ANSWERED && rdma_establish(cm_conn->id) != 0)
        error = errno;
    return error;
}

/* Completes the path from the addresses that the request came by. */
static bool find_path(const struct endpoint *endpoint, struct rdma_cm_id *id, struct path *path)
{
    const struct port *port = &rail_at(endpoint->transport, path->local_rail)->port;

    path->local_gid =
        port->is_ethernet ? cm_ip_of(rdma_get_local_addr(id)) : port->gids[0].gid.value;
    path->remote_gid = port->is_ethernet ? cm_ip_of(rdma_get_peer_addr(id))
                                         : path_remote(endpoint, path)->gids[0].value;
    for (path->gid_kind = 0; path->gid_kind < GID_KINDS; path->gid_kind++)
        if (path_is_usable(endpoint, path))
            return true;
    return false;
}

/* The connection that made the request accepts it too, with its second QP. */
static bool answer_ourselves(struct endpoint *endpoint, struct packet *packet,
                             struct rdma_cm_id *id)
{
    struct conn *conn = conn_find(endpoint, packet->params.key);

    if (!conn || conn->state != CONN_OFFERED || cm_of(conn)->far_end)
        return false;
    packet->type = PACKET_ACCEPT;
    packet->answered_epoch = packet->params.epoch;
    if (send_params(rdma_accept, id, conn, packet) != 0)
        return false;
    id->context = &cm_of(conn)->user;
    cm_of(conn)->far_end = id;
    return true;
}

void rdmacm_receive_request(struct rail *rail, const struct cm_event *event)
{
    struct listeners *listeners = listeners_of(rail);
    struct packet packet;
    struct endpoint *endpoint = wire_decode_private_data(event->data, event->length, &packet) &&
                                        packet.type == PACKET_REQUEST
                                    ? contact_sender_of(rail, &packet)
                                    : NULL;

    listeners->incoming = event->id;
    if (!endpoint)
        transport_count(rail->adapter->transport, COUNTER_DROPPED);
    else if (!find_path(endpoint, event->id, &packet.path))
        rail_suspect(rail);
    else if (!endpoint_is_self(endpoint))
        handshake_receive(endpoint, &packet);
    else if (answer_ourselves(endpoint, &packet, event->id))
        listeners->incoming = NULL;
    if (listeners->incoming)
        reject(listeners->incoming);
    listeners->incoming = NULL;
}

const struct connector rdmacm_connector = {
    .name = "rdmacm",
    .open = listeners_open,
    .close = listeners_close,
    .tick = listeners_tick,
    .send = rdmacm_send,
    .connect = rdmacm_connect,
    .note_ready = rdmacm_note_ready,
    .may_release = rdmacm_may_release,
    .release = rdmacm_release,
};
