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
    bool saves_memory = options->session_dir && options->peer_count >= AUTO_FROM_RANKS &&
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
        options->session_dir && (transport->session_dir = strdup(options->session_dir))
            ? hash_text(0, options->session_dir)
            : transport->address->nonce;
    for (unsigned i = 0; i < transport->rail_count; i++)
        domain = hash_text(domain, rail_name(&transport->rails[i]));
    transport->address->domain = domain | 1;
}

bool xrc_open_domain(struct adapter *adapter)
{
    const char *folder = adapter->transport->session_dir;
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

bool xrc_recv_create(struct conn *conn)
{
    struct adapter *adapter = conn->adapter;
    struct ibv_qp_init_attr_ex wanted = {.qp_context = &conn->owner.mark,
                                         .qp_type = IBV_QPT_XRC_RECV,
                                         .comp_mask = IBV_QP_INIT_ATTR_XRCD,
                                         .xrcd = adapter->xrc_domain};

    /* Its errors are the sender's to find: every holder would hear of each. */
    conn->owner = (struct qp_owner){.mark.ignore_errors = true, OWNER_XRC_RECV};
    if (!(conn->recv_qp = ibv_create_qp_ex(adapter->context, &wanted)))
        return false;
    errno = qp_init(conn->recv_qp, conn->rail->number, conn->rail->port.pkey_index,
                    adapter->abilities.attributes.atomic_cap != IBV_ATOMIC_NONE);
    return errno == 0;
}

void xrc_recv_release(struct conn *conn)
{
    if (conn->xrc.opened_recv_qp)
        device_close_opened_qp(conn->recv_qp);
    else if (conn->recv_qp)
        qp_destroy(conn->recv_qp);
}

static struct ibv_qp *open_recv_qp(struct adapter *adapter, uint32_t number, void *context)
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

static int query(struct ibv_qp *recv_qp, struct ibv_qp_attr *attributes)
{
    struct ibv_qp_init_attr unused;

    return ibv_query_qp(recv_qp, attributes, IBV_QP_STATE | IBV_QP_DEST_QPN, &unused);
}

/* Never waits. Each receiver has a byte of the domain's file. */
static bool set_lock(const struct conn *conn, short type)
{
    struct flock byte = {.l_type = type, .l_start = conn->recv_qp->qp_num, .l_len = 1};

    return fcntl(conn->adapter->xrc_file, F_OFD_SETLK, &byte) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static int connect_unless_connected(struct conn *conn, const struct conn_params *peer)
{
    const struct path *path = peer->xrc.remote_recv_qpn ? &peer->xrc.path : &conn->path;
    struct ibv_qp_attr now;
    int error = query(conn->recv_qp, &now);

    if (error)
        return error;
    /* Its number may have passed to another trunk's receiver. */
    if (now.qp_state != IBV_QPS_INIT)
        return (now.qp_state == IBV_QPS_RTR || now.qp_state == IBV_QPS_RTS) &&
                       now.dest_qp_num == peer->qpn
                   ? 0
                   : ECONNRESET;
    if (!path_is_usable(conn->endpoint, path) ||
        path_local(conn->endpoint, path)->adapter != conn->adapter->index)
        return ENETUNREACH;

    /* It sends nothing, but arms for migration only when it is ready to. */
    const struct qp_connect_attr pair = conn_qp_attr(conn, path, peer);
    return qp_connect(conn->recv_qp, &pair);
}

int xrc_recv_connect(struct conn *conn, const struct conn_params *peer)
{
    if (peer->xrc.remote_recv_qpn && peer->xrc.remote_recv_qpn != conn->recv_qp->qp_num) {
        struct ibv_qp *remote_recv_qpn =
            open_recv_qp(conn->adapter, peer->xrc.remote_recv_qpn, &conn->owner.mark);

        if (!remote_recv_qpn)
            return ECONNRESET;
        xrc_recv_release(conn);
        conn->recv_qp = remote_recv_qpn;
        conn->xrc.opened_recv_qp = true;
    }
    /* Another rank is doing just this, and will have finished before the trunk's retries have. */
    if (!set_lock(conn, F_WRLCK))
        return 0;

    int error = connect_unless_connected(conn, peer);
    set_lock(conn, F_UNLCK);
    return error;
}

bool xrc_recv_stop(struct transport *transport, const struct control *qp_stop)
{
    struct adapter *adapter = &transport->adapters[qp_stop->send_qp.adapter];
    struct ibv_qp_attr now;

    /* Without the domain our keys are gone too, and nothing can be placed. */
    if (qp_stop->send_qp.adapter >= transport->adapter_count || !adapter->xrc_domain)
        return true;

    struct ibv_qp *recv_qp = open_recv_qp(adapter, qp_stop->send_qp.remote_recv_qpn, NULL);
    if (!recv_qp)
        return errno == EINVAL;

    bool is_stopped = query(recv_qp, &now) == 0 && (now.dest_qp_num != qp_stop->send_qp.qpn ||
                                                    qp_enter(recv_qp, IBV_QPS_ERR) == 0);
    device_close_opened_qp(recv_qp);
    return is_stopped;
}
