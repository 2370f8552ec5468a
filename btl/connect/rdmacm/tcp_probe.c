#include "btl/connect/rdmacm/tcp_probe.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { SOFT_IWARP_VENDOR = 0x626d74 };

bool knock_is_needed(const struct adapter *adapter)
{
    return adapter->abilities.attributes.vendor_id == SOFT_IWARP_VENDOR;
}

void knock_stop(struct knock *knock)
{
    if (!knock->watch)
        return;
    async_remove(knock->base, knock->watch, false);
    close(knock->socket);
    knock->watch = 0;
}

static void hear(void *argument)
{
    struct knock *knock = argument;
    int error = 0;

    getsockopt(knock->socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    knock_stop(knock);
    knock->heard(knock, error == ECONNREFUSED ? 0 : error);
}

bool knock_start(struct knock *knock, struct async_base *base, struct rdma_cm_id *id)
{
    union socket_address from, to;

    memcpy(&from, rdma_get_local_addr(id), sizeof from);
    memcpy(&to, rdma_get_peer_addr(id), sizeof to);
    from.ipv4.sin_port = to.ipv4.sin_port = 0; /* where IPv6 has it too */
    knock->base = base;
    knock->socket = socket(to.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (knock->socket < 0)
        return false;
    if (bind(knock->socket, &from.any, sizeof from) == 0 &&
        (connect(knock->socket, &to.any, sizeof to) == 0 || errno == EINPROGRESS))
        knock->watch = async_watch_add(base, knock->socket, ASYNC_WRITABLE, hear, knock);
    if (!knock->watch)
        close(knock->socket);
    return knock->watch;
}
