/*
 * The one state machine for first contact and for repair. Only this file changes a link's channel.
 *
 *     requester                                      accepter
 *     OFFERED   -- REQUEST (datagram, repeated) ->   ACCEPTED
 *     READY     <- ACCEPT (datagram, repeated) ---
 *               -- anything, on the channel ----->   READY
 *
 * When requests cross, the one from the lower name stands. A packet about a channel that is gone is
 * answered with REFUSE, and one from an older epoch is dropped.
 *
 * A repair needs no state of its own:
 *
 *  1. Fence (lose_channel). Whoever sees a fault stops its queue pair, and sends FENCE so that the
 *     peer stops too.
 *  2. Drain (close_channel). Completions of the old channel are still polled, and its ring read,
 *     until it is quiet. Then the chores destroy it.
 *  3. Replay messages (choose_stream). The stream moves to another ready link, or waits for
 *     connect.c to find one, and starts again from the last acknowledged message. The receiver
 *     drops what it already has.
 *  4. Replay RDMA (links_settle_fences), but only after FENCED. Until then a late packet of the old
 *     channel could still land, on top of data written after the replay.
 *
 * With XRC, closing a channel stops no queue pair, so the replay waits for the drain; and where the
 * trunk was stopped under RDMA, a second fence has the peer stop its receiver.
 */
#include "btl/connect/handshake.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/conn/xrc_recv.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/ack_timeout.h"
#include "btl/connect/apm.h"
#include "btl/connect/outage.h"
#include "btl/connect/path_search.h"
#include "btl/connect/rdmacm/rdmacm.h"
#include "btl/message/disconnect.h"
#include "btl/message/eager_ring.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/rma/transfer.h"

/* A link that comes back is not striped over for 1 s, doubling with each recent flap. */
#define HOLD_DOWN SECOND
enum { MAX_HOLD_DOUBLINGS = 6, MAX_ODD_ERRORS = 16 };

struct link *link_find(const struct endpoint *endpoint, const struct path *path)
{
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry)
        if (link->path.local_rail == path->local_rail &&
            link->path.remote_rail == path->remote_rail)
            return link;
    return NULL;
}

static struct link *find_or_add(struct endpoint *endpoint, const struct path *path)
{
    struct link *link = link_find(endpoint, path);

    if (!link && (link = calloc(1, sizeof *link))) {
        link->path = *path;
        SLIST_INSERT_HEAD(&contact_of(endpoint)->links, link, entry);
    }
    return link;
}

static struct link *best_ready_link(const struct endpoint *endpoint, bool *any_held)
{
    uint64_t best_rank = 0;
    struct link *link, *best = NULL;

    *any_held = false;
    /* A trunk may still be reading the buffers that a replay would have acknowledged. */
    if (contact_of(endpoint)->draining > 0 && endpoint->transport->has_used_xrc)
        return NULL;
    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry) {
        if (!link_is_ready(link))
            continue;

        bool is_held = link_is_held(link);
        uint64_t rank = (uint64_t)!is_held << 63 | path_rank(endpoint, &link->path);
        *any_held |= is_held;
        if (!best || rank > best_rank) {
            best = link;
            best_rank = rank;
        }
    }
    return best;
}

static void choose_stream(struct endpoint *endpoint)
{
    bool any_held;
    struct link *best = best_ready_link(endpoint, &any_held);

    send_move_stream(endpoint, best ? best->channel : NULL);
    goodbye_note_new_stream(endpoint);
    waiting_note_stream(endpoint);
}

bool links_improve_stream(struct endpoint *endpoint)
{
    bool any_held;
    struct link *best = best_ready_link(endpoint, &any_held);
    struct channel *old = endpoint->stream;

    if (!best || !old || best->channel == old)
        return any_held;
    /* With everything acknowledged, nothing of ours is left on the old channel or in its ring. */
    if (endpoint->acknowledged != endpoint->next_sequence || endpoint->stalled)
        return true;
    choose_stream(endpoint);
    if (old->ring.slot_size)
        ring_give_back(old);
    return any_held;
}

static void close_channel(struct link *link)
{
    struct channel *channel = link->channel;

    if (channel->state == CHANNEL_READY)
        channel->rail->connections--;
    link->channel = NULL;
    link->changed_at = transport_now(channel->endpoint->transport);
    channel_close(channel);
}

