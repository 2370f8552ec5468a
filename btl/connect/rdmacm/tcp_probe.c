#include "btl/connect/rdmacm/tcp_probe.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { SOFT_IWARP_VENDOR = 0x626d74 };

bool tcp_probe_is_needed(const struct adapter *adapter)
{
    return adapter->abilities.attributes.vendor_id == SOFT_IWARP_VENDOR;
}

void tcp_probe_stop(struct tcp_probe *tcp_probe)
{
    if (!tcp_probe->watch)
        return;
    async_remove(tcp_probe->base, tcp_probe->watch, false);
    close(tcp_probe->socket);
    tcp_probe->watch = 0;
}

static void hear(void *argument)
{
    struct tcp_probe *tcp_probe = argument;
    int error = 0;

    getsockopt(tcp_probe->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    tcp_probe_stop(tcp_probe);
    tcp_probe->heard(tcp_probe, error == ECONNREFUSED ? 0 : error);
}

bool tcp_probe_start(struct tcp_probe *tcp_probe, struct async_base *base, struct rdma_cm_id *id)
{
    union socket_address from, to;

    memcpy(&from, rdma_get_local_addr(id), sizeof from);
    memcpy(&to, rdma_get_peer_addr(id), sizeof to);
    from.ipv4.sin_port = to.ipv4.sin_port = 0; /* where IPv6 has it too */
    tcp_probe->base = base;
    tcp_probe->socket = socket(to.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (tcp_probe->socket < 0)
        return false;
    if (bind(tcp_probe->socket, &from.any, sizeof from) == 0 &&
        (connect(tcp_probe->socket, &to.any, sizeof to) == 0 || errno == EINPROGRESS))
        tcp_probe->watch =
            async_watch_add(base, tcp_probe->socket, ASYNC_WRITABLE, hear, tcp_probe);
    if (!tcp_probe->watch)
        close(tcp_probe->socket);
    return tcp_probe->watch;
}
