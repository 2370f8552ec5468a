#include "btl/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "btl/link.h"
#include "btl/parking.h"
#include "btl/path.h"
#include "btl/rdmacm.h"
#include "btl/receive_queue.h"
#include "btl/ring.h"
#include "btl/transfer.h"
#include "btl/trunk.h"
#include "btl/xrc.h"

enum { MAX_READS = 16, PSN_MASK = 0xffffff };

/* A shared queue that belongs to an XRC domain serves no other queue pair. */
static struct receive_queue *shared_queue(const struct adapter *adapter)
{
    return adapter->uses_xrc ? NULL : adapter->shared_receives;
}

/* On failure, `qp` may be left for the caller to destroy. */
static bool create_queue_pair(struct channel *channel, struct ibv_qp **qp)
{
    struct adapter *adapter = channel->adapter;
    struct receive_queue *shared = shared_queue(adapter);
    struct ibv_qp_init_attr wanted = {
        .qp_context = &channel->owner.mark,
        .send_cq = adapter->cq,
        .recv_cq = adapter->cq,
        .srq = shared ? shared->srq : NULL,
        .cap = {adapter->send_depth, shared ? 0 : adapter->receive_depth, 1, shared ? 0 : 1,
                adapter->abilities.max_inline},
        .qp_type = IBV_QPT_RC,
    };

    while (!(*qp = ibv_create_qp(adapter->pd, &wanted)))
        if (!transport_reclaim(adapter->transport))
            return false;
    channel->max_inline = MIN(wanted.cap.max_inline_data, adapter->abilities.max_inline);
    errno = queue_pair_init(*qp, channel->rail->number, channel->rail->port.pkey_index,
                            adapter->abilities.attributes.atomic_cap != IBV_ATOMIC_NONE);
    return errno == 0;
}

static bool create_queues(struct channel *channel)
{
    struct adapter *adapter = channel->adapter;

    if (path_local(channel->endpoint, &channel->path)->flags &
        path_remote(channel->endpoint, &channel->path)->flags & RAIL_XRC)
        return trunk_join(channel) && xrc_create_receiver(channel);
    if (!create_queue_pair(channel, &channel->qp))
        return false;
    if (!adapter->abilities.is_iwarp || !endpoint_is_self(channel->endpoint))
        channel->receiver = channel->qp;
    else if (!create_queue_pair(channel, &channel->receiver))
        return false;
    return shared_queue(adapter) ||
           (channel->private_receives = receive_queue_open(adapter, channel));
}

static void destroy_queue_pairs(struct channel *channel)
{
    /* First, as the kernel holds on to the queue pair of a call. */
    if (channel->call)
        rdmacm_hang_up(channel->call);
    if (channel->xrc.trunk)
        xrc_release_receiver(channel);
    else if (channel->receiver && channel->receiver != channel->qp)
        ibv_destroy_qp(channel->receiver);
    if (channel->xrc.trunk)
        trunk_leave(channel);
    else if (channel->may_park)
        parking_add(channel->rail, channel->qp);
    else if (channel->qp)
        ibv_destroy_qp(channel->qp);
}

static void free_channel(struct channel *channel)
{
    if (channel->private_receives)
        receive_queue_close(channel->private_receives);
    idmap_remove(&channel->adapter->transport->channel_keys, channel->key);
    free(channel);
}

struct channel *channel_open(struct link *link, struct endpoint *endpoint, const struct path *path)
{
    struct transport *transport = endpoint->transport;
    struct rail *rail = &transport->rails[path->local_rail];
    struct channel *channel = adapter_start(rail->adapter)
                                  ? aligned_alloc(CACHE_LINE, align_up(sizeof *channel, CACHE_LINE))
                                  : NULL;

    if (!channel)
        return NULL;
    *channel = (struct channel){
        .rail = rail,
        .endpoint = endpoint,
        .adapter = rail->adapter,
        .key = idmap_insert(&transport->channel_keys, channel),
        .psn = async_random(transport->base) & PSN_MASK,
        .mtu = rail->published->address.mtu,
        .max_reads = MIN(rail->adapter->abilities.attributes.max_qp_init_rd_atom, MAX_READS),
        .slots = &channel->own_slots,
        .alternate = &channel->own_alternate,
        .link = link,
        .path = *path};
    STAILQ_INIT(&channel->pieces);
    errno = ENOMEM;
    if (!channel->key || !create_queues(channel)) {
        int error = errno;

        destroy_queue_pairs(channel);
        free_channel(channel);
        errno = error;
        return NULL;
    }
    adapter_count_channel(channel->adapter, +1);
    transport->counters[COUNTER_QUEUE_PAIRS] += !channel->xrc.trunk;
    return channel;
}

