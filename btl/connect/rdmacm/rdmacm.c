#include "btl/connect/rdmacm/rdmacm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/connect/handshake.h"
#include "btl/connect/path_search.h"
#include "btl/connect/rdmacm/listener.h"
#include "btl/connect/rdmacm/tcp_probe.h"
#include "btl/peer/path.h"

/* The kernel would repeat a call for over a minute, while another path might work. */
#define PATIENCE (4 * SECOND)
enum { ROUTE_MILLISECONDS = 2000 };

enum cm_state { CM_RESOLVING, CM_CONNECTING, CM_INCOMING, CM_ANSWERED };

struct cm_conn {
    struct cm_user user;
    struct conn *conn;
    struct rdma_cm_id *id;
    struct rdma_cm_id *far_end; /* of a call to ourselves */
    enum cm_state state;
    uint64_t heard_at; /* the last event */
    struct packet request;
    struct tcp_probe tcp_probe;
};

static bool is_iwarp(const struct cm_conn *cm_conn)
{
    return cm_conn->conn->adapter->abilities.is_iwarp;
}

bool rdmacm_is_connecting(const struct cm_conn *cm_conn)
{
    return cm_conn && cm_conn->state == CM_CONNECTING && is_iwarp(cm_conn);
}

static void reject(struct rdma_cm_id *id)
{
    rdma_reject(id, NULL, 0);
    rdma_destroy_id(id);
}

void rdmacm_release(struct cm_conn *cm_conn)
{
    tcp_probe_stop(&cm_conn->tcp_probe);
    if (cm_conn->far_end)
        rdma_destroy_id(cm_conn->far_end);
    if (cm_conn->state == CM_INCOMING)
        reject(cm_conn->id);
    else if (cm_conn->id)
        rdma_destroy_id(cm_conn->id);
    free(cm_conn);
}

/*
 * Only on iWARP is the call the connection. Elsewhere it ends with the handshake: hanging up after
 * a fault would send from an address that is gone, which leaves Soft-RoCE deaf to all later calls.
 */
static void release_if_done(struct conn *conn)
{
    if (conn->cm_conn && conn->state == CONN_READY && !is_iwarp(conn->cm_conn)) {
        rdmacm_release(conn->cm_conn);
        conn->cm_conn = NULL;
    }
}

void rdmacm_note_ready(struct conn *conn)
{
    /* The caller is ready first, so it waits for the other end to hang up. */
    if (conn->cm_conn && conn->cm_conn->request.type != PACKET_REQUEST)
        release_if_done(conn);
}

/* Before the channel is ready this is silent, and connect.c places the next call. */
static void give_up(struct conn *conn, const char *cause)
{
    char ends[ENDPOINT_TEXT_SIZE];

    log_verbose(&conn->adapter->transport->log, "the call between %s ended: %s",
                endpoint_describe(conn->endpoint, &conn->path, ends), cause);
    conn_fail(conn, cause);
    path_search_schedule(conn->endpoint);
}

/* Gives rdma_connect or rdma_accept our half of the connection. */
static int greet(int (*verb)(struct rdma_cm_id *, struct rdma_conn_param *), struct rdma_cm_id *id,
                 const struct conn *conn, const struct packet *packet)
{
    const struct ibv_qp *qp = verb == rdma_accept ? conn->recv_qp : conn->qp;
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
        packet.type != PACKET_ACCEPT || endpoint_for_packet(conn->rail, &packet) != conn->endpoint)
        return false;
    packet.path = cm_conn->request.path;
    handshake_receive(conn->endpoint, &packet);
    return conn->state == CONN_READY;
}

static bool ring(struct cm_conn *cm_conn)
{
    if (greet(rdma_connect, cm_conn->id, cm_conn->conn, &cm_conn->request) != 0)
        return false;
    cm_conn->state = CM_CONNECTING;
    return true;
}

static void take_probe_result(struct tcp_probe *tcp_probe, int error)
{
    struct cm_conn *cm_conn = CONTAINER_OF(tcp_probe, struct cm_conn, tcp_probe);

    if (cm_conn->conn->state != CONN_DRAINING && (error || !ring(cm_conn)))
        give_up(cm_conn->conn, strerror(error ? error : errno));
}

/* Not at first contact, which must work where a firewall drops the knock. */
static bool needs_tcp_probe(const struct conn *conn)
{
    return tcp_probe_is_needed(conn->adapter) && contact_of(conn->endpoint)->was_connected &&
           !endpoint_is_self(conn->endpoint);
}

/* Returns false if the call has failed. */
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
                                     : ring(cm_conn);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        /* The end that answered waits for a message: on iWARP the caller must speak first. */
        return conn->state != CONN_OFFERED || event->id != cm_conn->id ||
               take_answer(cm_conn, event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        adapter_fail(conn->adapter, "the device was removed");
        return false;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return false;
    default:
        /* A ready channel learns of faults from its queue pair, and of a peer's end by goodbye. */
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
    if (conn->state != CONN_DRAINING && !advance(cm_conn, event))
        give_up(conn, rdma_event_str(event->type));
    else if (event->type == RDMA_CM_EVENT_DISCONNECTED || event->type == RDMA_CM_EVENT_REJECTED)
        release_if_done(conn);
}

static struct cm_conn *add_cm_conn(struct conn *conn)
{
    if ((conn->cm_conn = malloc(sizeof *conn->cm_conn)))
        *conn->cm_conn = (struct cm_conn){.user = {handle_event},
                                          .conn = conn,
                                          .tcp_probe.heard = take_probe_result,
                                          .heard_at = transport_now(conn->adapter->transport)};
    return conn->cm_conn;
}

