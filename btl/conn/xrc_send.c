#include "btl/conn/xrc_send.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/xrc_recv.h"
#include "btl/connect/path_search.h"
#include "btl/device/recv_queue.h"
#include "btl/peer/path.h"

#define WATCH_INTERVAL (500 * MILLISECOND)
enum { MOST_STUCK_ROUNDS = 4 };

static bool create_queue_pair(struct trunk *trunk, const struct rail *rail)
{
    struct adapter *adapter = trunk->adapter;
    struct ibv_qp_init_attr_ex wanted = {
        .qp_context = &trunk->owner.mark,
        .send_cq = adapter->cq,
        .cap = {.max_send_wr = adapter->send_depth,
                .max_send_sge = 1,
                .max_inline_data = adapter->abilities.max_inline},
        .qp_type = IBV_QPT_XRC_SEND,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = adapter->pd,
    };

    while (!(trunk->qp = ibv_create_qp_ex(adapter->context, &wanted))) {
        /* The header that XRC adds can leave less room than the probe found. */
        if (errno == EINVAL && wanted.cap.max_inline_data > 0)
            wanted.cap.max_inline_data /= 2;
        else if (!transport_reclaim(adapter->transport))
            return false;
    }
    trunk->max_inline = MIN(wanted.cap.max_inline_data, adapter->abilities.max_inline);
    errno = queue_pair_init(trunk->qp, rail->number, rail->port.pkey_index, false);
    return errno == 0;
}

static void free_trunk(struct trunk *trunk)
{
    int error = errno;

    if (trunk->qp)
        queue_pair_destroy(trunk->qp);
    trunk->adapter->transport->counters[COUNTER_QUEUE_PAIRS]--;
    LIST_REMOVE(trunk, entry);
    free(trunk);
    errno = error;
}

static struct trunk *find_or_create(const struct channel *channel)
{
    struct adapter *adapter = channel->adapter;
    uint64_t domain = peer_of(channel->endpoint)->address->domain;
    struct trunk *trunk;

    LIST_FOREACH (trunk, &adapter->trunks, entry)
        if (!trunk->is_closed && trunk->domain == domain &&
            path_equal(&trunk->home, &channel->path))
            return trunk;
    if (!(trunk = malloc(sizeof *trunk)))
        return NULL;
    *trunk = (struct trunk){.owner.kind = OWNER_TRUNK,
                            .adapter = adapter,
                            .domain = domain,
                            .home = channel->path,
                            .psn = channel->psn};
    LIST_INSERT_HEAD(&adapter->trunks, trunk, entry);
    adapter->transport->counters[COUNTER_QUEUE_PAIRS]++;
    if (create_queue_pair(trunk, channel->rail))
        return trunk;
    free_trunk(trunk);
    return NULL;
}

bool trunk_join(struct channel *channel)
{
    struct trunk *trunk = find_or_create(channel);

    if (!trunk)
        return false;
    LIST_INSERT_HEAD(&trunk->channels, channel, xrc.entry);
    channel->xrc.trunk = trunk;
    channel->xrc.last_posted = channel->xrc.last_signalled = trunk->slots.completed;
    channel->qp = trunk->qp;
    channel->psn = trunk->psn;
    channel->max_inline = trunk->max_inline;
    channel->slots = &trunk->slots;
    channel->alternate = &trunk->alternate;
    return true;
}

void trunk_complete_offer(const struct channel *channel, struct offer *offer)
{
    offer->is_xrc = true;
    offer->xrc.srq = channel->adapter->shared_receives->number;
    offer->xrc.receiver = channel->receiver->qp_num;
    offer->xrc.target = channel->xrc.trunk->target;
    offer->xrc.path = channel->xrc.trunk->path;
}

int trunk_connect(struct channel *channel, const struct offer *peer, struct queue_pair_link *link)
{
    struct trunk *trunk = channel->xrc.trunk;
    int error = trunk->is_stopped ? ECONNRESET : xrc_connect_receiver(channel, peer);

    if (!error && !trunk->target) {
        link->remote_qpn = peer->xrc.receiver;
        if ((error = queue_pair_connect(trunk->qp, link)))
            trunk_stop(trunk);
        trunk->target = peer->xrc.receiver;
        trunk->path = channel->path;
    }
    /* No refusal will come from ourselves to say that the target is gone. */
    trunk->is_closed |= error && endpoint_is_self(channel->endpoint);
    if (error)
        return error;
    channel->xrc.peer_srq = peer->xrc.srq;
    channel->path = trunk->path;
    channel->rail = &channel->adapter->transport->rails[trunk->path.local_rail];
    return 0;
}

void trunk_wake(struct trunk *trunk)
{
    struct channel *channel;

    LIST_FOREACH (channel, &trunk->channels, xrc.entry)
        endpoint_schedule(channel->endpoint);
}

