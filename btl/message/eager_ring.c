#include "btl/message/eager_ring.h"

#include <stdlib.h>

#include "btl/message/send.h"
#include "btl/peer/schedule.h"

static void send_about(struct conn *conn, enum control_type type)
{
    send_control(conn->endpoint,
                 &(struct control){.type = type, .ring.conn = le32toh(conn->peer_key)});
}

/* Every ring costs each progress call a look, so the busiest peers must take turns. */
static void recall_idle_ring(struct transport *transport)
{
    uint64_t now = transport_now(transport);

    for (struct endpoint **writer = transport->layers.rings->writers; *writer; writer++) {
        struct ring *ring = stream_of(*writer)->ring;
        uint32_t expected = rx_of(*writer)->expected;

        if (expected - ring->sequence_seen >= RING_THRESHOLD) {
            ring->sequence_seen = expected;
            ring->seen_at = now;
        } else if (!ring->is_recalled && now - ring->seen_at > RING_IDLE_TIME) {
            ring->is_recalled = true;
            send_about(ring->conn, CONTROL_RING_RECALL);
            return;
        }
    }
}

static unsigned most_rings(const struct transport *transport)
{
    return MAX(MIN(lock_budget_share(transport) / 2 / RING_SIZE, (uint64_t)MAX_RINGS), 1);
}

static void explain_shortage(const struct conn *conn, const char *reason)
{
    const struct log *log = &conn->adapter->transport->log;
    char ends[ENDPOINT_TEXT_SIZE];

    /* The count wraps, so this is said for every eighth attempt. */
    if (log->level >= LOG_LEVEL_VERBOSE && conn->small_receives == RING_THRESHOLD)
        log_verbose(log, "no eager ring for now between %s: %s",
                    endpoint_describe(conn->endpoint, &conn->path, ends), reason);
}

void ring_consider(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct transport *transport = endpoint->transport;
    struct stream *stream = stream_of(endpoint);
    struct ring_set *rings = transport->layers.rings;

    if (!conn->may_have_ring || !conn_is_usable(conn) || stream->ring || transport->shutting_down)
        return;
    if (rings->count == most_rings(transport)) {
        explain_shortage(conn, "every ring is taken by another busy peer");
        recall_idle_ring(transport);
        return;
    }

    struct ring *ring =
        lock_budget_fit_buffers(conn->adapter, RING_SIZE) ? malloc(sizeof *ring) : NULL;
    struct region *region =
        ring ? region_allocate(transport, RING_SIZE, IBV_ACCESS_REMOTE_WRITE, conn->adapter) : NULL;
    if (!region) {
        explain_shortage(conn, "its memory cannot be pinned");
        free(ring);
        return;
    }

    char *slots = (char *)region->address + BUFFER_LEAD;
    *ring = (struct ring){
        .conn = conn,
        .region = region,
        .sequence_seen = stream->rx.expected,
        .seen_at = transport_now(transport),
    };
    stream->ring = ring;
    stream->ring_trailers = slots + RING_SLOT_SIZE - sizeof(struct trailer);
    rings->writers[rings->count++] = endpoint;
    send_control(endpoint, &(struct control){
                               .type = CONTROL_RING_OFFER,
                               .ring = {.conn = le32toh(conn->peer_key),
                                        .rkey = region->mrs[conn->adapter->index]->rkey,
                                        .slots = RING_SLOTS,
                                        .slot_size = RING_SLOT_SIZE,
                                        .address = (uintptr_t)slots},
                           });
}

static void close_ring(struct endpoint *endpoint)
{
    struct stream *stream = stream_of(endpoint);
    struct ring_set *rings = endpoint->transport->layers.rings;
    struct endpoint **place = rings->writers;

    for (; *place != endpoint; place++)
        ASSERT(*place);
    *place = rings->writers[--rings->count];
    rings->writers[rings->count] = NULL;
    region_close(endpoint->transport, stream->ring->region);
    free(stream->ring);
    stream->ring = NULL;
}

static struct ring *ring_on(const struct conn *conn)
{
    struct ring *ring = stream_of(conn->endpoint)->ring;

    return ring && ring->conn == conn ? ring : NULL;
}

void ring_close_if_on(const struct conn *conn)
{
    if (ring_on(conn))
        close_ring(conn->endpoint);
}

void ring_close_if_returned(struct endpoint *endpoint)
{
    const struct ring *ring = stream_of(endpoint)->ring;

    if (ring && ring->is_returned)
        close_ring(endpoint);
}

void ring_give_back(struct conn *conn)
{
    conn_set_remote_ring(conn, (struct remote_ring){0});
    send_about(conn, CONTROL_RING_RETURN);
}

static void take_offer(struct conn *conn, const struct control *offer)
{
    uint32_t slots = offer->ring.slots, slot_size = offer->ring.slot_size;

    if (conn != primary_conn_of(conn->endpoint) || conn->type->shares_qps || !powerof2(slots) ||
        slots < conn->window || slots > WIRE_MAX_WINDOW || slot_size < wire_length(1) ||
        slot_size > LARGE_BUFFER_SIZE || slot_size % WIRE_ALIGNMENT != 0) {
        ring_give_back(conn);
        return;
    }
    conn_set_remote_ring(conn, (struct remote_ring){offer->ring.address + slot_size, slots - 1,
                                                    slot_size, offer->ring.rkey});
}

void ring_receive_control(struct endpoint *endpoint, const struct control *control)
{
    struct conn *conn = conn_find(endpoint, control->ring.conn);

    if (!conn || !conn_is_usable(conn))
        return;
    if (control->type == CONTROL_RING_OFFER) {
        take_offer(conn, control);
    } else if (control->type == CONTROL_RING_RECALL && conn->ring.slot_size) {
        ring_give_back(conn);
    } else if (control->type == CONTROL_RING_RETURN && ring_on(conn)) {
        /* The tick frees the ring, as the message that is being handled could lie in it. */
        ring_on(conn)->is_returned = true;
        endpoint_request_tick(endpoint);
    }
}
