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

enum call_state { CALL_RESOLVING, CALL_RINGING, CALL_INCOMING, CALL_ANSWERED };

struct call {
    struct cm_user user;
    struct channel *channel;
    struct rdma_cm_id *id;
    struct rdma_cm_id *far_end; /* of a call to ourselves */
    enum call_state state;
    uint64_t heard_at; /* the last event */
    struct packet request;
    struct knock knock;
};

static bool is_iwarp(const struct call *call)
{
    return call->channel->adapter->abilities.is_iwarp;
}

bool rdmacm_is_ringing(const struct call *call)
{
    return call && call->state == CALL_RINGING && is_iwarp(call);
}

static void reject(struct rdma_cm_id *id)
{
    rdma_reject(id, NULL, 0);
    rdma_destroy_id(id);
}

void rdmacm_hang_up(struct call *call)
{
    knock_stop(&call->knock);
    if (call->far_end)
        rdma_destroy_id(call->far_end);
    if (call->state == CALL_INCOMING)
        reject(call->id);
    else if (call->id)
        rdma_destroy_id(call->id);
    free(call);
}

/*
 * Only on iWARP is the call the connection. Elsewhere it ends with the handshake: hanging up after
 * a fault would send from an address that is gone, which leaves Soft-RoCE deaf to all later calls.
 */
static void end_finished_call(struct channel *channel)
{
    if (channel->call && channel->state == CHANNEL_READY && !is_iwarp(channel->call)) {
        rdmacm_hang_up(channel->call);
        channel->call = NULL;
    }
}

void rdmacm_note_ready(struct channel *channel)
{
    /* The caller is ready first, so it waits for the other end to hang up. */
    if (channel->call && channel->call->request.type != PACKET_REQUEST)
        end_finished_call(channel);
}

/* Before the channel is ready this is silent, and connect.c places the next call. */
static void give_up(struct channel *channel, const char *cause)
{
    char ends[ENDPOINT_TEXT_SIZE];

    log_verbose(&channel->adapter->transport->log, "the call between %s ended: %s",
                endpoint_describe(channel->endpoint, &channel->path, ends), cause);
    link_fault(channel, cause);
    connect_soon(channel->endpoint);
}

/* Gives rdma_connect or rdma_accept our half of the connection. */
static int greet(int (*verb)(struct rdma_cm_id *, struct rdma_conn_param *), struct rdma_cm_id *id,
                 const struct channel *channel, const struct packet *packet)
{
    const struct ibv_qp *qp = verb == rdma_accept ? channel->receiver : channel->qp;
    uint8_t greeting[WIRE_MAX_GREETING];
    struct rdma_conn_param parameters = {
        .private_data = greeting,
        .private_data_len = wire_encode_greeting(packet, greeting),
        .responder_resources = packet->offer.max_reads,
        .initiator_depth = channel->max_reads,
        .retry_count = RETRY_COUNT,
        .rnr_retry_count = RNR_RETRY_FOR_EVER,
        .srq = qp->srq != NULL,
        .qp_num = qp->qp_num,
    };

    return verb(id, &parameters);
}

static bool take_answer(struct call *call, const struct cm_event *event)
{
    struct channel *channel = call->channel;
    struct packet packet;

    if (!wire_decode_greeting(event->data, event->length, &packet) ||
        packet.type != PACKET_ACCEPT ||
        endpoint_for_packet(channel->rail, &packet) != channel->endpoint)
        return false;
    packet.path = call->request.path;
    link_receive(channel->endpoint, &packet);
    return channel->state == CHANNEL_READY;
}

static bool ring(struct call *call)
{
    if (greet(rdma_connect, call->id, call->channel, &call->request) != 0)
        return false;
    call->state = CALL_RINGING;
    return true;
}

static void hear_knock(struct knock *knock, int error)
{
    struct call *call = CONTAINER_OF(knock, struct call, knock);

    if (call->channel->state != CHANNEL_DRAINING && (error || !ring(call)))
        give_up(call->channel, strerror(error ? error : errno));
}

/* Not at first contact, which must work where a firewall drops the knock. */
static bool needs_knock(const struct channel *channel)
{
    return knock_is_needed(channel->adapter) && contact_of(channel->endpoint)->was_connected &&
           !endpoint_is_self(channel->endpoint);
}

/* Returns false if the call has failed. */
static bool advance(struct call *call, const struct cm_event *event)
{
    struct channel *channel = call->channel;

    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return strcmp(ibv_get_device_name(call->id->verbs->device), channel->adapter->name) == 0 &&
               rdma_resolve_route(call->id, ROUTE_MILLISECONDS) == 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return needs_knock(channel)
                   ? knock_start(&call->knock, channel->adapter->transport->base, call->id)
                   : ring(call);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        /* The end that answered waits for a message: on iWARP the caller must speak first. */
        return channel->state != CHANNEL_OFFERED || event->id != call->id ||
               take_answer(call, event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        adapter_fail(channel->adapter, "the device was removed");
        return false;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return false;
    default:
        /* A ready channel learns of faults from its queue pair, and of a peer's end by goodbye. */
        return channel->state == CHANNEL_READY;
    }
}

