#include "btl/message/disconnect.h"

#include "btl/message/send.h"
#include "btl/peer/schedule.h"

static struct disconnect *disconnect_of(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_DISCONNECT);
}

static void finish(struct endpoint *endpoint)
{
    send_stall(endpoint);
    endpoint_enter(endpoint, ENDPOINT_DISCONNECTED);
}

static bool is_all_acknowledged(const struct endpoint *endpoint)
{
    return send_unacked_count(endpoint) == 0 && !send_has_queued(endpoint);
}

bool disconnect_is_formality(const struct endpoint *endpoint)
{
    return endpoint->state == ENDPOINT_DISCONNECTING &&
           (disconnect_of(endpoint)->peer_left || !send_owes_payload(endpoint));
}

void disconnect_start(struct endpoint *endpoint)
{
    if (endpoint->state != ENDPOINT_OPEN)
        return;
    disconnect_of(endpoint)->started_at = transport_now(endpoint->transport);
    send_stall(endpoint);
    endpoint_enter(endpoint, ENDPOINT_DISCONNECTING);
    if (!conn_set_of(endpoint)->was_connected && is_all_acknowledged(endpoint))
        finish(endpoint);
}

static void post_disconnect(struct conn *conn, bool wants_answer)
{
    struct disconnect *state = disconnect_of(conn->endpoint);
    const struct control control = {.type = CONTROL_DISCONNECT, .wants_answer = wants_answer};

    if (!conn_can_flush(conn) || !send_unsequenced(conn, &control, IBV_SEND_SIGNALED))
        return;
    state->is_posted = true;
    state->position = conn_flush_writes(conn);
    state->leave_at = 0;
}

void disconnect_run(struct endpoint *endpoint)
{
    if (endpoint->state != ENDPOINT_DISCONNECTING)
        return;

    struct disconnect *state = disconnect_of(endpoint);
    struct conn *conn = primary_conn_of(endpoint);
    bool needs_nothing = state->peer_left || is_all_acknowledged(endpoint);
    bool is_all_posted = !send_has_queued(endpoint) && backlog_of(endpoint)->replay_left == 0;
    uint64_t now = transport_now(endpoint->transport);

    endpoint_request_tick(endpoint);
    if (now - state->started_at >= DISCONNECT_LIMIT && disconnect_is_formality(endpoint)) {
        finish(endpoint);
    } else if (conn && !state->is_posted && (state->peer_left || is_all_posted)) {
        post_disconnect(conn, !needs_nothing);
    } else if (conn && state->is_posted && conn_has_completed(conn, state->position)) {
        if (!state->leave_at)
            state->leave_at = now + DISCONNECT_GRACE;
        if (needs_nothing || now >= state->leave_at)
            finish(endpoint);
    }
}

void disconnect_receive(struct endpoint *endpoint, uint32_t sequence, bool wants_answer)
{
    /* A fault took messages before this DISCONNECT. The peer replays them, and says it again. */
    if (endpoint->state == ENDPOINT_OPEN && sequence_is_after(sequence, rx_of(endpoint)->expected))
        return;
    disconnect_of(endpoint)->peer_left = true;
    disconnect_start(endpoint);
    endpoint_schedule(endpoint);
    if (!wants_answer || !primary_conn_of(endpoint))
        finish(endpoint);
}

void disconnect_note_new_conn(struct endpoint *endpoint)
{
    struct disconnect *state = disconnect_of(endpoint);

    if (endpoint->state != ENDPOINT_DISCONNECTING)
        return;
    /* A peer that needs nothing more of us has most likely just gone. */
    if (state->peer_left || (state->is_posted && is_all_acknowledged(endpoint)))
        finish(endpoint);
    state->is_posted = false;
}
