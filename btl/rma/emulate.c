#include "btl/rma/emulate.h"

#include <string.h>

#include "btl/message/send.h"
#include "btl/peer/schedule.h"

/* Bounds the replies that a target may have to queue for us. */
enum { MAX_AWAITING_REPLY = 16 };

static size_t data_limit(const struct endpoint *endpoint)
{
    return send_payload_limit(endpoint) - WIRE_MAX_CONTROL;
}

bool emulate_request(struct endpoint *endpoint)
{
    static const uint8_t types[] = {[TRANSFER_PUT] = CONTROL_PUT,
                                    [TRANSFER_GET] = CONTROL_GET,
                                    [TRANSFER_FETCH_ADD] = CONTROL_FETCH_ADD,
                                    [TRANSFER_COMPARE_SWAP] = CONTROL_COMPARE_SWAP};
    struct rdma_frag *frag = transfers_of(endpoint)->awaiting_reply_count < MAX_AWAITING_REPLY
                                 ? transfers_take_frag(endpoint, data_limit(endpoint))
                                 : NULL;

    if (!frag)
        return false;

    const struct transfer *transfer = frag->transfer;
    struct control request = {
        .type = types[transfer->kind],
        .access = {.key = le64toh(transfer->handle.key),
                   .address = transfer->remote + frag->offset},
    };
    if (transfer->kind == TRANSFER_PUT) {
        request.data = (char *)transfer->local + frag->offset;
        request.data_length = frag->length;
    } else if (transfer->kind == TRANSFER_GET) {
        request.access.operand = frag->length;
    } else {
        request.access.operand = transfer->operand;
        request.access.compare = transfer->compare;
    }
    transfers_add_asked(endpoint, frag);
    transport_count(endpoint->transport, COUNTER_COPIED);
    send_control(endpoint, &request);
    return true;
}

/* Returns the old value. */
static uint64_t apply_atomic(const struct control *request, void *word)
{
    uint64_t operand = request->access.operand, compare = request->access.compare, old;
    bool adds = request->type == CONTROL_FETCH_ADD;

    if ((uintptr_t)word % sizeof old == 0)
        return adds ? __sync_fetch_and_add((uint64_t *)word, operand)
                    : __sync_val_compare_and_swap((uint64_t *)word, compare, operand);
    /* Processors have no unaligned atomics, or punish them. But all origins' requests come here. */
    memcpy(&old, word, sizeof old);
    if (adds || old == compare)
        memcpy(word, &(uint64_t){adds ? old + operand : operand}, sizeof old);
    return old;
}

/* Returns false if the peer has no right to that memory. */
static bool carry_out(struct endpoint *endpoint, const struct control *request,
                      struct control *reply)
{
    struct transport *transport = endpoint->transport;
    uint64_t key = request->access.key, address = request->access.address;
    uint64_t operand = request->access.operand;

    if (request->type == CONTROL_PUT) {
        void *target =
            region_access(transport, key, address, request->data_length, IBV_ACCESS_REMOTE_WRITE);

        if (target)
            memcpy(target, request->data, request->data_length);
        return target;
    }
    if (request->type == CONTROL_GET) {
        if (operand <= data_limit(endpoint))
            reply->data = region_access(transport, key, address, operand, IBV_ACCESS_REMOTE_READ);
        reply->data_length = reply->data ? operand : 0;
        return reply->data;
    }

    void *word = region_access(transport, key, address, sizeof(uint64_t), IBV_ACCESS_REMOTE_ATOMIC);
    if (word)
        reply->reply.value = apply_atomic(request, word);
    return word;
}

void emulate_serve(struct endpoint *endpoint, const struct control *request)
{
    struct control reply = {.type = CONTROL_REPLY, .reply = {0}};

    reply.reply.refused = !carry_out(endpoint, request, &reply);
    send_control(endpoint, &reply);
}

bool emulate_receive_reply(struct endpoint *endpoint, const struct control *reply)
{
    const struct rdma_frag *frag = STAILQ_FIRST(&transfers_of(endpoint)->awaiting_reply);

    if (!frag)
        return false;

    const struct transfer *transfer = frag->transfer;
    if (reply->reply.refused ||
        reply->data_length != (transfer->kind == TRANSFER_GET ? frag->length : 0)) {
        endpoint_give_up(endpoint, "the peer refused access to its memory, which no retry can "
                                   "mend. A buffer was freed or a window overrun while in use.");
        return true;
    }
    if (transfer->kind == TRANSFER_GET)
        memcpy((char *)transfer->local + frag->offset, reply->data, frag->length);
    else if (transfer_is_atomic(transfer))
        memcpy(transfer->local, &reply->reply.value, sizeof reply->reply.value);
    transfers_finish_asked(endpoint);
    endpoint_schedule(endpoint);
    return true;
}