/* Steps 1 and 3, whether we saw the fault or heard of it. */
static void lose_channel(struct link *link)
{
    struct channel *channel = link->channel;
    struct endpoint *endpoint = channel->endpoint;
    struct contact *contact = contact_of(endpoint);
    bool was_connected = channel->state != CHANNEL_OFFERED;
    bool was_parting = contact->parting != PARTING_NOT;

    if (channel->state == CHANNEL_READY && !was_parting) {
        bool is_recent = transport_now(endpoint->transport) - link->changed_at < FAULT_MEMORY;

        endpoint->transport->counters[COUNTER_REPAIRS]++;
        link->flaps = is_recent ? link->flaps + 1 : 1;
        contact->wants_all_rails = true;
    }
    close_channel(link);
    if (endpoint->stream == channel)
        choose_stream(endpoint);
    if (was_connected) {
        link->unhinted_epoch = link->local_epoch;
        contact->fences_asked++;
        send_control(endpoint, &(struct control){.type = CONTROL_FENCE,
                                                 .fence = {link->path, link->local_epoch}});
        endpoint_schedule(endpoint);
        connect_hurry(endpoint);
    }
}

void link_fault(struct channel *channel, const char *cause)
{
    struct endpoint *endpoint = channel->endpoint;
    char ends[ENDPOINT_TEXT_SIZE];

    if (channel->xrc.trunk)
        trunk_stop(channel->xrc.trunk);
    if (channel->state == CHANNEL_DRAINING)
        return;
    /* A peer that has left is no fault, and a lost adapter has had its message. */
    if (channel->state == CHANNEL_READY && contact_of(endpoint)->parting == PARTING_NOT &&
        !endpoint_is_over(endpoint) && adapter_is_open(channel->adapter))
        transport_report(endpoint->transport,
                         "the connection between %s failed (%s). It will be repaired.",
                         endpoint_describe(endpoint, &channel->path, ends), cause);
    rail_suspect(channel->rail);
    lose_channel(channel->link);
}

void link_completion_error(struct channel *channel, enum ibv_wc_status status)
{
    struct endpoint *endpoint = channel->endpoint;
    bool is_bug = status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_PROT_ERR ||
                  status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_REM_ACCESS_ERR;
    /* These should be bugs too, but Soft-RoCE gives one now and then on a busy healthy path. */
    bool is_odd = status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR;

    /* A rank that leaves, or reopens its adapter, does this to a trunk in the normal course. */
    if (channel->xrc.trunk && (is_odd || status == IBV_WC_WR_FLUSH_ERR)) {
        trunk_stop(channel->xrc.trunk);
        return;
    }
    if (is_bug || (is_odd && ++contact_of(endpoint)->odd_errors > MAX_ODD_ERRORS))
        endpoint_give_up(endpoint,
                         "a request on %s failed with \"%s\", which no retry can mend. A buffer "
                         "was freed or a window overrun while in use, or this is a bug of ours.",
                         rail_name(channel->rail), ibv_wc_status_str(status));
    if (status == IBV_WC_RETRY_EXC_ERR && channel->state == CHANNEL_READY)
        channel->link->timed_out_at = transport_now(endpoint->transport);
    link_fault(channel, ibv_wc_status_str(status));
}

void links_review(struct endpoint *endpoint, const struct rail *rail, const struct port *before)
{
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry) {
        struct channel *channel = link->channel;

        if (channel && channel->adapter == rail->adapter)
            alternate_review(channel, rail, before);
        if (!link->channel)
            continue;
        if (path_has_moved(&channel->path, rail, before))
            link_fault(channel, "the port's address changed");
        /* On the only port, the adapter's own retries may yet outlast the outage. */
        else if (!rail_works(channel->rail) && !endpoint->transport->no_port_since)
            link_fault(channel, "the port went down");
    }
}

void link_receive_fence(struct endpoint *endpoint, const struct control *fence, bool is_hint)
{
    struct link *link = link_find(endpoint, &fence->fence.link);

    if (link && link->remote_epoch <= fence->fence.epoch) {
        /* Its ACCEPT may still be on the way, and must not connect us to a dead end. */
        link->remote_epoch = fence->fence.epoch;
        if (link->channel && link->channel->state != CHANNEL_OFFERED)
            lose_channel(link);
    }
    if (!is_hint) {
        contact_of(endpoint)->fences_owed++;
        endpoint_schedule(endpoint);
    }
}

void link_fence_trunk(struct channel *channel)
{
    struct endpoint *endpoint = channel->endpoint;
    const struct control fence = {.type = CONTROL_FENCE_TRUNK,
                                  .trunk = {path_remote(endpoint, &channel->path)->adapter,
                                            channel->qp->qp_num, channel->xrc.trunk->target}};

    contact_of(endpoint)->fences_asked++;
    send_control(endpoint, &fence);
}

