/* The sender's half of a rendezvous. */
#include "btl/mca/pml/rendezvous.h"

/* Enough to keep both ends copying, and few enough to leave the BTL's buffers to other peers. */
enum { MAX_FRAGMENTS_PENDING = 4 };

static opal_hash_table_t unanswered;

void pushes_start(void)
{
    lean_table_init(&unanswered);
}

void pushes_stop(void)
{
    OBJ_DESTRUCT(&unanswered);
}

/* The answer may end the send before route_send returns. */
static bool send_offer(struct outgoing *outgoing)
{
    struct send *send = CONTAINER_OF(outgoing, struct send, outgoing);
    struct route *route = send->peer->route;
    struct full_header header;
    struct parcel parcel = {HEADER_OFFER, .data = &send->data};

    peer_address(send->peer, send->tag, send->sequence, &header, &parcel);
    header.offer = (struct offer){send->key, .length = send->data.size};
    if (send->handle) {
        header.offer.handle_size = route->btl->btl_registration_handle_size;
        memcpy(header.handle, send->handle, header.offer.handle_size);
    }
    parcel.header_size += sizeof header.offer + header.offer.handle_size;
    if (send->is_offered_for_get)
        header.offer.address = (uintptr_t)send->data.base;
    else if (route->eager_limit > parcel.header_size)
        parcel.length = MIN(send->data.size, route->eager_limit - parcel.header_size);
    return route_send(route, &parcel) != ROUTE_REFUSED;
}

void push_begin(struct send *send)
{
    struct route *route = send->peer->route;
    size_t size = send->data.size;
    bool fits_offer = size == 0 || size + peer_header_size(send->peer) + sizeof(struct offer) <=
                                       route->eager_limit;

    send->handle = NULL;
    send->is_offered_for_get =
        !fits_offer &&
        route_register(route, &send->data, size, MCA_BTL_REG_FLAG_REMOTE_READ, &send->handle);
    lean_lock();
    send->key = lean_key_add(&unanswered, send);
    lean_unlock();
    send->outgoing.attempt = send_offer;
    route_submit(route, &send->outgoing);
}

static void fragment_sent(mca_btl_base_module_t *btl UNUSED,
                          struct mca_btl_base_endpoint_t *endpoint UNUSED,
                          mca_btl_base_descriptor_t *descriptor, int status)
{
    struct send *send = route_owner(descriptor, status);

    if (!send)
        return;
    lean_lock();
    bool was_busy = send->is_busy;
    send->is_busy = true;
    send->fragments_pending--;
    lean_unlock();
    if (!was_busy)
        route_submit(send->peer->route, &send->outgoing);
}

/* Only whoever has set `is_busy` gets here. */
static enum route_outcome send_fragment(struct send *send)
{
    struct route *route = send->peer->route;
    const struct fragment header = {send->key, send->sent};
    size_t room = route->btl->btl_max_send_size - sizeof header;
    /* A convertor may pack only whole elements, so it runs on past the end of a short receive. */
    size_t end = send->data.convertor ? send->data.size : send->wanted;
    struct parcel parcel = {HEADER_FRAGMENT, &header,    sizeof header,
                            &send->data,     send->sent, MIN(end - send->sent, room),
                            fragment_sent,   send};
    enum route_outcome outcome = route_send(route, &parcel);

    if (outcome != ROUTE_REFUSED)
        send->sent += parcel.length;
    return outcome;
}

static bool send_fragments(struct outgoing *outgoing)
{
    struct send *send = CONTAINER_OF(outgoing, struct send, outgoing);

    lean_lock();
    while (send->sent < send->wanted && send->fragments_pending < MAX_FRAGMENTS_PENDING) {
        send->fragments_pending++;
        lean_unlock();
        enum route_outcome outcome = send_fragment(send);
        lean_lock();
        if (outcome != ROUTE_PENDING)
            send->fragments_pending--;
        if (outcome == ROUTE_REFUSED) {
            lean_unlock();
            return false;
        }
    }
    send->is_busy = false;

    bool is_done = send->fragments_pending == 0;
    lean_unlock();
    if (is_done)
        send_complete(send);
    return true;
}

void push_take_answer(const struct answer *answer)
{
    lean_lock();
    struct send *send = lean_key_find(&unanswered, answer->send_key);
    opal_hash_table_remove_value_uint64(&unanswered, answer->send_key);
    lean_unlock();

    if (answer->to > send->data.size)
        lean_abort("a receiver asks for more than a message holds.");
    route_deregister(send->peer->route, &send->handle);
    if (answer->from == answer->to) {
        send_complete(send);
        return;
    }
    send->key = answer->receive_key;
    send->sent = answer->from;
    send->wanted = answer->to;
    send->fragments_pending = 0;
    send->is_busy = true;
    send->outgoing.attempt = send_fragments;
    route_submit(send->peer->route, &send->outgoing);
}