static uint8_t reads_accepted(const struct channel *channel)
{
    return MIN(channel->adapter->abilities.attributes.max_qp_rd_atom, MAX_READS);
}

static struct landmark landmark_of(const struct adapter *adapter)
{
    const struct region *own = adapter->landmark;

    return own ? (struct landmark){(uintptr_t)own->address, own->mrs[adapter->index]->rkey}
               : (struct landmark){0};
}

struct offer channel_offer(const struct channel *channel, uint32_t epoch)
{
    struct offer offer = {.epoch = epoch,
                          .key = channel->key ^ channel->adapter->transport->key_mask,
                          .qpn = channel->qp->qp_num,
                          .psn = channel->psn,
                          .generation = channel->adapter->generation,
                          .mtu = channel->mtu,
                          .max_reads = reads_accepted(channel),
                          .has_alternate = channel->own_alternate.is_loaded ||
                                           channel->own_alternate.is_proposed,
                          .alternate = channel->own_alternate.path,
                          .landmark = landmark_of(channel->adapter)};

    if (channel->xrc.trunk)
        trunk_complete_offer(channel, &offer);
    return offer;
}

struct queue_pair_link channel_link(const struct channel *channel, const struct path *path,
                                    const struct offer *peer)
{
    return (struct queue_pair_link){
        .path = path_attributes(channel->endpoint, path),
        .remote_qpn = peer->qpn,
        .remote_psn = peer->psn,
        .local_psn = channel->psn,
        .mtu = MIN(channel->mtu, peer->mtu),
        .reads_out = MIN(channel->max_reads, peer->max_reads),
        .reads_in = reads_accepted(channel),
        .timeout = channel->timeout,
        .min_rnr_timer = channel->adapter->transport->config.min_rnr_timer,
    };
}

int channel_connect(struct channel *channel, const struct path *path, const struct offer *peer,
                    uint8_t timeout)
{
    const struct endpoint *endpoint = channel->endpoint;

    if (peer->is_xrc != (channel->xrc.trunk != NULL))
        return EPROTO;
    channel->path = *path;
    channel->timeout = timeout;

    struct queue_pair_link link = channel_link(channel, path, peer);
    int error = peer->is_xrc ? trunk_connect(channel, peer, &link)
                             : channel->rail->connector->connect(channel, &link);
    if (error)
        return error;
    channel->state = CHANNEL_ACCEPTED;
    channel->mtu = link.mtu;
    channel->max_reads = link.reads_out;
    channel->peer_key = htole32(peer->key);
    channel->peer_landmark = peer->landmark;
    channel->peer_generation = peer->generation;
    channel->max_message =
        MIN(path_local(endpoint, path)->max_message, path_remote(endpoint, path)->max_message);
    /* A trunk would outlive the ring that it writes to. */
    channel->may_have_ring = !peer->is_xrc && ring_is_safe_on(channel);
    channel_prepare_fast_path(channel);
    return 0;
}

void channel_prepare_fast_path(struct channel *channel)
{
    struct transport *transport = channel->adapter->transport;
    uint32_t room = MIN(channel->max_inline, (uint32_t)SMALL_BUFFER_SIZE);

    if (channel->ring.slot_size)
        room = MIN(room, channel->ring.slot_size);
    channel->fast_payload = room < wire_length(1) || channel->xrc.trunk
                                ? 0
                                : (room - sizeof(struct trailer)) & ~(WIRE_ALIGNMENT - 1);
    channel->fast_request = (struct ibv_send_wr){
        .wr_id = work_id(WORK_SEND, channel->key, 0),
        .sg_list = &channel->fast_range,
        .num_sge = 1,
        .opcode = channel->ring.slot_size ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
        .send_flags = IBV_SEND_INLINE,
        .wr.rdma.rkey = channel->ring.rkey,
    };
    channel->fast_counter = channel->ring.slot_size ? &transport->inline_ring_sends
                                                    : &transport->counters[COUNTER_INLINE];
    channel->endpoint->budget = 0;
}

