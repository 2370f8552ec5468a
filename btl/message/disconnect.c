#include "btl/message/disconnect.h"

#include "btl/message/send.h"

/*
 * Once the peer's adapter has everything, only a fault of that adapter could lose it. A peer that
 * is inside MPI says so, or answers, within this time; for one outside we do not wait.
 */
#define GRACE (250 * MILLISECOND)

static void finish(struct endpoint *endpoint)
{
    contact_of(endpoint)->parting = PARTING_DONE;
    send_stall(endpoint);
    endpoint_request_tick(endpoint);
}

static bool is_all_acknowledged(const struct endpoint *endpoint)
{
    return endpoint->acknowledged == endpoint->next_sequence &&
           STAILQ_EMPTY(&backlog_of(endpoint)->messages);
}

void disconnect_start(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    if (contact->parting != PARTING_NOT)
        return;
    contact->parting = PARTING_STARTED;
    send_stall(endpoint);
    endpoint_schedule(endpoint);
    if (contact->is_dead || (!contact->was_connected && is_all_acknowledged(endpoint)))
        finish(endpoint);
}

void disconnect_run(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);
    const struct backlog *backlog = backlog_of(endpoint);
    struct conn *primary_conn = endpoint->primary_conn;
    bool needs_nothing = contact->peer_left || is_all_acknowledged(endpoint);

    if (contact->parting == PARTING_NOT || !primary_conn)
        return;
    if (contact->parting == PARTING_STARTED &&
        (contact->peer_left || (STAILQ_EMPTY(&backlog->messages) && backlog->replay_left == 0))) {
        struct control goodbye = {.type = CONTROL_DISCONNECT, .wants_answer = !needs_nothing};

        /* Set first: if the post fails, the move of the stream takes it from here. */
        contact->parting = PARTING_GOODBYE_POSTED;
        contact->leave_at = 0;
        if (conn_can_flush(primary_conn) && send_unsequenced(primary_conn, &goodbye, true)) {
            contact->goodbye_position = conn_flush_writes(primary_conn);
        } else {
            contact->parting = PARTING_STARTED;
            endpoint_request_tick(endpoint);
        }
    } else if (contact->parting == PARTING_GOODBYE_POSTED &&
               conn_has_completed(primary_conn, contact->goodbye_position)) {
        uint64_t now = transport_now(endpoint->transport);

        if (!contact->leave_at)
            contact->leave_at = now + GRACE;
        if (needs_nothing || now >= contact->leave_at)
            finish(endpoint);
        endpoint_request_tick(endpoint);
    }
}

void disconnect_receive(struct endpoint *endpoint, uint32_t sequence, bool wants_answer)
{
    /* A fault took messages before it. They are replayed, and then it is said again. */
    if (contact_of(endpoint)->parting == PARTING_NOT &&
        (int32_t)(sequence - endpoint->expected) > 0)
        return;
    contact_of(endpoint)->peer_left = true;
    disconnect_start(endpoint);
    endpoint_schedule(endpoint);
    if (!wants_answer || !endpoint->primary_conn)
        finish(endpoint);
}

void disconnect_note_new_conn(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    if (contact->parting == PARTING_NOT || contact->parting == PARTING_DONE)
        return;
    /* A peer that needs nothing more of us has most likely just gone. */
    if (contact->peer_left ||
        (contact->parting == PARTING_GOODBYE_POSTED && is_all_acknowledged(endpoint)))
        finish(endpoint);
    else
        contact->parting = PARTING_STARTED;
}
