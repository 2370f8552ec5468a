#include "btl/message/ack.h"

#include "btl/peer/schedule.h"

void ack_init(struct endpoint *endpoint)
{
    *rx_of(endpoint) = (struct rx_state){.ack_check = 1};
}

bool send_unsequenced(struct conn *conn, const struct control *control, unsigned flags)
{
    const struct stream *stream = stream_of(conn->endpoint);
    _Alignas(WIRE_ALIGNMENT) uint8_t bytes[WIRE_MAX_CONTROL + sizeof(struct trailer)] = {0};
    size_t length = wire_encode_control(control, bytes);
    struct trailer *trailer =
        wire_seal(bytes, length, stream->tx.next_sequence, control->type, MESSAGE_UNSEQUENCED);

    wire_address(trailer, conn->peer_key, stream->rx.expected);
    return conn_post_copy(conn, bytes, wire_length(length), flags);
}

static void send_ack(struct endpoint *endpoint)
{
    struct conn *conn = primary_conn_of(endpoint);
    struct rx_state *rx = rx_of(endpoint);

    if (!conn || !send_bare_ack(conn)) {
        ack_force(endpoint);
        return;
    }
    transport_count(endpoint->transport, COUNTER_ACKS);
    rx->ack_sent = rx->expected;
    rx->ack_forced = false;
}

void ack_send_owed(struct endpoint *endpoint)
{
    if (rx_of(endpoint)->ack_sent != rx_of(endpoint)->expected)
        send_ack(endpoint);
}

void ack_force(struct endpoint *endpoint)
{
    rx_of(endpoint)->ack_forced = true;
    /* Without a connection no tick is needed: the next primary connection forces an ACK again. */
    if (primary_conn_of(endpoint))
        endpoint_request_tick(endpoint);
}

/* The peer may be sending over any of the ready connections. */
static uint32_t narrowest_window(const struct endpoint *endpoint)
{
    uint32_t window = MAX_WINDOW;
    const struct conn *conn;

    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry)
        window = MIN(window, conn->adapter->sizes.window);
    return window;
}

void ack_check(struct endpoint *endpoint)
{
    struct rx_state *rx = rx_of(endpoint);
    /* Just over half: bursts tend to be a power of two long, and their reply carries the ACK. */
    uint32_t threshold = narrowest_window(endpoint) / 2 + 1;

    endpoint_request_tick(endpoint);
    if (rx->expected - rx->ack_sent >= threshold)
        send_ack(endpoint);
    rx->ack_check =
        rx->expected - rx->ack_sent < threshold ? rx->ack_sent + threshold : rx->expected + 1;
}

void ack_tick(struct endpoint *endpoint)
{
    struct rx_state *rx = rx_of(endpoint);

    /* An ACK that was owed at the last tick, and that no message has carried since, goes alone. */
    if (rx->ack_forced || sequence_is_within(rx->ack_overdue, rx->ack_sent, rx->expected))
        send_ack(endpoint);
    rx->ack_overdue = rx->expected;
    if (rx->expected != rx->ack_sent && primary_conn_of(endpoint))
        endpoint_request_tick(endpoint);
    else
        rx->ack_check = rx->expected + 1;
}
