#include "btl/connect/apm.h"

#include "async/apm.h"
#include "btl/conn/xrc_send.h"
#include "btl/connect/handshake.h"
#include "btl/connect/path_search.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"

/* How long a channel stays away from the path that it was made on. */
#define RETURN_DELAY (30 * SECOND)
/* A peer whose adapter refused the alternate never arms. */
enum { MAX_NUDGES = 16 };

static bool leads(struct channel *channel)
{
    if (channel->xrc.trunk)
        return trunk_leader(channel->xrc.trunk) == channel;
    return channel->adapter->transport->name < endpoint_name(channel->endpoint);
}

/* How good `path` is as the alternate; 0 if it cannot be one. Safe for a path that a peer sent. */
static unsigned merit(const struct channel *channel, const struct path *path)
{
    const struct endpoint *endpoint = channel->endpoint;
    const struct path *current = &channel->path;

    if (!path_is_usable(endpoint, path) || path_equal(path, current))
        return 0;

    const struct rail_address *local = path_local(endpoint, path);
    const struct rail_address *remote = path_remote(endpoint, path);
    const uint8_t needed = RAIL_WORKS | RAIL_MIGRATES;
    if ((local->flags & remote->flags & needed) != needed ||
        local->adapter != channel->adapter->index ||
        remote->adapter != path_remote(endpoint, current)->adapter ||
        MIN(local->mtu, remote->mtu) < channel->mtu)
        return 0;

    /* Other ports survive a pulled cable; another LID only a fault inside the fabric. */
    unsigned other_ports =
        (path->local_rail != current->local_rail) + (path->remote_rail != current->remote_rail);
    return 1 + 2 * other_ports + path_equal(path, &channel->link->path);
}

static unsigned loaded_merit(const struct channel *channel)
{
    return channel->alternate->is_loaded ? merit(channel, &channel->alternate->path) : 0;
}

/* Calls `visit` on each path that would be a better alternate than `least`. */
static bool visit_better(struct channel *channel, unsigned least,
                         void (*visit)(struct channel *, const struct path *))
{
    const struct transport *transport = channel->adapter->transport;
    struct path paths[MAX_PATHS_FROM_RAIL];
    bool any = false;

    for (unsigned rail = 0; rail < transport->rail_count; rail++) {
        unsigned count = transport->rails[rail].published->address.flags & RAIL_MIGRATES
                             ? paths_from(channel->endpoint, rail, paths)
                             : 0;

        for (unsigned i = 0; i < count; i++) {
            if (merit(channel, &paths[i]) > least) {
                visit(channel, &paths[i]);
                any = true;
            }
        }
    }
    return any;
}

static void propose_if_best(struct channel *channel, const struct path *path)
{
    struct alternate *alternate = channel->alternate;

    if (!alternate->is_proposed || merit(channel, path) > merit(channel, &alternate->path))
        alternate->path = *path;
    alternate->is_proposed = true;
}

void alternate_propose(struct channel *channel)
{
    if (channel->xrc.trunk)
        return;
    /* The channel's MTU is not settled yet, and will be no more than the peer's. */
    channel->mtu = MIN(channel->mtu, path_remote(channel->endpoint, &channel->path)->mtu);
    visit_better(channel, 0, propose_if_best);
}

static bool load_on(const struct channel *channel, struct ibv_qp *qp, const struct path *path)
{
    const struct rail *rail = &channel->adapter->transport->rails[path->local_rail];
    struct ibv_ah_attr attributes = path_attributes(channel->endpoint, path);

    return apm_load(qp, &attributes, rail->port.pkey_index, channel->timeout) == 0;
}

static bool load(struct channel *channel, const struct path *path)
{
    struct alternate *alternate = channel->alternate;

    if (merit(channel, path) == 0)
        return false;
    alternate->is_loaded = load_on(channel, channel->qp, path);
    alternate->is_armed = false;
    alternate->nudges = 0;
    alternate->path = *path;
    return alternate->is_loaded;
}

void alternate_load_offered(struct channel *channel, const struct offer *offer)
{
    channel->own_alternate.is_proposed = false;
    if (offer->has_alternate)
        load(channel, &offer->alternate);
}

