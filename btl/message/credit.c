#include "btl/message/credit.h"

void credit_take_while_stalled(struct endpoint *endpoint, uint32_t ack)
{
    struct backlog *backlog = backlog_of(endpoint);

    if (!backlog->is_replaying)
        credit_release(endpoint, ack - endpoint->acknowledged);
    else if ((int32_t)(ack - backlog->held_ack) > 0)
        backlog->held_ack = ack;
    endpoint_schedule(endpoint);
}

void credit_send_ack(struct endpoint *endpoint)
{
    struct conn *primary_conn = endpoint->primary_conn;

    if (!primary_conn ||
        !send_unsequenced(primary_conn, &(struct control){.type = CONTROL_ACK}, false)) {
        credit_force_ack(endpoint);
    } else if (endpoint->primary_conn == primary_conn) {
        endpoint->transport->counters[COUNTER_ACKS]++;
        endpoint->ack_sent = endpoint->expected;
        endpoint->ack_forced = false;
    }
}

void credit_force_ack(struct endpoint *endpoint)
{
    endpoint->ack_forced = true;
    /* A new stream forces one again. */
    if (endpoint->primary_conn)
        endpoint_request_tick(endpoint);
}

void credit_check(struct endpoint *endpoint)
{
    /* Just over half: bursts tend to be a power of two long, and their answer brings it free. */
    uint32_t threshold = endpoint->transport->address->window / 2 + 1;

    endpoint_request_tick(endpoint);
    if (endpoint->expected - endpoint->ack_sent >= threshold)
        credit_send_ack(endpoint);
    endpoint->ack_check = endpoint->expected - endpoint->ack_sent < threshold
                              ? endpoint->ack_sent + threshold
                              : endpoint->expected + 1;
}

void credit_tick(struct endpoint *endpoint)
{
    /* What was owed at the last chores, and no message has carried since, goes alone. */
    uint32_t owed = endpoint->expected - endpoint->ack_sent;
    bool is_overdue = endpoint->ack_overdue - endpoint->ack_sent - 1 < owed;

    if (is_overdue || endpoint->ack_forced)
        credit_send_ack(endpoint);
    endpoint->ack_overdue = endpoint->expected;
    if (endpoint->expected != endpoint->ack_sent && endpoint->primary_conn)
        endpoint_request_tick(endpoint);
    else
        endpoint->ack_check = endpoint->expected + 1;
}