static void handle_event(struct cm_user *user, const struct cm_event *event)
{
    struct call *call = CONTAINER_OF(user, struct call, user);
    struct channel *channel = call->channel;

    call->heard_at = transport_now(channel->adapter->transport);
    if (call->state == CALL_RINGING && event->id == call->id)
        call->state = CALL_ANSWERED;
    if (channel->state != CHANNEL_DRAINING && !advance(call, event))
        give_up(channel, rdma_event_str(event->type));
    else if (event->type == RDMA_CM_EVENT_DISCONNECTED || event->type == RDMA_CM_EVENT_REJECTED)
        end_finished_call(channel);
}

static struct call *add_call(struct channel *channel)
{
    if ((channel->call = malloc(sizeof *channel->call)))
        *channel->call = (struct call){.user = {handle_event},
                                       .channel = channel,
                                       .knock.heard = hear_knock,
                                       .heard_at = transport_now(channel->adapter->transport)};
    return channel->call;
}

static bool place_call(struct channel *channel, const struct packet *request)
{
    struct endpoint *endpoint = channel->endpoint;

    errno = ENETDOWN;
    struct call *call = path_is_usable(endpoint, &request->path) ? add_call(channel) : NULL;

    if (!call || !(call->id = cm_create_id(endpoint->transport, &call->user)))
        return false;
    call->request = *request;
    return cm_resolve(call->id, endpoint, &request->path,
                      path_remote(endpoint, &request->path)->qpn) == 0;
}

/* Returns false, with errno set, if the call has failed. */
static bool say(struct channel *channel, const struct packet *packet)
{
    struct call *call = channel->call;

    if (!call)
        return place_call(channel, packet);
    if (call->state == CALL_INCOMING) {
        if (greet(rdma_accept, call->id, channel, packet) != 0)
            return false;
        call->state = CALL_ANSWERED;
    }
    errno = ETIMEDOUT;
    return channel->state != CHANNEL_OFFERED || rdmacm_is_ringing(call) ||
           transport_now(channel->adapter->transport) - call->heard_at < PATIENCE;
}

static void send_packet(struct endpoint *endpoint, const struct packet *packet,
                        enum path_trust trust UNUSED)
{
    if (packet->type != PACKET_REQUEST && packet->type != PACKET_ACCEPT)
        return;

    struct channel *channel = link_find(endpoint, &packet->path)->channel;
    if (!say(channel, packet))
        give_up(channel, strerror(errno));
}

/* The route and the numbers are rdma_cm's. Timeouts stay ours: its own take a minute. */
static int take_route(const struct call *call, struct queue_pair_link *link)
{
    const struct config *config = &call->channel->adapter->transport->config;
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR}, sending = {.qp_state = IBV_QPS_RTS};
    int mask;

    if (rdma_init_qp_attr(call->id, &receiving, &mask) != 0 ||
        rdma_init_qp_attr(call->id, &sending, &mask) != 0)
        return errno;
    link->path = receiving.ah_attr;
    link->path.sl = config->service_level ? config->service_level : link->path.sl;
    if (config->traffic_class)
        link->path.grh.traffic_class = config->traffic_class;
    link->remote_qpn = receiving.dest_qp_num;
    link->remote_psn = receiving.rq_psn;
    link->local_psn = sending.sq_psn;
    link->mtu = MIN(link->mtu, receiving.path_mtu);
    return 0;
}

static int connect_queue_pair(struct channel *channel, struct queue_pair_link *link)
{
    struct listeners *listeners = channel->rail->listeners;
    struct call *call = channel->call;

    if (!call && !listeners->incoming)
        return queue_pair_connect(channel->qp, link); /* to itself */
    if (!call) {
        if (!(call = add_call(channel)))
            return ENOMEM;
        call->id = listeners->incoming;
        call->id->context = &call->user;
        call->state = CALL_INCOMING;
        listeners->incoming = NULL;
    }
    /* There the kernel does all of it. */
    if (is_iwarp(call))
        return 0;

    int error = take_route(call, link);
    if (!error)
        error = queue_pair_connect(channel->qp, link);
    if (!error && call->state == CALL_ANSWERED && rdma_establish(call->id) != 0)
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
    struct channel *channel = channel_find(endpoint, packet->offer.key);

    if (!channel || channel->state != CHANNEL_OFFERED || channel->call->far_end)
        return false;
    packet->type = PACKET_ACCEPT;
    packet->answered_epoch = packet->offer.epoch;
    if (greet(rdma_accept, id, channel, packet) != 0)
        return false;
    id->context = &channel->call->user;
    channel->call->far_end = id;
    return true;
}

void rdmacm_receive_call(struct rail *rail, const struct cm_event *event)
{
    struct listeners *listeners = rail->listeners;
    struct packet packet;
    struct endpoint *endpoint =
        wire_decode_greeting(event->data, event->length, &packet) && packet.type == PACKET_REQUEST
            ? endpoint_for_packet(rail, &packet)
            : NULL;

    listeners->incoming = event->id;
    if (!endpoint)
        rail->adapter->transport->counters[COUNTER_DROPPED]++;
    else if (!find_path(endpoint, event->id, &packet.path))
        rail_suspect(rail);
    else if (!endpoint_is_self(endpoint))
        link_receive(endpoint, &packet);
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
    .chores = listeners_chores,
    .number = listening_port,
    .send = send_packet,
    .connect = connect_queue_pair,
};
