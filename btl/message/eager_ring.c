#include "btl/message/eager_ring.h"

#include <stdlib.h>

#include "btl/message/send.h"

#define IDLE_TIME SECOND

bool ring_is_safe_on(const struct conn *conn)
{
    uint32_t setting = conn->adapter->transport->config.rings;

    return setting == RINGS_AUTO ? ibv_query_qp_data_in_order(conn->qp, IBV_WR_RDMA_WRITE, 0) == 1
                                 : setting == RINGS_ON;
}

static void send_about(struct conn *conn, enum control_type type)
{
    send_control(conn->endpoint,
                 &(struct control){.type = type, .ring.conn = le32toh(conn->peer_key)});
}

/* Every ring costs each progress call a look, so the busiest peers must take turns. */
static void recall_idle_ring(struct transport *transport)
{
    uint64_t now = transport_now(transport);

    for (unsigned i = 0; i < transport->ring_count; i++) {
        const struct endpoint *writer = transport->ring_writers[i];
        struct ring *ring = writer->ring;

        if (writer->expected - ring->sequence_seen >= RING_THRESHOLD) {
            ring->sequence_seen = writer->expected;
            ring->seen_at = now;
        } else if (!ring->is_recalled && now - ring->seen_at > IDLE_TIME) {
            ring->is_recalled = true;
            send_about(ring->conn, CONTROL_RING_RECALL);
            return;
        }
    }
}

static unsigned most_rings(const struct transport *transport)
{
    return MAX(MIN(transport_pin_share(transport) / 2 / RING_SIZE, (uint64_t)MAX_RINGS), 1);
}

void ring_consider(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct transport *transport = endpoint->transport;

    if (!conn->may_have_ring || conn->state != CONN_READY || endpoint->ring ||
        transport->shutting_down)
        return;
    if (transport->ring_count == most_rings(transport)) {
        recall_idle_ring(transport);
        return;
    }

    struct ring *ring = malloc(sizeof *ring);
    struct region *region =
        ring ? region_allocate(transport, RING_SIZE, IBV_ACCESS_REMOTE_WRITE, conn->adapter) : NULL;
    if (!region) {
        free(ring);
        return;
    }

    char *slots = (char *)region->address + BUFFER_LEAD;
    *ring = (struct ring){
        .conn = conn,
        .region = region,
        .sequence_seen = endpoint->expected,
        .seen_at = transport_now(transport),
    };
    endpoint->ring = ring;
    endpoint->ring_trailers = slots + RING_SLOT_SIZE - sizeof(struct trailer);
    transport->ring_writers[transport->ring_count++] = endpoint;
    send_control(endpoint, &(struct control){
                               .type = CONTROL_RING_OFFER,
                               .ring = {.conn = le32toh(conn->peer_key),
                                        .rkey = region->mrs[conn->adapter->index]->rkey,
                                        .slots = RING_SLOTS,
                                        .slot_size = RING_SLOT_SIZE,
                                        .address = (uintptr_t)slots},
                           });
}

void ring_close(struct endpoint *endpoint)
{
    struct transport *transport = endpoint->transport;
    struct endpoint **writers = transport->ring_writers, **place = writers;

    while (*place != endpoint)
        place++;
    *place = writers[--transport->ring_count];
    writers[transport->ring_count] = NULL;
    region_close(transport, endpoint->ring->region);
    free(endpoint->ring);
    endpoint->ring = NULL;
}

void ring_give_back(struct conn *conn)
{
    conn->ring = (struct remote_ring){0};
    conn_prepare_fast_path(conn);
    send_about(conn, CONTROL_RING_RETURN);
}

static void take_offer(struct conn *conn, const struct control *params)
{
    uint32_t slots = params->ring.slots, slot_size = params->ring.slot_size;

    if (conn != conn->endpoint->primary_conn || conn->xrc.send_qp || !powerof2(slots) ||
        slots < peer_of(conn->endpoint)->address->window || slots > WIRE_MAX_WINDOW ||
        slot_size < wire_length(1) || slot_size > LARGE_BUFFER_SIZE ||
        slot_size % WIRE_ALIGNMENT != 0) {
        ring_give_back(conn);
        return;
    }
    conn->ring = (struct remote_ring){params->ring.address + slot_size, slots - 1, slot_size,
                                      params->ring.rkey};
    conn_prepare_fast_path(conn);
}

void ring_receive_control(struct endpoint *endpoint, const struct control *control)
{
    struct conn *conn = conn_find(endpoint, control->ring.conn);

    if (!conn || conn->state != CONN_READY)
        return;
    if (control->type == CONTROL_RING_OFFER)
        take_offer(conn, control);
    else if (control->type == CONTROL_RING_RECALL && conn->ring.slot_size)
        ring_give_back(conn);
    else if (control->type == CONTROL_RING_RETURN && endpoint->ring &&
             endpoint->ring->conn == conn) {
        /* Not here: the message that is being handled could lie in this ring. */
        endpoint->ring->is_returned = true;
        endpoint_request_tick(endpoint);
    }
}
