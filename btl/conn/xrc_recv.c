#include "btl/conn/xrc_recv.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "btl/peer/path.h"

/* A queue pair for each of so many peers takes some 64 MiB, of which XRC saves three quarters. */
enum { AUTO_FROM_RANKS = 2048, AUTO_FROM_RANKS_ON_HOST = 4 };

void xrc_choose(struct transport *transport, const struct transport_options *options)
{
    uint32_t setting = transport->config.transport;
    bool saves_memory = options->shared_folder && options->peer_count >= AUTO_FROM_RANKS &&
                        options->ranks_on_host >= AUTO_FROM_RANKS_ON_HOST;
    bool is_wanted = setting == TRANSPORT_AUTO ? saves_memory : setting == TRANSPORT_XRC;
    bool any = false;

    for (unsigned i = 0; i < transport->adapter_count; i++) {
        const struct device_abilities *abilities = &transport->adapters[i].abilities;

        any |= transport->adapters[i].uses_xrc =
            is_wanted && (abilities->attributes.device_cap_flags & IBV_DEVICE_XRC) &&
            abilities->has_srq && !abilities->uses_rdmacm;
    }
    if (!any && setting == TRANSPORT_XRC)
        log_notice(&transport->log, "btl_verbs_transport is xrc, but %s has no XRC%s. RC is used.",
                   transport->adapters[0].name,
                   transport->adapters[0].abilities.uses_rdmacm ? " with rdma_cm" : "");
    if (!any)
        return;

    /* A trunk's paths name rails by their order, so that must be the same too. */
    uint64_t domain =
        options->shared_folder && (transport->shared_folder = strdup(options->shared_folder))
            ? hash_text(0, options->shared_folder)
            : transport->address->nonce;
    for (unsigned i = 0; i < transport->rail_count; i++)
        domain = hash_text(domain, rail_name(&transport->rails[i]));
    transport->address->domain = domain | 1;
}

bool xrc_open_domain(struct adapter *adapter)
{
    const char *folder = adapter->transport->shared_folder;
    struct ibv_xrcd_init_attr wanted = {.comp_mask =
                                            IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                        .fd = -1,
                                        .oflags = O_CREAT};
    char path[PATH_MAX];

    if (folder) {
        snprintf(path, sizeof path, "%s/btl_verbs.xrc.%s.%" PRIx64, folder, adapter->name,
                 be64toh(adapter->abilities.attributes.node_guid));
        if ((wanted.fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
            return false;
    }
    adapter->xrc_file = wanted.fd;
    if (!(adapter->xrc_domain = ibv_open_xrcd(adapter->context, &wanted)) && folder) {
        int error = errno;

        close(wanted.fd);
        errno = error;
    }
    return adapter->xrc_domain;
}

void xrc_close_domain(struct adapter *adapter)
{
    if (!adapter->xrc_domain)
        return;
    ibv_close_xrcd(adapter->xrc_domain);
    adapter->xrc_domain = NULL;
    if (adapter->xrc_file >= 0)
        close(adapter->xrc_file);
}

bool xrc_create_receiver(struct channel *channel)
{
    struct adapter *adapter = channel->adapter;
    struct ibv_qp_init_attr_ex wanted = {.qp_context = &channel->owner.mark,
                                         .qp_type = IBV_QPT_XRC_RECV,
                                         .comp_mask = IBV_QP_INIT_ATTR_XRCD,
                                         .xrcd = adapter->xrc_domain};

    /* Its errors are the sender's to find: every holder would hear of each. */
    channel->owner = (struct queue_pair_owner){.mark.ignore_errors = true, OWNER_XRC_CHANNEL};
    if (!(channel->receiver = ibv_create_qp_ex(adapter->context, &wanted)))
        return false;
    errno =
        queue_pair_init(channel->receiver, channel->rail->number, channel->rail->port.pkey_index,
                        adapter->abilities.attributes.atomic_cap != IBV_ATOMIC_NONE);
    return errno == 0;
}

void xrc_release_receiver(struct channel *channel)
{
    if (channel->xrc.opened_receiver)
        device_close_opened_qp(channel->receiver);
    else if (channel->receiver)
        queue_pair_destroy(channel->receiver);
}

static struct ibv_qp *open_receiver(struct adapter *adapter, uint32_t number, void *context)
{
    struct ibv_qp_open_attr wanted = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT |
                     IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = number,
        .xrcd = adapter->xrc_domain,
        .qp_context = context,
        .qp_type = IBV_QPT_XRC_RECV,
    };

    return ibv_open_qp(adapter->context, &wanted);
}

static int query(struct ibv_qp *receiver, struct ibv_qp_attr *attributes)
{
    struct ibv_qp_init_attr unused;

    return ibv_query_qp(receiver, attributes, IBV_QP_STATE | IBV_QP_DEST_QPN, &unused);
}

/* Never waits. Each receiver has a byte of the domain's file. */
static bool set_lock(const struct channel *channel, short type)
{
    struct flock byte = {.l_type = type, .l_start = channel->receiver->qp_num, .l_len = 1};

    return fcntl(channel->adapter->xrc_file, F_OFD_SETLK, &byte) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static int connect_unless_connected(struct channel *channel, const struct offer *peer)
{
    const struct path *path = peer->xrc.target ? &peer->xrc.path : &channel->path;
    struct ibv_qp_attr now;
    int error = query(channel->receiver, &now);

    if (error)
        return error;
    /* Its number may have passed to another trunk's receiver. */
    if (now.qp_state != IBV_QPS_INIT)
        return (now.qp_state == IBV_QPS_RTR || now.qp_state == IBV_QPS_RTS) &&
                       now.dest_qp_num == peer->qpn
                   ? 0
                   : ECONNRESET;
    if (!path_is_usable(channel->endpoint, path) ||
        path_local(channel->endpoint, path)->adapter != channel->adapter->index)
        return ENETUNREACH;

    /* It sends nothing, but arms for migration only when it is ready to. */
    const struct queue_pair_link link = channel_link(channel, path, peer);
    return queue_pair_connect(channel->receiver, &link);
}

int xrc_connect_receiver(struct channel *channel, const struct offer *peer)
{
    if (peer->xrc.target && peer->xrc.target != channel->receiver->qp_num) {
        struct ibv_qp *target =
            open_receiver(channel->adapter, peer->xrc.target, &channel->owner.mark);

        if (!target)
            return ECONNRESET;
        xrc_release_receiver(channel);
        channel->receiver = target;
        channel->xrc.opened_receiver = true;
    }
    /* Another rank is doing just this, and will have finished before the trunk's retries have. */
    if (!set_lock(channel, F_WRLCK))
        return 0;

    int error = connect_unless_connected(channel, peer);
    set_lock(channel, F_UNLCK);
    return error;
}

bool xrc_stop_receiver(struct transport *transport, const struct control *fence)
{
    struct adapter *adapter = &transport->adapters[fence->trunk.adapter];
    struct ibv_qp_attr now;

    /* Without the domain our keys are gone too, and nothing can be placed. */
    if (fence->trunk.adapter >= transport->adapter_count || !adapter->xrc_domain)
        return true;

    struct ibv_qp *receiver = open_receiver(adapter, fence->trunk.target, NULL);
    if (!receiver)
        return errno == EINVAL;

    bool is_stopped = query(receiver, &now) == 0 && (now.dest_qp_num != fence->trunk.qpn ||
                                                     queue_pair_enter(receiver, IBV_QPS_ERR) == 0);
    device_close_opened_qp(receiver);
    return is_stopped;
}