static void stop_queue_pairs(struct channel *channel, bool was_connected)
{
    /* Where the queue pair cannot be stopped, only destroying it is a fence. */
    if (queue_pair_enter(channel->qp, IBV_QPS_ERR) != 0 || channel->private_receives ||
        !was_connected)
        channel->destroy_at = 0;
    else
        channel->may_park = channel->rail->port.is_ethernet;
    if (channel->receiver != channel->qp)
        queue_pair_enter(channel->receiver, IBV_QPS_ERR);
}

void channel_close(struct channel *channel)
{
    struct transport *transport = channel->adapter->transport;
    bool was_connected = channel->state != CHANNEL_OFFERED;

    channel->state = CHANNEL_DRAINING;
    channel->owner.mark.ignore_errors = true;
    channel->destroy_at = transport_now(transport) + DRAIN_LIMIT;
    contact_of(channel->endpoint)->draining++;
    TAILQ_INSERT_TAIL(&transport->draining, channel, draining_entry);
    if (channel->xrc.trunk)
        trunk_start_leaving(channel);
    else
        stop_queue_pairs(channel, was_connected);
}

static void release_notes(struct buffer **from)
{
    for (struct buffer *note; (note = *from);) {
        *from = note->next;
        buffer_put(note);
    }
}

static void destroy(struct channel *channel)
{
    struct endpoint *endpoint = channel->endpoint;
    struct adapter *adapter = channel->adapter;

    TAILQ_REMOVE(&adapter->transport->draining, channel, draining_entry);
    if (!channel->xrc.trunk)
        adapter->transport->counters[COUNTER_QUEUE_PAIRS]--;
    else if (channel->piece_count > 0)
        link_fence_trunk(channel);
    destroy_queue_pairs(channel);
    if (endpoint->ring && endpoint->ring->channel == channel)
        ring_close(endpoint);
    transfers_take_back(channel);
    release_notes(&channel->notes);
    free_channel(channel);
    adapter_count_channel(adapter, -1);
    contact_of(endpoint)->draining--;
    endpoint_schedule(endpoint);
}

bool channels_mark_drained(struct adapter *adapter)
{
    struct channel *channel;
    bool any = false;

    TAILQ_FOREACH (channel, &adapter->transport->draining, draining_entry) {
        if (channel->adapter != adapter)
            continue;

        bool is_late = transport_now(adapter->transport) >= channel->destroy_at;
        channel->is_drained = channel->xrc.trunk ? trunk_may_leave(channel, is_late)
                                                 : is_late && !rdmacm_is_ringing(channel->call);
        any |= channel->is_drained;
    }
    return any;
}

void channels_destroy_closed(struct adapter *adapter, bool all)
{
    for (struct channel *channel = TAILQ_FIRST(&adapter->transport->draining), *next; channel;
         channel = next) {
        next = TAILQ_NEXT(channel, draining_entry);
        if (channel->adapter == adapter && (all || channel->is_drained))
            destroy(channel);
    }
}

struct channel *channel_find(const struct endpoint *endpoint, uint32_t key)
{
    struct channel *channel = channel_named(endpoint->transport, key);

    return channel && channel->endpoint == endpoint ? channel : NULL;
}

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

/*
 * On iWARP a completion means only that the request has left. A read's follows the peer's answer.
 * It is of one byte, as a busy Soft-iWARP answers an empty read with another request's buffer.
 */
uint32_t channel_prove_delivery(struct channel *channel)
{
    const struct region *own = channel->adapter->landmark;

    if (own) {
        struct ibv_sge byte = {(uintptr_t)own->address + 1, 1,
                               own->mrs[channel->adapter->index]->lkey};
        struct ibv_send_wr read = {
            .sg_list = &byte,
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_READ,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.rdma = {channel->peer_landmark.address, channel->peer_landmark.key}};

        channel_post(channel, &read);
    }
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
    const struct trailer trailer = {channel->peer_key, 0,          htole32(endpoint->expected),
                                    htole16(length),   note->type, MESSAGE_NOTE};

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

    if (channel->xrc.trunk && channel_free_slots(channel) == 0)
        trunk_wake(channel->xrc.trunk);
    if (channel->adapter->abilities.is_iwarp)
        position = completed_in_order(channel, position, completion->opcode == IBV_WC_RDMA_READ);
    channel->slots->completed = position;
    while (*note && !channel_has_completed(channel, (*note)->position))
        note = &(*note)->next;
    release_notes(note);
    if (channel->piece_count > 0)
        transfers_complete(channel);
    if (endpoint->stalled || !STAILQ_EMPTY(&backlog_of(endpoint)->waiting))
        endpoint_schedule(endpoint);
}
