#include "btl/device/cm_events.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "btl/device/device_set.h"

enum { EVENTS_PER_RUN = 256, RESOLVE_MILLISECONDS = 2000, IPV4_AT = 12 };

/* A device's removal may wait for librdmacm to close it, which it does when it lists devices. */
static void release_removed_devices(void)
{
    struct ibv_context **devices = rdma_get_devices(NULL);

    if (devices)
        rdma_free_devices(devices);
}

static void read_events(void *argument)
{
    struct cm_events *events = argument;
    struct rdma_cm_event *raw;

    for (int i = 0; i < EVENTS_PER_RUN && rdma_get_cm_event(events->channel, &raw) == 0; i++) {
        struct cm_event event = {.type = raw->event, .id = raw->id};
        struct cm_user *user = raw->id->context;

        if (raw->param.conn.private_data) {
            event.length = raw->param.conn.private_data_len;
            memcpy(event.data, raw->param.conn.private_data, event.length);
        }
        rdma_ack_cm_event(raw);
        user->handle(user, &event);
        if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL)
            release_removed_devices();
    }
}

static bool start(struct transport *transport)
{
    struct cm_events *events = &devices_of(transport)->cm_events;
    struct rdma_event_channel *channel = rdma_create_event_channel();

    if (!channel)
        return false;
    if (fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0 ||
        !(events->watch =
              async_watch_add(transport->base, channel->fd, ASYNC_READABLE, read_events, events))) {
        rdma_destroy_event_channel(channel);
        errno = ENOMEM;
        return false;
    }
    events->channel = channel;
    return true;
}

void cm_events_stop(struct transport *transport)
{
    const struct cm_events *events = &devices_of(transport)->cm_events;

    if (!events->channel)
        return;
    async_remove(transport->base, events->watch, false);
    rdma_destroy_event_channel(events->channel);
}

struct rdma_cm_id *cm_create_id(struct transport *transport, struct cm_user *user)
{
    const struct cm_events *events = &devices_of(transport)->cm_events;
    struct rdma_cm_id *id;

    if ((!events->channel && !start(transport)) ||
        rdma_create_id(events->channel, &id, user, RDMA_PS_TCP) != 0)
        return NULL;
    return id;
}

union socket_address cm_socket_address(const union ibv_gid *ip, uint16_t port, const char *netdev)
{
    union socket_address address = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    memcpy(&address.ipv6.sin6_addr, ip, sizeof *ip);
    if (IN6_IS_ADDR_LINKLOCAL(&address.ipv6.sin6_addr))
        address.ipv6.sin6_scope_id = if_nametoindex(netdev);
    if (IN6_IS_ADDR_V4MAPPED(&address.ipv6.sin6_addr)) {
        address.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.ipv4.sin_addr, &ip->raw[IPV4_AT], sizeof address.ipv4.sin_addr);
    }
    return address;
}

union ibv_gid cm_ip_of(const struct sockaddr *address)
{
    const union socket_address *either = (const union socket_address *)address;
    union ibv_gid ip = {.raw = {[IPV4_AT - 2] = 0xff, 0xff}};

    if (address->sa_family == AF_INET)
        memcpy(&ip.raw[IPV4_AT], &either->ipv4.sin_addr, sizeof either->ipv4.sin_addr);
    else
        memcpy(&ip, &either->ipv6.sin6_addr, sizeof ip);
    return ip;
}

int cm_resolve(struct rdma_cm_id *id, const struct rail *rail, const struct path *path,
               const struct rail_address *remote, uint16_t port)
{
    const struct port *local = &rail->port;
    const char *netdev = port_find_gid(local, &path->local_gid, path->gid_kind)->netdev;
    bool by_ipoib = path->gid_kind == GID_INFINIBAND;
    union socket_address from =
        cm_socket_address(by_ipoib ? &local->ipoib_address : &path->local_gid, 0, netdev);
    union socket_address to =
        cm_socket_address(by_ipoib ? &remote->ipoib_address : &path->remote_gid, port, netdev);

    return rdma_resolve_addr(id, &from.any, &to.any, RESOLVE_MILLISECONDS);
}
