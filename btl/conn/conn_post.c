/* A channel's send queue: posting requests, and what their completions set free. */
#include <string.h>

#include "btl/conn/xrc_send.h"
#include "btl/connect/handshake.h"
#include "btl/rma/transfer.h"

void channel_post_failed(struct channel *channel)
{
    link_fault(channel, "the send queue refused a request");
}

void channel_post(struct channel *channel, struct ibv_send_wr *request)
{
    struct ibv_send_wr *bad;

    if (channel_quiet_slots(channel) == 0)
        request->send_flags |= IBV_SEND_SIGNALED;
    request->wr_id = work_id(WORK_SEND, channel->key, ++channel->slots->posted);
    request->qp_type.xrc.remote_srqn = channel->xrc.peer_srq;
    channel->xrc.last_posted = channel->slots->posted;
    if (request->send_flags & IBV_SEND_SIGNALED)
        channel->xrc.last_signalled = channel->slots->signalled = channel->slots->posted;
    channel->reads += request->opcode == IBV_WR_RDMA_READ && channel->adapter->abilities.is_iwarp;
    channel->rail->bytes += request->sg_list->length;
    /* The budget counted on this slot. */
    channel->endpoint->budget = 0;
    if (ibv_post_send(channel->qp, request, &bad) != 0)
        channel_post_failed(channel);
}

void channel_read_byte(struct channel *channel, uint64_t address, uint32_t rkey)
{
    const struct region *own = channel->adapter->landmark;
    struct ibv_sge byte = {(uintptr_t)own->address + 1, 1, own->mrs[channel->adapter->index]->lkey};
    struct ibv_send_wr read = {.sg_list = &byte,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .send_flags = IBV_SEND_SIGNALED,
                               .wr.rdma = {address, rkey}};

    channel_post(channel, &read);
}

/*
 * On iWARP a completion means only that the request has left. A read's follows the peer's answer.
 * It is of one byte, as a busy Soft-iWARP answers an empty read with another request's buffer.
 */
uint32_t channel_prove_delivery(struct channel *channel)
{
    if (channel->adapter->abilities.is_iwarp)
        channel_read_byte(channel, channel->peer_landmark.address, channel->peer_landmark.key);
    return channel->slots->posted;
}

bool channel_post_note(struct channel *channel, const struct control *note, bool signalled)
{
    struct endpoint *endpoint = channel->endpoint;
    struct transport *transport = endpoint->transport;
    _Alignas(WIRE_ALIGNMENT) uint8_t bytes[WIRE_MAX_CONTROL + sizeof(struct trailer)] = {0};
    size_t length = wire_encode_control(note, bytes);
    struct ibv_sge range = {(uintptr_t)bytes, wire_length(length), 0};
    struct ibv_send_wr request = {.sg_list = &range,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags =
                                      IBV_SEND_INLINE | (signalled ? IBV_SEND_SIGNALED : 0)};
    const struct trailer trailer = {.channel = channel->peer_key,
                                    .sequence = htole32(endpoint->next_sequence),
                                    .ack = htole32(endpoint->expected),
                                    .length = htole16(length),
                                    .tag = note->type,
                                    .kind = MESSAGE_NOTE};

    if (channel->state != CHANNEL_READY || channel_free_slots(channel) == 0)
        return false;
    memcpy(bytes + range.length - sizeof trailer, &trailer, sizeof trailer);
    if (range.length > channel->max_inline) {
        struct buffer *buffer = buffer_get(transport, &transport->small_buffers);

        if (!buffer)
            return false;
        range.addr = (uintptr_t)memcpy(buffer->data, bytes, range.length);
        range.lkey = buffer->region->mrs[channel->adapter->index]->lkey;
        request.send_flags = IBV_SEND_SIGNALED;
        buffer->position = channel->slots->posted + 1;
        buffer->next = channel->notes;
        channel->notes = buffer;
    }
    channel_post(channel, &request);
    return true;
}

/* Soft-iWARP completes a request as it leaves, ahead of earlier reads that await their answers. */
static uint32_t completed_in_order(struct channel *channel, uint32_t position, bool is_read)
{
    if ((int32_t)(position - channel->newest_completion) > 0)
        channel->newest_completion = position;
    channel->reads -= is_read;
    if (channel->reads == 0)
        return channel->newest_completion;
    return is_read ? position : channel->slots->completed;
}

void channel_complete_send(struct channel *channel, const struct ibv_wc *completion)
{
    struct endpoint *endpoint = channel->endpoint;
    struct buffer **note = &channel->notes;
    uint32_t position =
        channel->slots->completed +
        ((work_index_of(completion->wr_id) - channel->slots->completed) & WORK_INDEX_MASK);

    if (channel->xrc.trunk && channel_is_crowded(channel))
        trunk_wake(channel->xrc.trunk);
    if (channel->adapter->abilities.is_iwarp)
        position = completed_in_order(channel, position, completion->opcode == IBV_WC_RDMA_READ);
    channel->slots->completed = position;
    while (*note && !channel_has_completed(channel, (*note)->position))
        note = &(*note)->next;
    buffers_put(note);
    if (channel->piece_count > 0)
        transfers_complete(channel);
    if (endpoint->stalled || !STAILQ_EMPTY(&backlog_of(endpoint)->waiting))
        endpoint_schedule(endpoint);
}
