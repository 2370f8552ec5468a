/* Receiving where the fast path of progress.c does not apply: fragments and control messages. */
#include "btl/connect/apm.h"
#include "btl/connect/contact.h"
#include "btl/connect/repair.h"
#include "btl/connect/retire.h"
#include "btl/engine/engine.h"
#include "btl/message/disconnect.h"
#include "btl/message/reassembly.h"
#include "btl/message/send.h"
#include "btl/rma/atomic_requester.h"
#include "btl/rma/atomic_responder.h"
#include "btl/rma/emulate.h"
#include "common/barrier.h"

/* Returns false if the control message has no place in the stream. */
static bool dispatch(struct endpoint *endpoint, const struct control *control)
{
    switch (control->type) {
    case CONTROL_QP_STOP:
        repair_receive_qp_stop(endpoint, control, false);
        return true;
    case CONTROL_XRC_STOP:
        repair_receive_xrc_stop(endpoint, control);
        return true;
    case CONTROL_QP_STOPPED:
        repair_receive_qp_stopped(endpoint);
        return true;
    case CONTROL_ADDRESS:
        contact_learn_rail(endpoint, control->address.rail, &control->address.address);
        return true;
    case CONTROL_RING_OFFER:
    case CONTROL_RING_RECALL:
    case CONTROL_RING_RETURN:
        ring_receive_control(endpoint, control);
        return true;
    case CONTROL_APM_LOAD:
    case CONTROL_APM_LOADED:
        apm_receive_control(endpoint, control);
        return true;
    case CONTROL_PUT:
    case CONTROL_GET:
    case CONTROL_FETCH_ADD:
    case CONTROL_COMPARE_SWAP:
        emulate_serve(endpoint, control);
        return true;
    case CONTROL_ATOMIC_QP_REQUEST:
    case CONTROL_ATOMIC_QP_CHECK:
        atomic_responder_receive(endpoint, control);
        return true;
    case CONTROL_ATOMIC_QP_ACCEPT:
    case CONTROL_ATOMIC_QP_LOST:
        atomic_requester_receive(endpoint, control);
        return true;
    case CONTROL_REPLY:
        return emulate_receive_reply(endpoint, control);
    default:
        return false;
    }
}

void receive_in_general(struct endpoint *endpoint, struct trailer *trailer, uint8_t kind,
                        size_t length)
{
    struct transport *transport = endpoint->transport;
    uint8_t plain_kind = kind & ~MESSAGE_ACK_NOW, tag = trailer->tag;
    void *payload = wire_payload(trailer, length);
    struct control control;

    send_take_ack(endpoint, le32toh(trailer->ack));
    if (plain_kind == MESSAGE_DATA)
        transport->client.receive(endpoint, tag, payload, length, transport->client.context);
    else if (plain_kind == MESSAGE_FRAGMENT || plain_kind == MESSAGE_LAST_FRAGMENT)
        reassembly_add(endpoint, tag, payload, length, plain_kind == MESSAGE_LAST_FRAGMENT);
    else if (plain_kind != MESSAGE_CONTROL ||
             !wire_decode_control(tag, payload, length, &control) || !dispatch(endpoint, &control))
        transport_count(transport, COUNTER_DROPPED);
    barrier_before_device_write();
    ack_count_message(endpoint);
    if (kind & MESSAGE_ACK_NOW)
        ack_send_owed(endpoint);
}

void receive_unsequenced(struct conn *conn, struct trailer *trailer, size_t length)
{
    struct endpoint *endpoint = conn->endpoint;
    uint8_t type = trailer->tag;
    struct control control;

    send_take_ack(endpoint, le32toh(trailer->ack));
    if (type == CONTROL_ACK)
        return;

    bool is_valid = wire_decode_control(type, wire_payload(trailer, length), length, &control);
    if (is_valid && type == CONTROL_QP_STOP)
        repair_receive_qp_stop(endpoint, &control, true);
    else if (is_valid && type == CONTROL_ADDRESS)
        contact_learn_rail(endpoint, control.address.rail, &control.address.address);
    else if (is_valid && type == CONTROL_RETIRE)
        retire_receive(conn);
    else if (is_valid && type == CONTROL_DISCONNECT)
        disconnect_receive(endpoint, le32toh(trailer->sequence), control.wants_answer);
    else
        transport_count(endpoint->transport, COUNTER_DROPPED);
}
