/* Hands each async event of a device to the part of the transport that it concerns. */
#include "btl/connect/apm.h"
#include "btl/connect/ud/ud.h"
#include "btl/engine/engine.h"
#include "btl/rma/atomic_requester.h"
#include "btl/rma/atomic_responder.h"

static void handle_send_queue_event(struct send_queue *queue, const struct async_event *event)
{
    if (event->action == ASYNC_QP_FAILED)
        send_queue_fail(queue, ibv_event_type_str(event->type));
    else if (event->action == ASYNC_QP_MIGRATED)
        apm_note_migration(queue);
    else
        send_queue_note_last_wqe(queue);
}

static void handle_qp_event(const struct async_event *event)
{
    struct qp_owner *owner = CONTAINER_OF(event->qp, struct qp_owner, mark);

    switch (owner->kind) {
    case OWNER_SEND_QUEUE:
        handle_send_queue_event(CONTAINER_OF(owner, struct send_queue, owner), event);
        break;
    case OWNER_XRC_RECV:
        if (event->action == ASYNC_QP_MIGRATED)
            apm_note_recv_qp_migration(CONTAINER_OF(owner, struct conn, xrc.recv_owner));
        break;
    case OWNER_ATOMIC_REQUESTER:
        if (event->action == ASYNC_QP_FAILED)
            atomic_requester_note_error(owner, ibv_event_type_str(event->type));
        break;
    case OWNER_ATOMIC_RESPONDER:
        if (event->action == ASYNC_QP_FAILED)
            atomic_responder_note_error(owner);
        break;
    case OWNER_UD:
        if (event->action == ASYNC_QP_FAILED)
            ud_note_error(owner);
        break;
    }
}

void engine_handle_event(void *argument, const struct async_event *event)
{
    struct adapter *adapter = argument;

    transport_count(adapter->transport, COUNTER_EVENTS);
    log_verbose(&adapter->transport->log, "%s: event: %s", adapter->name,
                ibv_event_type_str(event->type));
    switch (event->action) {
    case ASYNC_NOTICE:
    case ASYNC_SRQ_LOW: /* no limit is armed: the SRQ grows before a peer can send */
        break;
    case ASYNC_PORT_CHANGED:
        FOR_EACH_RAIL_OF (rail, adapter)
            if (rail->number == event->port)
                rail_mark_changed(rail);
        break;
    case ASYNC_QP_FAILED:
    case ASYNC_QP_MIGRATED:
    case ASYNC_QP_DRAINED:
        handle_qp_event(event);
        break;
    case ASYNC_DEVICE_FAILED:
        adapter_fail(adapter, ibv_event_type_str(event->type));
        break;
    }
}