static bool runs_on(const struct channel *channel, const struct path *path,
                    const struct ibv_ah_attr *actual)
{
    return actual->port_num == channel->adapter->transport->rails[path->local_rail].number &&
           actual->dlid == path_remote(channel->endpoint, path)->lid + path->lid_offset;
}

static void set_path(struct channel *channel, const struct path *path)
{
    struct rail *rail = &channel->adapter->transport->rails[path->local_rail];

    if (channel->state == CHANNEL_READY) {
        channel->rail->connections--;
        rail->connections++;
    }
    channel->rail = rail;
    channel->path = *path;
    connect_hurry(channel->endpoint);
}

static void move_to(struct channel *channel, const struct path *path)
{
    struct transport *transport = channel->adapter->transport;
    struct trunk *trunk = channel->xrc.trunk;
    struct channel *each;
    char ends[ENDPOINT_TEXT_SIZE];

    if (trunk) {
        trunk->path = *path;
        LIST_FOREACH (each, &trunk->channels, xrc.entry)
            if (each->state != CHANNEL_OFFERED)
                set_path(each, path);
    } else {
        set_path(channel, path);
    }
    channel->alternate->migrated_at = transport_now(transport);
    transport->counters[COUNTER_MIGRATIONS]++;
    transport_report(transport, "the connection between %s migrated to this path, LID offset %u.",
                     endpoint_describe(channel->endpoint, path, ends), path->lid_offset);
}

/* Any packet arms the queue pair, shows the peer a migration, or has lost packets sent again. */
static void nudge(struct channel *channel)
{
    channel_post_note(channel, &(struct control){.type = CONTROL_ACK}, false);
}

/* The adapter migrates without asking, and its event may be late: so ask before every decision. */
static void synchronise(struct channel *channel)
{
    struct alternate *alternate = channel->alternate;
    struct apm_status status;

    if (!alternate->is_loaded || apm_query(channel->qp, &status) != 0)
        return;
    alternate->is_armed = status.armed;
    if (runs_on(channel, &channel->path, &status.path) ||
        !runs_on(channel, &alternate->path, &status.path))
        return;
    alternate->is_loaded = alternate->is_armed = false;
    move_to(channel, &alternate->path);
}

static void migrate(struct channel *channel)
{
    if (!channel->alternate->is_armed || loaded_merit(channel) == 0 ||
        apm_migrate(channel->qp) != 0)
        return;
    channel->alternate->is_loaded = channel->alternate->is_armed = false;
    move_to(channel, &channel->alternate->path);
    nudge(channel);
}

void alternate_note_migration(struct channel *channel)
{
    if (channel->state == CHANNEL_DRAINING)
        return;
    synchronise(channel);
    nudge(channel);
}

void alternate_note_receiver_migration(struct channel *channel)
{
    channel->adapter->transport->counters[COUNTER_MIGRATIONS] += channel->xrc.tends_receiver;
    channel->xrc.tends_receiver = false;
}

void alternate_review(struct channel *channel, const struct rail *rail, const struct port *before)
{
    if (!adapter_is_open(channel->adapter) || channel->state == CHANNEL_OFFERED)
        return;
    synchronise(channel);
    if (channel->alternate->is_loaded && path_has_moved(&channel->alternate->path, rail, before))
        channel->alternate->is_loaded = false;
    if (!rail_works(channel->rail) || path_has_moved(&channel->path, rail, before))
        migrate(channel);
}

void alternates_forget_remote(struct endpoint *endpoint, unsigned remote_rail)
{
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry)
        if (link->channel && link->channel->alternate->path.remote_rail == remote_rail)
            link->channel->alternate->is_loaded = false;
}

static void probe(struct channel *channel, const struct path *path)
{
    connect_probe(channel->endpoint, path, PATH_LIKELY);
}

