#include "qp.h"

#include "event.h"
#include "transport.h"

static void count_uses(const struct qp *qp, int change)
{
    const ref_t used[] = {qp->send_cq, qp->recv_cq, qp->srq};

    for (size_t i = 0; i < ARRAY_LENGTH(used); i++)
        if (used[i])
            ((struct object *)at(used[i]))->users += change;
}

void qp_init(struct qp *qp, const struct ibv_qp_init_attr *attr)
{
    qp->type = attr->qp_type;
    qp->peer_type = qp->type == IBV_QPT_XRC_SEND   ? IBV_QPT_XRC_RECV
                    : qp->type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND
                                                   : qp->type;
    qp->state = IBV_QPS_RESET;
    qp->cap = attr->cap;
    qp->signals_all = attr->sq_sig_all;
    qp->receives.capacity = attr->cap.max_recv_wr;
    qp->receives.max_sge = attr->cap.max_recv_sge;
    count_uses(qp, 1);
}

void qp_fini(struct qp *qp)
{
    qp_reset(qp);
    count_uses(qp, -1);
    if (qp->client.uar)
        uar_detach(qp);
}

void qp_reset(struct qp *qp)
{
    if (fabric->holds_late_packets)
        rc_hold_undelivered(qp);
    qp->state = IBV_QPS_RESET;
    qp->timer = 0;
    queue_free_all(&qp->sends);
    if (qp->send_cq)
        cq_erase(at(qp->send_cq), qp);
    if (qp->recv_cq)
        cq_erase(at(qp->recv_cq), qp);
    receive_queue_clear(&qp->receives);
    qp->client.announced = qp->client.taken = 0;
    qp->posted = qp->retired = (struct send_position){0};
    qp->connection = (struct connection){.migration = IBV_MIG_MIGRATED};
}

void qp_enter_error(struct qp *qp)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    if (fabric->holds_late_packets)
        rc_hold_undelivered(qp);
    if (fabric->profile.loses_shared_receives && qp->type == IBV_QPT_RC && qp->srq &&
        qp_can_receive(qp))
        srq_lose_receive(qp_srq(qp));
    qp->state = IBV_QPS_ERR;
    qp->timer = 0;
    qp->connection.stall = STALL_NONE;
    send_flush(qp);
    receive_flush(qp);
    if (qp->srq)
        event_raise(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void qp_fail(struct qp *qp, enum ibv_event_type event)
{
    event_raise(&qp->object, event);
    qp_enter_error(qp);
}

void qp_fail_users_of(const struct object *queue)
{
    ref_t ref = ref_of(queue);

    for (struct qp *qp = object_first(OBJECT_QP); qp; qp = object_next(qp))
        if ((qp->send_cq == ref || qp->recv_cq == ref || qp->srq == ref) &&
            qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR)
            qp_fail(qp, IBV_EVENT_QP_FATAL);
}

void qp_migrate(struct qp *qp)
{
    struct connection *connection = &qp->connection;

    connection->primary = connection->alternate;
    connection->alternate = (struct path){0};
    connection->has_alternate = false;
    connection->migration = IBV_MIG_MIGRATED;
    connection->retries = 0;
    fabric->stats.migrations++;
    event_raise(&qp->object, IBV_EVENT_PATH_MIG);
}

void qp_query(const struct qp *qp, struct ibv_qp_attr *attr)
{
    const struct connection *connection = &qp->connection;

    *attr = (struct ibv_qp_attr){
        .qp_state = qp->state,
        .cur_qp_state = qp->state,
        .path_mtu = connection->mtu,
        .path_mig_state = connection->migration,
        .qkey = connection->qkey,
        .rq_psn = connection->expected_psn,
        .sq_psn = connection->send_psn,
        .dest_qp_num = connection->dest_qpn,
        .qp_access_flags = connection->access,
        .cap = qp->cap,
        .ah_attr = connection->primary.address,
        .pkey_index = connection->primary.pkey_index,
        .port_num = connection->primary.address.port_num,
        .timeout = connection->primary.timeout,
        .alt_ah_attr = connection->alternate.address,
        .alt_pkey_index = connection->alternate.pkey_index,
        .alt_port_num = connection->alternate.address.port_num,
        .alt_timeout = connection->alternate.timeout,
        .max_rd_atomic = connection->max_rd_atomic,
        .max_dest_rd_atomic = connection->max_dest_rd_atomic,
        .min_rnr_timer = connection->min_rnr_timer,
        .retry_cnt = connection->retry_cnt,
        .rnr_retry = connection->rnr_retry,
    };
}

const char *qp_state_name(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return (size_t)state < ARRAY_LENGTH(names) ? names[state] : "an unknown state";
}
