/* A channel's send queue: posting requests, and what their completions set free. */
#include <string.h>

#include "btl/conn/xrc_send.h"
#include "btl/connect/handshake.h"
#include "btl/rma/transfer.h"

void conn_post_failed(struct conn *conn)
{
    conn_fail(conn, "the send queue refused a request");
}

void conn_post(struct conn *conn, struct ibv_send_wr *request)
{
    struct ibv_send_wr *bad;

    if (conn_unsignaled_left(conn) == 0)
        request->send_flags |= IBV_SEND_SIGNALED;
    request->wr_id = wr_id_make(WR_SEND, conn->key, ++conn->slots->posted);
    request->qp_type.xrc.remote_srqn = conn->xrc.peer_srq;
    conn->xrc.last_posted = conn->slots->posted;
    if (request->send_flags & IBV_SEND_SIGNALED)
        conn->xrc.last_signaled = conn->slots->signaled = conn->slots->posted;
    conn->reads += request->opcode == IBV_WR_RDMA_READ && conn->adapter->abilities.is_iwarp;
    conn->rail->bytes += request->sg_list->length;
    /* The budget counted on this slot. */
    conn->endpoint->fast_sends_left = 0;
    if (ibv_post_send(conn->qp, request, &bad) != 0)
        conn_post_failed(conn);
}

void conn_post_flush_read(struct conn *conn, uint64_t address, uint32_t rkey)
{
    const struct region *own = conn->adapter->flush_mr;
    struct ibv_sge byte = {(uintptr_t)own->address + 1, 1, own->mrs[conn->adapter->index]->lkey};
    struct ibv_send_wr read = {.sg_list = &byte,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .send_flags = IBV_SEND_SIGNALED,
                               .wr.rdma = {address, rkey}};

    conn_post(conn, &read);
}

/*
 * On iWARP a completion means only that the request has left. A read's follows the peer's answer.
 * It is of one byte, as a busy Soft-iWARP answers an empty read with another request's buffer.
 */
uint32_t conn_flush_writes(struct conn *conn)
{
    if (conn->adapter->abilities.is_iwarp)
        conn_post_flush_read(conn, conn->peer_flush_mr.address, conn->peer_flush_mr.key);
    return conn->slots->posted;
}

bool send_unsequenced(struct conn *conn, const struct control *note, bool signaled)
{
    struct endpoint *endpoint = conn->endpoint;
    struct transport *transport = endpoint->transport;
    _Alignas(WIRE_ALIGNMENT) uint8_t bytes[WIRE_MAX_CONTROL + sizeof(struct trailer)] = {0};
    size_t length = wire_encode_control(note, bytes);
    struct ibv_sge range = {(uintptr_t)bytes, wire_length(length), 0};
    struct ibv_send_wr request = {.sg_list = &range,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags =
                                      IBV_SEND_INLINE | (signaled ? IBV_SEND_SIGNALED : 0)};
    const struct trailer trailer = {.conn = conn->peer_key,
                                    .sequence = htole32(endpoint->next_sequence),
                                    .ack = htole32(endpoint->expected),
                                    .length = htole16(length),
                                    .tag = note->type,
                                    .kind = MESSAGE_UNSEQUENCED};

    if (conn->state != CONN_READY || conn_free_slots(conn) == 0)
        return false;
    memcpy(bytes + range.length - sizeof trailer, &trailer, sizeof trailer);
    if (range.length > conn->max_inline) {
        struct send_buffer *buffer = buffer_get(transport, &transport->small_buffers);

        if (!buffer)
            return false;
        range.addr = (uintptr_t)memcpy(buffer->data, bytes, range.length);
        range.lkey = buffer->region->mrs[conn->adapter->index]->lkey;
        request.send_flags = IBV_SEND_SIGNALED;
        buffer->position = conn->slots->posted + 1;
        buffer->next = conn->notes;
        conn->notes = buffer;
    }
    conn_post(conn, &request);
    return true;
}

/* Soft-iWARP completes a request as it leaves, ahead of earlier reads that await their answers. */
static uint32_t completed_in_order(struct conn *conn, uint32_t position, bool is_read)
{
    if ((int32_t)(position - conn->newest_completion) > 0)
        conn->newest_completion = position;
    conn->reads -= is_read;
    if (conn->reads == 0)
        return conn->newest_completion;
    return is_read ? position : conn->slots->completed;
}

void conn_complete_send(struct conn *conn, const struct ibv_wc *wc)
{
    struct endpoint *endpoint = conn->endpoint;
    struct send_buffer **note = &conn->notes;
    uint32_t position = conn->slots->completed +
                        ((wr_id_index(wc->wr_id) - conn->slots->completed) & WR_INDEX_MASK);

    if (conn->xrc.send_qp && conn_is_crowded(conn))
        xrc_send_wake(conn->xrc.send_qp);
    if (conn->adapter->abilities.is_iwarp)
        position = completed_in_order(conn, position, wc->opcode == IBV_WC_RDMA_READ);
    conn->slots->completed = position;
    while (*note && !conn_has_completed(conn, (*note)->position))
        note = &(*note)->next;
    buffers_put(note);
    if (conn->frag_count > 0)
        transfers_complete(conn);
    if (endpoint->stalled || !STAILQ_EMPTY(&backlog_of(endpoint)->waiting))
        endpoint_schedule(endpoint);
}