static bool tend(struct channel *channel)
{
    struct alternate *alternate = channel->alternate;
    bool unfinished = false;

    synchronise(channel);
    /* A receiver cannot start a migration, so its port's failure reaches a trunk only as news. */
    if (channel->xrc.trunk && !(path_remote(channel->endpoint, &channel->path)->flags & RAIL_WORKS))
        migrate(channel);
    if (alternate->is_loaded && !alternate->is_armed && alternate->nudges < MAX_NUDGES) {
        alternate->nudges++;
        nudge(channel);
        unfinished = true;
    }
    if (alternate->is_armed && path_equal(&alternate->path, &channel->link->path)) {
        /* A probe shows that the way home works now; the answer starts the move. */
        if (transport_now(channel->adapter->transport) - alternate->migrated_at >= RETURN_DELAY)
            probe(channel, &alternate->path);
        unfinished = true;
    }
    return (!alternate->is_proposed && visit_better(channel, loaded_merit(channel), probe)) ||
           unfinished;
}

bool alternates_tend(struct endpoint *endpoint)
{
    bool unfinished = false;
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry) {
        if (!link_is_ready(link))
            continue;
        if (leads(link->channel))
            unfinished |= tend(link->channel);
        else if (!(path_remote(endpoint, &link->channel->path)->flags & RAIL_WORKS))
            synchronise(link->channel);
    }
    return unfinished;
}

static void send_paths(struct channel *channel, enum control_type type, const struct path *current,
                       const struct path *next)
{
    send_control(channel->endpoint,
                 &(struct control){.type = type,
                                   .alternate = {le32toh(channel->peer_key), *current, *next}});
}

static void take_answered_path(struct channel *channel, const struct path *path)
{
    struct alternate *alternate = channel->alternate;
    uint64_t away = transport_now(channel->adapter->transport) - alternate->migrated_at;

    if (alternate->is_proposed || merit(channel, path) == 0)
        return;
    synchronise(channel);
    if (merit(channel, path) > loaded_merit(channel)) {
        alternate->is_proposed = true;
        send_paths(channel, CONTROL_ALTERNATE_LOAD, &channel->path, path);
    } else if (path_equal(path, &channel->link->path) && path_equal(path, &alternate->path) &&
               away >= RETURN_DELAY) {
        migrate(channel);
    }
}

void alternates_take_answered_path(struct endpoint *endpoint, const struct path *path)
{
    struct link *link;

    SLIST_FOREACH (link, &contact_of(endpoint)->links, entry)
        if (link_is_ready(link) && leads(link->channel))
            take_answered_path(link->channel, path);
}

/* If either end has migrated since `current` was sent, this fails and the leader starts again. */
static bool load_agreed(struct channel *channel, const struct path *current,
                        const struct path *next)
{
    synchronise(channel);
    return path_equal(current, &channel->path) && load(channel, next);
}

/* The receiver of the peer's trunk has a path of its own, which only the adapter knows. */
static bool load_receiver(struct channel *channel, const struct path *current,
                          const struct path *next)
{
    const struct endpoint *endpoint = channel->endpoint;
    struct apm_status status;

    if (!path_is_usable(endpoint, current) || !path_is_usable(endpoint, next) ||
        path_local(endpoint, next)->adapter != channel->adapter->index ||
        !(path_local(endpoint, next)->flags & RAIL_MIGRATES) ||
        apm_query(channel->receiver, &status) != 0 || !runs_on(channel, current, &status.path))
        return false;
    return channel->xrc.tends_receiver = load_on(channel, channel->receiver, next);
}

void alternate_receive_control(struct endpoint *endpoint, const struct control *control)
{
    struct channel *channel = channel_find(endpoint, control->alternate.channel);
    const struct path *current = &control->alternate.current, *next = &control->alternate.next;

    if (!channel || channel->state == CHANNEL_OFFERED || channel->state == CHANNEL_DRAINING)
        return;
    if (control->type == CONTROL_ALTERNATE_LOAD) {
        bool loaded = (channel->xrc.trunk ? load_receiver : load_agreed)(channel, current, next);

        /* No path is its own alternate, so that is a refusal. */
        send_paths(channel, CONTROL_ALTERNATE_LOADED, current, loaded ? next : current);
        return;
    }

    bool loaded = load_agreed(channel, current, next);
    channel->alternate->is_proposed = false;
    nudge(channel);
    if (loaded)
        connect_hurry(endpoint);
    else
        connect_soon(endpoint);
}