void link_receive_trunk_fence(struct endpoint *endpoint, const struct control *fence)
{
    struct transport *transport = endpoint->transport;

    /* Closing the adapter is a fence too, as our keys go with it. */
    if (!xrc_stop_receiver(transport, fence))
        adapter_fail(&transport->adapters[fence->trunk.adapter], "a queue pair cannot be stopped");
    contact_of(endpoint)->fences_owed++;
    endpoint_watch(endpoint);
}

void links_follow_trunks(struct endpoint *endpoint)
{
    struct link *link;
    bool any_held;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry) {
        if (link->channel && link->channel->xrc.trunk && link->channel->xrc.trunk->is_stopped) {
            lose_channel(link);
            connect_soon(endpoint);
        }
    }
    if (!endpoint->stream && best_ready_link(endpoint, &any_held))
        choose_stream(endpoint);
}

void link_receive_fenced(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    contact->fences_asked -= contact->fences_asked > 0;
    endpoint_schedule(endpoint);
}

void links_settle_fences(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);
    struct link *link;

    /* The FENCE in the stream may wait for a credit that the peer sends over the dead channel. */
    SLIST_FOREACH (link, &contact->links, entry) {
        struct control hint = {.type = CONTROL_FENCE, .fence = {link->path, link->unhinted_epoch}};

        if (link->unhinted_epoch && endpoint->stream &&
            channel_post_note(endpoint->stream, &hint, false))
            link->unhinted_epoch = 0;
    }
    while (contact->fences_owed > 0 && contact->draining == 0) {
        contact->fences_owed--;
        send_control(endpoint, &(struct control){.type = CONTROL_FENCED});
    }
    if (contact->fences_asked == 0)
        transfers_replay(endpoint);
}

static bool open_channel(struct endpoint *endpoint, struct link *link, const struct path *path)
{
    link->channel = channel_open(link, endpoint, path);
    waiting_note_setup(endpoint, path, link->channel ? 0 : errno);
    if (!link->channel)
        return false;
    if (timeout_suggests_small_mtu(endpoint, path))
        link->channel->mtu = MIN(link->channel->mtu, IBV_MTU_1024);
    link->path = *path;
    link->local_epoch++;
    link->changed_at = transport_now(endpoint->transport);
    return true;
}

static bool connect_channel(struct link *link, const struct path *path, const struct offer *offer)
{
    struct channel *channel = link->channel;

    link->path = *path;
    link->remote_epoch = offer->epoch;

    int error = channel_connect(channel, path, offer, timeout_choose(channel->endpoint, link));
    waiting_note_setup(channel->endpoint, path, error);
    if (error) {
        close_channel(link);
        return false;
    }
    alternate_load_offered(channel, offer);
    return true;
}

void link_confirm(struct channel *channel)
{
    struct endpoint *endpoint = channel->endpoint;
    struct transport *transport = endpoint->transport;
    struct link *link = channel->link;

    channel->state = CHANNEL_READY;
    channel->rail->connections++;
    transport->counters[COUNTER_CONNECTIONS]++;
    *(channel->xrc.trunk ? &transport->has_used_xrc : &transport->has_used_rc) = true;
    link->was_ready = true;
    link->changed_at = transport_now(transport);
    if (link->flaps > 0)
        link->held_until =
            link->changed_at + (HOLD_DOWN << MIN(link->flaps - 1, (unsigned)MAX_HOLD_DOUBLINGS));
    rdmacm_note_ready(channel);
    connect_note_ready(channel);
    if (!endpoint->stream)
        choose_stream(endpoint);
    endpoint_schedule(endpoint);
}

void link_repeat(struct link *link, enum path_trust trust)
{
    struct channel *channel = link->channel;
    struct packet packet = {
        .type = channel->state == CHANNEL_OFFERED ? PACKET_REQUEST : PACKET_ACCEPT,
        .path = link->path,
        .answered_epoch = link->remote_epoch,
        .offer = channel_offer(channel, link->local_epoch),
    };

    endpoint_send_packet(channel->endpoint, &packet, trust);
}

void link_request(struct endpoint *endpoint, const struct path *path, enum path_trust trust)
{
    struct link *link = find_or_add(endpoint, path);

    if (link && link->channel)
        lose_channel(link);
    if (!link || !open_channel(endpoint, link, path))
        return;
    if (!endpoint_is_self(endpoint) || link->channel->adapter->abilities.is_iwarp) {
        alternate_propose(link->channel);
        link_repeat(link, trust);
        return;
    }

    struct offer own = channel_offer(link->channel, link->local_epoch);
    if (connect_channel(link, path, &own))
        link_confirm(link->channel);
}

