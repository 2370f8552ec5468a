/* Hands each event of a device to the part of the transport that it concerns. */
#include "async/device.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/apm.h"
#include "btl/connect/handshake.h"
#include "btl/device/recv_queue.h"

static void handle_channel_event(struct channel *channel, const struct async_event *event)
{
    if (event->action == ASYNC_QP_FAILED)
        link_fault(channel, ibv_event_type_str(event->type));
    else if (event->action == ASYNC_QP_MIGRATED)
        alternate_note_migration(channel);
    else
        channel->destroy_at = 0;
}

static void handle_trunk_event(struct trunk *trunk, const struct async_event *event)
{
    if (event->action != ASYNC_QP_DRAINED && trunk_leader(trunk))
        handle_channel_event(trunk->leader, event);
    else if (event->action == ASYNC_QP_FAILED)
        trunk_stop(trunk);
}

static void handle_queue_pair_event(const struct async_event *event)
{
    struct queue_pair_owner *owner = CONTAINER_OF(event->qp, struct queue_pair_owner, mark);

    switch (owner->kind) {
    case OWNER_CHANNEL:
        handle_channel_event(CONTAINER_OF(owner, struct channel, owner), event);
        break;
    case OWNER_DATAGRAMS:
        if (event->action == ASYNC_QP_FAILED)
            CONTAINER_OF(owner, struct datagram_queue, owner)->is_broken = true;
        break;
    case OWNER_TRUNK:
        handle_trunk_event(CONTAINER_OF(owner, struct trunk, owner), event);
        break;
    case OWNER_XRC_CHANNEL:
        if (event->action == ASYNC_QP_MIGRATED)
            alternate_note_receiver_migration(CONTAINER_OF(owner, struct channel, owner));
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
        handle_queue_pair_event(event);
        break;
    case ASYNC_SRQ_LOW:
        if (adapter->state == ADAPTER_STARTED && adapter->shared_receives)
            receive_queue_handle_limit(adapter->shared_receives);
        break;
    case ASYNC_DEVICE_FAILED:
        adapter_fail(adapter, ibv_event_type_str(event->type));
        break;
    }
}
