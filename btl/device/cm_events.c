#include "btl/device/cm_events.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "btl/peer/path.h"

enum { EVENTS_PER_RUN = 256, RESOLVE_MILLISECONDS = 2000, IPV4_AT = 12 };

/* librdmacm keeps a device open until it lists them again, and the removal may wait for that. */
static void release_removed_devices(void)
{
    struct ibv_context **devices = rdma_get_devices(NULL);

    if (devices)
        rdma_free_devices(devices);
}

static void read_events(void *argument)
{
    struct transport *transport = argument;
    struct rdma_cm_event *raw;

    for (int i = 0; i < EVENTS_PER_RUN && rdma_get_cm_event(transport->cm_events, &raw) == 0; i++) {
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
    struct rdma_event_channel *events = rdma_create_event_channel();

    if (!events)
        return false;
    if (fcntl(events->fd, F_SETFL, O_NONBLOCK) != 0 ||
        !(transport->cm_watch = async_watch_add(transport->base, events->fd, ASYNC_READABLE,
                                                read_events, transport))) {
        rdma_destroy_event_channel(events);
        errno = ENOMEM;
        return false;
    }
    transport->cm_events = events;
    return true;
}

void cm_stop(struct transport *transport)
{
    if (!transport->cm_events)
        return;
    async_remove(transport->base, transport->cm_watch, false);
    rdma_destroy_event_channel(transport->cm_events);
}

struct rdma_cm_id *cm_create_id(struct transport *transport, struct cm_user *user)
{
    struct rdma_cm_id *id;

    if ((!transport->cm_events && !start(transport)) ||
        rdma_create_id(transport->cm_events, &id, user, RDMA_PS_TCP) != 0)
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

int cm_resolve(struct rdma_cm_id *id, const struct endpoint *endpoint, const struct path *path,
               uint16_t port)
{
    const struct port *local = &endpoint->transport->rails[path->local_rail].port;
    const char *netdev = port_find_gid(local, &path->local_gid, path->gid_kind)->netdev;
    bool by_ipoib = path->gid_kind == GID_INFINIBAND;
    union socket_address from =
        cm_socket_address(by_ipoib ? &local->ipoib_address : &path->local_gid, 0, netdev);
    union socket_address to = cm_socket_address(
        by_ipoib ? &path_remote(endpoint, path)->ipoib_address : &path->remote_gid, port, netdev);

    return rdma_resolve_addr(id, &from.any, &to.any, RESOLVE_MILLISECONDS);
}