static void refuse(struct endpoint *endpoint, const struct packet *packet)
{
    struct packet refusal = {
        .type = PACKET_REFUSE, .path = packet->path, .answered_epoch = packet->offer.epoch};

    endpoint_send_packet(endpoint, &refusal, PATH_HEARD);
}

/* With XRC, the peer's trunk may have found another target since it first asked. */
static void accept_again(struct link *link, const struct packet *packet)
{
    struct channel *channel = link->channel;

    if (channel->xrc.trunk && packet->offer.xrc.target &&
        xrc_connect_receiver(channel, &packet->offer) != 0)
        lose_channel(link);
    else
        link_repeat(link, PATH_HEARD);
}

/* Whether the peer has yet to learn which receiver our trunk is connected to. */
static bool misses_target(const struct channel *channel, const struct offer *peer)
{
    const struct trunk *trunk = channel->xrc.trunk;

    return trunk && trunk->target && trunk->target != peer->xrc.receiver;
}

static void receive_request(struct endpoint *endpoint, struct link *link,
                            const struct packet *packet)
{
    bool is_offered = link->channel && link->channel->state == CHANNEL_OFFERED;

    if (packet->offer.epoch < link->remote_epoch)
        return;
    if (packet->offer.epoch == link->remote_epoch) {
        if (!link->channel || is_offered)
            refuse(endpoint, packet);
        else if (link->channel->state == CHANNEL_ACCEPTED)
            accept_again(link, packet);
        return;
    }
    if (is_offered && endpoint->transport->name < endpoint_name(endpoint)) {
        /* Ours stands, but takes the path that is known to carry packets. */
        link->path = packet->path;
        link_repeat(link, PATH_HEARD);
        return;
    }
    /* A new request on a connected link means that the peer has lost its end. */
    if (link->channel && !(is_offered && link->channel->rail->connector->is_connectionless))
        lose_channel(link);
    if ((link->channel || open_channel(endpoint, link, &packet->path)) &&
        connect_channel(link, &packet->path, &packet->offer)) {
        link_repeat(link, PATH_HEARD);
        connect_soon(endpoint);
    }
}

/* Where there is no room for it, the peer's next ACCEPT asks again. rdma_cm repeats none. */
static void say_connected(struct channel *channel)
{
    if (!channel_post_note(channel, &(struct control){.type = CONTROL_ACK}, false) &&
        !channel->rail->connector->is_connectionless)
        link_fault(channel, "no buffer was free");
}

static void receive_accept(struct endpoint *endpoint, struct link *link,
                           const struct packet *packet)
{
    struct channel *channel = link->channel;
    bool is_ours = channel && packet->answered_epoch == link->local_epoch;

    if (is_ours && channel->state == CHANNEL_READY && packet->offer.epoch == link->remote_epoch) {
        say_connected(channel);
        return;
    }
    if (is_ours && channel->state == CHANNEL_OFFERED && misses_target(channel, &packet->offer)) {
        link_repeat(link, PATH_HEARD);
        return;
    }
    if (!is_ours || channel->state != CHANNEL_OFFERED ||
        packet->offer.epoch <= link->remote_epoch ||
        !connect_channel(link, &packet->path, &packet->offer)) {
        refuse(endpoint, packet);
        return;
    }
    link_confirm(channel);
    say_connected(channel);
}

static void receive_refusal(struct link *link)
{
    /* Its target may be gone, and then the next channel would be refused too. */
    if (link->channel->xrc.trunk)
        link->channel->xrc.trunk->is_closed = true;
    lose_channel(link);
}

void link_receive(struct endpoint *endpoint, const struct packet *packet)
{
    struct link *link = find_or_add(endpoint, &packet->path);

    if (!link)
        return;
    if (packet->type == PACKET_REQUEST)
        receive_request(endpoint, link, packet);
    else if (packet->type == PACKET_ACCEPT)
        receive_accept(endpoint, link, packet);
    else if (link->channel && packet->answered_epoch == link->local_epoch)
        receive_refusal(link);
}

void links_close(struct endpoint *endpoint)
{
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry)
        if (link->channel)
            close_channel(link);
    send_move_stream(endpoint, NULL);
}

void links_free(struct endpoint *endpoint)
{
    for (struct link *link; (link = SLIST_FIRST(&contact_of(endpoint)->links));) {
        SLIST_REMOVE_HEAD(&contact_of(endpoint)->links, entry);
        free(link);
    }
}
