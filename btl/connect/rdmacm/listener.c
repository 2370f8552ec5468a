#include "btl/connect/rdmacm/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/connect/rdmacm/rdmacm.h"

enum { BACKLOG = 1024, PORTS_TO_TRY = 8 };

static void stop_listening(struct listener *listener)
{
    if (listener->id)
        rdma_destroy_id(listener->id);
    listener->id = NULL;
}

static void handle_event(struct cm_user *user, const struct cm_event *event)
{
    struct listeners *listeners = CONTAINER_OF(user, struct listeners, user);

    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        rdmacm_receive_request(listeners->rail, event);
        return;
    }
    /* The address has moved to another device, or the device is going. */
    for (unsigned i = 0; i < PORT_MAX_GIDS; i++)
        if (listeners->each[i].id == event->id)
            stop_listening(&listeners->each[i]);
    listeners->retry_at = 0;
    rail_suspect(listeners->rail);
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        adapter_fail(listeners->rail->adapter, "the device was removed");
}

static const union ibv_gid *ip_of(const struct port *port, unsigned index)
{
    return port->is_ethernet ? &port->gids[index].gid.value : &port->ipoib_address;
}

static bool has_ip(const struct port *port, const union ibv_gid *ip)
{
    for (unsigned i = 0; i < port->gid_count; i++)
        if (memcmp(ip_of(port, i)->raw, ip->raw, sizeof *ip) == 0)
            return true;
    return false;
}

/* Returns false with errno set. */
static bool listen_on(struct rail *rail, unsigned index)
{
    struct listeners *listeners = listeners_of(rail);
    const union ibv_gid *ip = ip_of(&rail->port, index);
    union socket_address address =
        cm_socket_address(ip, rail->connector_number, rail->port.gids[index].netdev);
    struct listener *place = NULL;

    /* RoCE v1 and v2 have the same addresses. */
    for (struct listener *each = listeners->each; each < listeners->each + PORT_MAX_GIDS; each++) {
        if (!each->id)
            place = each;
        else if (memcmp(each->ip.raw, ip->raw, sizeof *ip) == 0)
            return true;
    }
    if (!place || !(place->id = cm_create_id(rail->adapter->transport, &listeners->user)))
        return false;
    place->ip = *ip;
    if (rdma_bind_addr(place->id, &address.any) != 0 || rdma_listen(place->id, BACKLOG) != 0) {
        int error = errno;

        stop_listening(place);
        errno = error;
        return false;
    }
    rail_set_connector_number(rail, ntohs(rdma_get_src_port(place->id)));
    return true;
}

/* Returns whether the rail listens on the best address, if there is one. */
static bool follow_addresses(struct rail *rail)
{
    struct listeners *listeners = listeners_of(rail);
    bool has_best = rail->port.gid_count == 0, has_all = true;

    for (unsigned i = 0; i < PORT_MAX_GIDS; i++)
        if (!has_ip(&rail->port, &listeners->each[i].ip))
            stop_listening(&listeners->each[i]);
    /* On iWARP the port number must also be free for TCP, which rdma_cm does not look at. */
    for (int i = 0; i < PORTS_TO_TRY && !has_best && !(has_best = listen_on(rail, 0)); i++) {
        if (errno != EADDRINUSE)
            break;
        for (unsigned j = 0; j < PORT_MAX_GIDS; j++)
            stop_listening(&listeners->each[j]);
        rail_set_connector_number(rail, 0);
    }
    for (unsigned i = 1; has_best && i < rail->port.gid_count; i++)
        has_all &= listen_on(rail, i);
    listeners->version_seen = rail->published->address.version;
    listeners->retry_at = has_best && has_all
                              ? UINT64_MAX
                              : transport_now(rail->adapter->transport) + LISTEN_RETRY_INTERVAL;
    rail_set_connector_ready(rail, has_best);
    return has_best;
}

bool listeners_open(struct rail *rail)
{
    struct listeners *listeners = malloc(sizeof *listeners);

    if (!listeners)
        return false;
    *listeners = (struct listeners){.user = {handle_event}, .rail = rail};
    rail_set_connector_state(rail, listeners);
    /* An address can be gone by now, or not yet usable. The tick tries again. */
    return follow_addresses(rail) || errno == EADDRNOTAVAIL || errno == ENODEV;
}

void listeners_close(struct rail *rail)
{
    for (unsigned i = 0; listeners_of(rail) && i < PORT_MAX_GIDS; i++)
        stop_listening(&listeners_of(rail)->each[i]);
    free(listeners_of(rail));
    rail_set_connector_state(rail, NULL);
    rail_set_connector_ready(rail, false);
}

void listeners_tick(struct rail *rail)
{
    const struct listeners *listeners = listeners_of(rail);

    if (listeners->version_seen == rail->published->address.version &&
        transport_now(rail->adapter->transport) < listeners->retry_at)
        return;
    follow_addresses(rail);
}
