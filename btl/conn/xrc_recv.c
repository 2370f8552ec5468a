#include "btl/conn/xrc_recv.h"

#include <errno.h>
#include <fcntl.h>

#include "btl/conn/conn_qp.h"

bool xrc_recv_create(struct conn *conn)
{
    struct adapter *adapter = conn->adapter;
    struct ibv_qp_init_attr_ex wanted = {.qp_context = &conn->xrc.recv_owner.mark,
                                         .qp_type = IBV_QPT_XRC_RECV,
                                         .comp_mask = IBV_QP_INIT_ATTR_XRCD,
                                         .xrcd = adapter->xrc_domain.xrcd};

    /* The QP's errors are left for its sender to find, as every holder would hear of each. */
    conn->xrc.recv_owner = (struct qp_owner){.mark.ignore_errors = true, OWNER_XRC_RECV};
    if (!(conn->recv_qp = ibv_create_qp_ex(adapter->context, &wanted)))
        return false;
    errno = conn_init_qp(conn, conn->recv_qp);
    return errno == 0;
}

void xrc_recv_release(struct conn *conn)
{
    if (conn->xrc.opened_recv_qp)
        device_close_opened_qp(conn->recv_qp, conn->adapter->abilities.is_mlx5);
    else if (conn->recv_qp)
        qp_destroy(conn->recv_qp);
}

static struct ibv_qp *open_recv_qp(struct adapter *adapter, uint32_t number, void *context)
{
    struct ibv_qp_open_attr wanted = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT |
                     IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = number,
        .xrcd = adapter->xrc_domain.xrcd,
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

/* Each receive QP has a byte of the domain's file as its lock. Taking the lock never waits. */
static bool set_lock(const struct conn *conn, short type)
{
    struct flock byte = {.l_type = type, .l_start = conn->recv_qp->qp_num, .l_len = 1};

    return fcntl(conn->adapter->xrc_domain.file, F_OFD_SETLK, &byte) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

static int connect_unless_connected(struct conn *conn, const struct conn_params *peer)
{
    const struct path *path = peer->xrc.remote_recv_qpn ? &peer->xrc.path : &conn->path;
    struct ibv_qp_attr now;
    int error = query(conn->recv_qp, &now);

    if (error)
        return error;
    /* The QPN may have passed to the receive QP of another send QP. */
    if (now.qp_state != IBV_QPS_INIT)
        return (now.qp_state == IBV_QPS_RTR || now.qp_state == IBV_QPS_RTS) &&
                       now.dest_qp_num == peer->qpn
                   ? 0
                   : ECONNRESET;
    if (!path_is_usable(conn->endpoint, path) ||
        path_local(conn->endpoint, path)->adapter != conn->adapter->index)
        return ENETUNREACH;

    /* A receive QP sends nothing, but APM arms only in RTS. */
    const struct qp_connect_attr attr = conn_qp_attr(conn, path, peer);
    return qp_connect(conn->recv_qp, &attr);
}

int xrc_recv_connect(struct conn *conn, const struct conn_params *peer)
{
    if (peer->xrc.remote_recv_qpn && peer->xrc.remote_recv_qpn != conn->recv_qp->qp_num) {
        struct ibv_qp *opened =
            open_recv_qp(conn->adapter, peer->xrc.remote_recv_qpn, &conn->xrc.recv_owner.mark);

        if (!opened)
            return ECONNRESET;
        xrc_recv_release(conn);
        conn->recv_qp = opened;
        conn->xrc.opened_recv_qp = true;
    }
    /* Another rank is connecting this QP, and will finish before the sender's retries run out. */
    if (!set_lock(conn, F_WRLCK))
        return 0;

    int error = connect_unless_connected(conn, peer);
    set_lock(conn, F_UNLCK);
    return error;
}

static bool stop_recv_qp(struct adapter *adapter, const struct control *stop)
{
    struct ibv_qp *recv_qp = open_recv_qp(adapter, stop->xrc_stop.remote_recv_qpn, NULL);
    struct ibv_qp_attr now;

    if (!recv_qp)
        return errno == EINVAL;

    bool is_stopped = query(recv_qp, &now) == 0 && (now.dest_qp_num != stop->xrc_stop.qpn ||
                                                    qp_enter(recv_qp, IBV_QPS_ERR) == 0);
    device_close_opened_qp(recv_qp, adapter->abilities.is_mlx5);
    return is_stopped;
}

void xrc_recv_stop(struct transport *transport, const struct control *stop)
{
    struct device_set *devices = devices_of(transport);
    struct adapter *adapter = &devices->adapters[stop->xrc_stop.adapter];

    /* Without the domain our rkeys are gone too, and nothing can be placed. */
    if (stop->xrc_stop.adapter >= devices->adapter_count || !adapter->xrc_domain.xrcd)
        return;
    /* Closing the adapter stops all placement as well. */
    if (!stop_recv_qp(adapter, stop))
        adapter_fail(adapter, "a queue pair cannot be stopped");
}