static bool start_connecting(struct conn *conn, const struct packet *request)
{
    struct endpoint *endpoint = conn->endpoint;

    errno = ENETDOWN;
    struct cm_conn *cm_conn = path_is_usable(endpoint, &request->path) ? add_cm_conn(conn) : NULL;

    if (!cm_conn || !(cm_conn->id = cm_create_id(endpoint->transport, &cm_conn->user)))
        return false;
    cm_conn->request = *request;
    return cm_resolve(cm_conn->id, endpoint, &request->path,
                      path_remote(endpoint, &request->path)->qpn) == 0;
}

/* Returns false, with errno set, if the call has failed. */
static bool say(struct conn *conn, const struct packet *packet)
{
    struct cm_conn *cm_conn = conn->cm_conn;

    if (!cm_conn)
        return start_connecting(conn, packet);
    if (cm_conn->state == CM_INCOMING) {
        if (greet(rdma_accept, cm_conn->id, conn, packet) != 0)
            return false;
        cm_conn->state = CM_ANSWERED;
    }
    errno = ETIMEDOUT;
    return conn->state != CONN_OFFERED || rdmacm_is_connecting(cm_conn) ||
           transport_now(conn->adapter->transport) - cm_conn->heard_at < PATIENCE;
}

static void send_packet(struct endpoint *endpoint, const struct packet *packet,
                        enum path_trust trust UNUSED)
{
    if (packet->type != PACKET_REQUEST && packet->type != PACKET_ACCEPT)
        return;

    struct conn *conn = rail_pair_find(endpoint, &packet->path)->conn;
    if (!say(conn, packet))
        give_up(conn, strerror(errno));
}

/* The route and the numbers are rdma_cm's. Timeouts stay ours: its own take a minute. */
static int take_route(const struct cm_conn *cm_conn, struct qp_connect_attr *pair)
{
    const struct config *config = &cm_conn->conn->adapter->transport->config;
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR}, sending = {.qp_state = IBV_QPS_RTS};
    int mask;

    if (rdma_init_qp_attr(cm_conn->id, &receiving, &mask) != 0 ||
        rdma_init_qp_attr(cm_conn->id, &sending, &mask) != 0)
        return errno;
    pair->path = receiving.ah_attr;
    pair->path.sl = config->service_level ? config->service_level : pair->path.sl;
    if (config->traffic_class)
        pair->path.grh.traffic_class = config->traffic_class;
    pair->remote_qpn = receiving.dest_qp_num;
    pair->remote_psn = receiving.rq_psn;
    pair->local_psn = sending.sq_psn;
    pair->mtu = MIN(pair->mtu, receiving.path_mtu);
    return 0;
}

static int connect_qp(struct conn *conn, struct qp_connect_attr *pair)
{
    struct listeners *listeners = conn->rail->listeners;
    struct cm_conn *cm_conn = conn->cm_conn;

    if (!cm_conn && !listeners->incoming)
        return qp_connect(conn->qp, pair); /* to itself */
    if (!cm_conn) {
        if (!(cm_conn = add_cm_conn(conn)))
            return ENOMEM;
        cm_conn->id = listeners->incoming;
        cm_conn->id->context = &cm_conn->user;
        cm_conn->state = CM_INCOMING;
        listeners->incoming = NULL;
    }
    /* There the kernel does all of it. */
    if (is_iwarp(cm_conn))
        return 0;

    int error = take_route(cm_conn, pair);
    if (!error)
        error = qp_connect(conn->qp, pair);
    if (!error && cm_conn->state == CM_ANSWERED && rdma_establish(cm_conn->id) != 0)
        error = errno;
    return error;
}

/* Completes the path from the addresses that the call came by. */
static bool find_path(const struct endpoint *endpoint, struct rdma_cm_id *id, struct path *path)
{
    const struct port *port = &endpoint->transport->rails[path->local_rail].port;

    path->local_gid =
        port->is_ethernet ? cm_ip_of(rdma_get_local_addr(id)) : port->gids[0].gid.value;
    path->remote_gid = port->is_ethernet ? cm_ip_of(rdma_get_peer_addr(id))
                                         : path_remote(endpoint, path)->gids[0].value;
    for (path->gid_kind = 0; path->gid_kind < GID_KINDS; path->gid_kind++)
        if (path_is_usable(endpoint, path))
            return true;
    return false;
}

/* The channel that called answers too, with its second queue pair. */
static bool answer_ourselves(struct endpoint *endpoint, struct packet *packet,
                             struct rdma_cm_id *id)
{
    struct conn *conn = conn_find(endpoint, packet->params.key);

    if (!conn || conn->state != CONN_OFFERED || conn->cm_conn->far_end)
        return false;
    packet->type = PACKET_ACCEPT;
    packet->answered_epoch = packet->params.epoch;
    if (greet(rdma_accept, id, conn, packet) != 0)
        return false;
    id->context = &conn->cm_conn->user;
    conn->cm_conn->far_end = id;
    return true;
}

void rdmacm_receive_request(struct rail *rail, const struct cm_event *event)
{
    struct listeners *listeners = rail->listeners;
    struct packet packet;
    struct endpoint *endpoint = wire_decode_private_data(event->data, event->length, &packet) &&
                                        packet.type == PACKET_REQUEST
                                    ? endpoint_for_packet(rail, &packet)
                                    : NULL;

    listeners->incoming = event->id;
    if (!endpoint)
        rail->adapter->transport->counters[COUNTER_DROPPED]++;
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

static uint32_t listening_port(const struct rail *rail)
{
    return rail->listening_port;
}

const struct connector rdmacm_connector = {
    .name = "rdmacm",
    .open = listeners_open,
    .close = listeners_close,
    .tick = listeners_tick,
    .number = listening_port,
    .send = send_packet,
    .connect = connect_qp,
};
