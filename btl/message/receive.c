#include "btl/message/receive.h"

#include <stdlib.h>
#include <string.h>

#include "btl/connect/apm.h"
#include "btl/connect/handshake.h"
#include "btl/message/credit.h"
#include "btl/message/disconnect.h"
#include "btl/message/eager_ring.h"
#include "btl/rma/emulate.h"
#include "common/barrier.h"

enum { LONGEST_MESSAGE = 1 << 30 };

static bool handle_control(struct endpoint *endpoint, const struct control *control)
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
        endpoint_learn_rail(endpoint, control->address.rail, &control->address.address);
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
    case CONTROL_REPLY:
        return emulate_receive_reply(endpoint, control);
    default:
        return false;
    }
}

static void add_fragment(struct endpoint *endpoint, uint8_t tag, const void *payload, size_t length,
                         bool is_last)
{
    const struct transport_client *client = &endpoint->transport->client;
    size_t total = endpoint->fragments_length + length;
    char *whole = total <= LONGEST_MESSAGE ? realloc(endpoint->fragments, MAX(total, 1)) : NULL;

    if (!whole) {
        endpoint_give_up(endpoint,
                         "a message of over %zu bytes does not fit. Lower the peer's "
                         "btl_verbs_eager_limit and btl_verbs_max_send_size.",
                         total);
        return;
    }
    memcpy(whole + endpoint->fragments_length, payload, length);
    endpoint->fragments = is_last ? NULL : whole;
    endpoint->fragments_length = is_last ? 0 : total;
    if (is_last) {
        client->receive(endpoint, tag, whole, total, client->context);
        free(whole);
    }
}

void receive_in_general(struct endpoint *endpoint, const struct trailer *trailer, uint8_t kind,
                        void *payload, size_t length)
{
    struct transport *transport = endpoint->transport;
    uint8_t plain_kind = kind & ~MESSAGE_ACK_NOW, tag = trailer->tag;
    struct control control;

    credit_take(endpoint, le32toh(trailer->ack));
    if (plain_kind == MESSAGE_DATA)
        transport->client.receive(endpoint, tag, payload, length, transport->client.context);
    else if (plain_kind == MESSAGE_FRAGMENT || plain_kind == MESSAGE_LAST_FRAGMENT)
        add_fragment(endpoint, tag, payload, length, plain_kind == MESSAGE_LAST_FRAGMENT);
    else if (plain_kind != MESSAGE_CONTROL ||
             !wire_decode_control(tag, payload, length, &control) ||
             !handle_control(endpoint, &control))
        transport->counters[COUNTER_DROPPED]++;
    barrier_before_device_write();
    credit_count_message(endpoint);
    if ((kind & MESSAGE_ACK_NOW) && endpoint->ack_sent != endpoint->expected)
        credit_send_ack(endpoint);
}

void receive_unsequenced(struct conn *conn, const struct trailer *trailer, const void *payload,
                         size_t length)
{
    uint8_t type = trailer->tag;
    struct endpoint *endpoint = conn->endpoint;
    struct control note;

    if (type == CONTROL_ACK)
        return;

    bool valid = wire_decode_control(type, payload, length, &note);
    if (valid && type == CONTROL_QP_STOP)
        repair_receive_qp_stop(endpoint, &note, true);
    else if (valid && type == CONTROL_DISCONNECT)
        disconnect_receive(endpoint, le32toh(trailer->sequence), note.wants_answer);
    else
        endpoint->transport->counters[COUNTER_DROPPED]++;
}

void receive_damaged(struct conn *conn)
{
    conn->endpoint->transport->counters[COUNTER_DROPPED]++;
    conn_fail(conn, "a damaged message arrived");
}
