#include "btl/conn/conn.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/xrc_recv.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/handshake.h"
#include "btl/connect/rdmacm/rdmacm.h"
#include "btl/device/qp_reaper.h"
#include "btl/device/recv_queue.h"
#include "btl/message/eager_ring.h"
#include "btl/peer/path.h"
#include "btl/rma/transfer.h"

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

/* Returns false if the channel's own queue pair lives on. */
static bool destroy_queue_pairs(struct channel *channel)
{
    /* First, as the kernel holds on to the queue pair of a call. */
    if (channel->call)
        rdmacm_hang_up(channel->call);
    if (channel->xrc.trunk)
        xrc_release_receiver(channel);
    else if (channel->receiver && channel->receiver != channel->qp)
        queue_pair_destroy(channel->receiver);
    if (channel->xrc.trunk)
        trunk_leave(channel);
    else if (channel->may_park)
        parking_add(channel->rail, channel->qp);
    else if (channel->qp)
        return queue_pair_destroy(channel->qp);
    return true;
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

    if (!adapter->abilities.is_iwarp)
        return (struct landmark){0};
    return (struct landmark){(uintptr_t)own->address, own->mrs[adapter->index]->rkey};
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

static void destroy(struct channel *channel)
{
    struct endpoint *endpoint = channel->endpoint;
    struct adapter *adapter = channel->adapter;

    TAILQ_REMOVE(&adapter->transport->draining, channel, draining_entry);
    if (!channel->xrc.trunk)
        adapter->transport->counters[COUNTER_QUEUE_PAIRS]--;
    else if (channel->piece_count > 0)
        link_fence_trunk(channel);
    /* Then only closing the adapter is a fence. */
    if (!destroy_queue_pairs(channel))
        adapter_fail(adapter, "a queue pair cannot be destroyed");
    if (endpoint->ring && endpoint->ring->channel == channel)
        ring_close(endpoint);
    transfers_take_back(channel);
    buffers_put(&channel->notes);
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
