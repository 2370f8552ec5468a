/* Hands each event of a device to the part of the transport that it concerns. */
#include "async/device.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/apm.h"
#include "btl/connect/handshake.h"
#include "btl/device/recv_queue.h"

static void handle_conn_event(struct conn *conn, const struct async_event *event)
{
    if (event->action == ASYNC_QP_FAILED)
        conn_fail(conn, ibv_event_type_str(event->type));
    else if (event->action == ASYNC_QP_MIGRATED)
        apm_note_migration(conn);
    else
        conn->destroy_at = 0;
}

static void handle_xrc_send_event(struct xrc_send_qp *send_qp, const struct async_event *event)
{
    if (event->action != ASYNC_QP_DRAINED && xrc_send_leader(send_qp))
        handle_conn_event(send_qp->leader, event);
    else if (event->action == ASYNC_QP_FAILED)
        xrc_send_stop(send_qp);
}

static void handle_qp_event(const struct async_event *event)
{
    struct qp_owner *owner = CONTAINER_OF(event->qp, struct qp_owner, mark);

    switch (owner->kind) {
    case OWNER_CONN:
        handle_conn_event(CONTAINER_OF(owner, struct conn, owner), event);
        break;
    case OWNER_UD:
        if (event->action == ASYNC_QP_FAILED)
            CONTAINER_OF(owner, struct ud_queue, owner)->is_broken = true;
        break;
    case OWNER_XRC_SEND:
        handle_xrc_send_event(CONTAINER_OF(owner, struct xrc_send_qp, owner), event);
        break;
    case OWNER_XRC_RECV:
        if (event->action == ASYNC_QP_MIGRATED)
            apm_note_recv_qp_migration(CONTAINER_OF(owner, struct conn, owner));
        break;
    }
}

void adapter_handle_event(void *argument, const struct async_event *event)
{
    struct adapter *adapter = argument;

    adapter->transport->counters[COUNTER_EVENTS]++;
    log_verbose(&adapter->transport->log, "%s: event: %s", adapter->name,
                ibv_event_type_str(event->type));
    switch (event->action) {
    case ASYNC_NOTICE:
        break;
    case ASYNC_PORT_CHANGED:
        for (struct rail *rail = NULL; (rail = adapter_next_rail(adapter, rail));)
            if (rail->number == event->port)
                rail->query_at = 0;
        break;
    case ASYNC_QP_FAILED:
    case ASYNC_QP_MIGRATED:
    case ASYNC_QP_DRAINED:
        handle_qp_event(event);
        break;
    case ASYNC_SRQ_LOW:
        if (adapter->state == ADAPTER_STARTED && adapter->shared_receives)
            recv_queue_handle_limit(adapter->shared_receives);
        break;
    case ASYNC_DEVICE_FAILED:
        adapter_fail(adapter, ibv_event_type_str(event->type));
        break;
    }
}