void trunk_stop(struct trunk *trunk)
{
    if (trunk->is_halted)
        return;
    trunk->owner.mark.ignore_errors = trunk->is_closed = trunk->is_stopped = true;
    trunk->is_halted = queue_pair_enter(trunk->qp, IBV_QPS_ERR) == 0;
    trunk_wake(trunk);
}

struct channel *trunk_leader(struct trunk *trunk)
{
    for (struct channel *channel = LIST_FIRST(&trunk->channels); channel && !trunk->leader;
         channel = LIST_NEXT(channel, xrc.entry))
        if (channel->state == CHANNEL_READY)
            trunk->leader = channel;
    return trunk->leader;
}

/* A channel can be idle for so long that its positions wrap, so this is not a comparison. */
static bool is_outstanding(const struct trunk *trunk, uint32_t position)
{
    return trunk->slots.posted - position < trunk->slots.posted - trunk->slots.completed;
}

/* An empty write, whose completion tells that all before it have finished. */
static void post_marker(struct channel *channel)
{
    struct ibv_send_wr write = {.sg_list = &(struct ibv_sge){0},
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_SIGNALED};

    channel_post(channel, &write);
}

void trunk_start_leaving(struct channel *channel)
{
    struct trunk *trunk = channel->xrc.trunk;
    const struct endpoint *endpoint = channel->endpoint;

    channel->xrc.holds_buffers = endpoint->stream == channel &&
                                 endpoint->kept_end != &endpoint->kept &&
                                 is_outstanding(trunk, channel->xrc.last_posted);
    if (trunk->leader == channel) {
        trunk->leader = NULL;
        trunk->alternate.is_proposed = false;
        if (trunk_leader(trunk))
            connect_soon(trunk->leader->endpoint);
    }
    /* Our keys die with the adapter, and a request that still used one would look like a bug. */
    if (!adapter_is_open(channel->adapter))
        queue_pair_enter(channel->receiver, IBV_QPS_ERR);
    /* The acknowledgement of a replayed message does not show that the adapter has read it. */
    if (channel->xrc.holds_buffers && backlog_of(endpoint)->is_replaying)
        trunk_stop(trunk);
}

bool trunk_may_leave(struct channel *channel, bool is_late)
{
    struct trunk *trunk = channel->xrc.trunk;
    uint32_t last =
        channel->xrc.holds_buffers ? channel->xrc.last_posted : channel->xrc.last_signalled;

    if (!trunk->is_stopped && !is_outstanding(trunk, last))
        return true;
    /* Its time may have passed while we were outside MPI, so a marker gets a while of its own. */
    if (!trunk->is_stopped && last != channel->xrc.last_signalled &&
        channel_free_slots(channel) > 0) {
        channel->destroy_at = transport_now(channel->adapter->transport) + DRAIN_LIMIT;
        post_marker(channel);
    } else if (is_late || trunk->is_stopped) {
        trunk_stop(trunk);
        if (is_late && !trunk->is_halted)
            adapter_fail(channel->adapter, "a queue pair cannot be stopped");
    }
    return trunk->is_halted;
}

void trunk_leave(struct channel *channel)
{
    struct trunk *trunk = channel->xrc.trunk;

    LIST_REMOVE(channel, xrc.entry);
    if (LIST_EMPTY(&trunk->channels))
        free_trunk(trunk);
}

/*
 * A rank that is outside MPI runs out of receives, and then holds up all that is behind it on the
 * trunk. Stopping the trunk frees the others; the sleeper's channel is repaired when it wakes.
 */
static void watch(struct trunk *trunk)
{
    struct channel *channel, *unacknowledged = NULL;
    unsigned waiting = 0;

    LIST_FOREACH (channel, &trunk->channels, xrc.entry) {
        bool wants_slot =
            channel_is_crowded(channel) &&
            (channel->endpoint->stalled || !STAILQ_EMPTY(&backlog_of(channel->endpoint)->waiting));

        if (channel->state != CHANNEL_READY ||
            !(wants_slot || is_outstanding(trunk, channel->xrc.last_posted)))
            continue;
        waiting++;
        if (channel->endpoint->acknowledged != channel->endpoint->next_sequence)
            unacknowledged = channel;
    }
    if (waiting < 2 || trunk->slots.completed != trunk->completed_seen) {
        trunk->stuck_rounds = 0;
    } else if (is_outstanding(trunk, trunk->slots.signalled)) {
        if (++trunk->stuck_rounds >= MOST_STUCK_ROUNDS)
            trunk_stop(trunk);
    } else if (unacknowledged) {
        post_marker(unacknowledged);
    }
    trunk->completed_seen = trunk->slots.completed;
}

void trunks_chores(struct adapter *adapter)
{
    struct trunk *trunk;

    if (LIST_EMPTY(&adapter->trunks) || transport_now(adapter->transport) < adapter->trunks_due_at)
        return;
    adapter->trunks_due_at = transport_now(adapter->transport) + WATCH_INTERVAL;
    LIST_FOREACH (trunk, &adapter->trunks, entry)
        if (!trunk->is_stopped)
            watch(trunk);
}
