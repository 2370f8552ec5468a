#include "btl/connect/path_search.h"

#include "btl/connect/apm.h"
#include "btl/connect/handshake.h"
#include "btl/connect/outage.h"
#include "btl/connect/ud/ah_cache.h"

#define FIRST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE_WAITING (500 * MILLISECOND)
#define LONGEST_PAUSE_WORKING (2 * SECOND)
/* For this long, a handshake is trusted to finish, and no rival to it is started. */
#define HANDSHAKE_TIME (250 * MILLISECOND)
enum { GUESS_FROM_ROUND = 4, LAST_DOUBLING = 8, MAX_BEST_PATH_RETRIES = 3 };

struct rails_in_use {
    unsigned local, remote; /* a bit for each */
    bool any, any_near;
};

static struct rails_in_use rails_in_use(const struct endpoint *endpoint, bool count_handshakes)
{
    uint64_t now = transport_now(endpoint->transport);
    struct rails_in_use used = {0};
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        if (!rail_pair_is_ready(pair) &&
            !(count_handshakes && pair->conn && now - pair->changed_at < HANDSHAKE_TIME))
            continue;

        /* A near rail that is linked only to a far one is still free for a better partner. */
        bool is_near = path_is_near(endpoint, &pair->path);
        if (is_near || !(path_local(endpoint, &pair->path)->flags & RAIL_NEAR))
            used.local |= 1u << pair->path.local_rail;
        if (is_near || !(path_remote(endpoint, &pair->path)->flags & RAIL_NEAR))
            used.remote |= 1u << pair->path.remote_rail;
        used.any = true;
        used.any_near |= is_near;
    }
    return used;
}

/* Each end looks after its own rails. A far one is only for when no near one has a link. */
static bool wants_rail(const struct endpoint *endpoint, unsigned rail,
                       const struct rails_in_use *used)
{
    if (!used->any)
        return contact_of(endpoint)->is_wanted;
    return contact_of(endpoint)->wants_all_rails && !(used->local >> rail & 1) &&
           (endpoint->transport->rails[rail].is_near || !used->any_near);
}

static bool wants_path(const struct endpoint *endpoint, const struct path *path,
                       const struct rails_in_use *used)
{
    const struct atomic_wait *wait = &backlog_of(endpoint)->atomic_wait;

    return wants_rail(endpoint, path->local_rail, used) ||
           (wait->since && wait->adapter == path_remote(endpoint, path)->adapter &&
            !(used->remote >> path->remote_rail & 1));
}

static bool has_worked(const struct endpoint *endpoint, const struct path *path)
{
    const struct rail_pair *pair = rail_pair_find(endpoint, path);

    return pair && pair->was_ready && path_equal(&pair->path, path);
}

static uint64_t preference(const struct endpoint *endpoint, const struct path *path,
                           const struct rails_in_use *used)
{
    bool works = path_remote(endpoint, path)->flags & RAIL_WORKS;
    bool is_free = !(used->remote >> path->remote_rail & 1);

    return (uint64_t)works << 63 | (uint64_t)is_free << 62 |
           (uint64_t)has_worked(endpoint, path) << 61 | path_score(endpoint, path);
}

/* Fills `paths` with those worth trying from the rail, the best first. */
static unsigned candidates(const struct endpoint *endpoint, unsigned rail,
                           const struct rails_in_use *used, struct path *paths)
{
    unsigned found = paths_from(endpoint, rail, paths), count = 0;

    for (unsigned i = 0; i < found; i++) {
        struct path path = paths[i];
        const struct rail_pair *pair = rail_pair_find(endpoint, &path);

        /* Sharing the peer's rail gains too little to risk the lookup of an unlikely neighbour. */
        if ((used->remote >> path.remote_rail & 1) && !path_in_one_subnet(endpoint, &path))
            continue;
        if ((pair && rail_pair_is_ready(pair)) || !wants_path(endpoint, &path, used))
            continue;
        paths[count] = path;
        if (preference(endpoint, &path, used) > preference(endpoint, &paths[0], used)) {
            paths[count] = paths[0];
            paths[0] = path;
        }
        count++;
    }
    return count;
}

void path_search_probe(struct endpoint *endpoint, const struct path *path, enum path_trust trust)
{
    endpoint_send_packet(endpoint, &(struct packet){.type = PACKET_PING, .path = *path}, trust);
}

/*
 * A connection stays on its path, so a guess must not win just because the best one's datagram was
 * dropped. That one is asked again, ahead of the guess, a few times over. The packets keep the
 * count, as a peer that wakes answers many old guesses at once.
 */
static bool retry_best_path(struct endpoint *endpoint, const struct path *answered,
                            uint8_t best_path_retries)
{
    struct rails_in_use used = rails_in_use(endpoint, false);
    struct packet ping = {
        .type = PACKET_PING, .path = *answered, .best_path_retries = best_path_retries + 1};
    struct path paths[MAX_PATHS_FROM_RAIL];

    if (best_path_retries >= MAX_BEST_PATH_RETRIES ||
        candidates(endpoint, answered->local_rail, &used, paths) == 0 ||
        path_equal(&paths[0], answered))
        return false;

    struct rail_pair *best = rail_pair_find(endpoint, &paths[0]);
    if (best && best->conn && path_equal(&best->path, &paths[0]))
        handshake_repeat(best, PATH_PREFERRED);
    else
        path_search_probe(endpoint, &paths[0], PATH_PREFERRED);
    endpoint_send_packet(endpoint, &ping, PATH_CONFIRMED);
    return true;
}

static void take_answered_path(struct endpoint *endpoint, const struct path *path,
                               uint8_t best_path_retries)
{
    struct rails_in_use used = rails_in_use(endpoint, true);
    struct rail_pair *pair = rail_pair_find(endpoint, path);

    if (pair && rail_pair_is_ready(pair))
        return;
    if (pair && pair->conn && path_equal(&pair->path, path))
        handshake_repeat(pair, PATH_CONFIRMED);
    else if (wants_path(endpoint, path, &used) &&
             !retry_best_path(endpoint, path, best_path_retries))
        handshake_request(endpoint, path, PATH_CONFIRMED);
}

void path_search_receive(struct endpoint *endpoint, const struct packet *packet)
{
    if (packet->type == PACKET_PING) {
        struct packet pong = {.type = PACKET_PONG,
                              .path = packet->path,
                              .best_path_retries = packet->best_path_retries};

        endpoint_send_packet(endpoint, &pong, PATH_CONFIRMED);
        return;
    }
    apm_take_answered_path(endpoint, &packet->path);
    take_answered_path(endpoint, &packet->path, packet->best_path_retries);
    path_search_schedule(endpoint);
}

/* One handshake from the rail at a time; every other one, by chance, over a path of lower rank. */
static void try_without_probing(struct endpoint *endpoint, const struct path *paths, unsigned count)
{
    struct rails_in_use used = rails_in_use(endpoint, true);
    uint64_t draw = async_random(endpoint->transport->base);
    bool guesses = contact_of(endpoint)->round >= GUESS_FROM_ROUND && draw % 2;
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry)
        if (pair->conn && !rail_pair_is_ready(pair) && pair->path.local_rail == paths->local_rail)
            return;
    if (wants_path(endpoint, paths, &used))
        handshake_request(endpoint, &paths[guesses ? draw / 2 % count : 0], PATH_PREFERRED);
}

/* The best path in every round; the others in turn, once it has had time to answer. */
static void probe_rail(struct endpoint *endpoint, unsigned rail, const struct rails_in_use *used)
{
    unsigned round = contact_of(endpoint)->round;
    struct path paths[MAX_PATHS_FROM_RAIL];
    unsigned count = candidates(endpoint, rail, used, paths);

    if (count == 0)
        return;
    if (!endpoint->transport->rails[rail].connector->is_connectionless) {
        try_without_probing(endpoint, paths, count);
        return;
    }
    if (endpoint_is_self(endpoint)) {
        take_answered_path(endpoint, &paths[0], 0);
        return;
    }
    path_search_probe(endpoint, &paths[0], PATH_PREFERRED);

    /* On Ethernet a wrong guess blocks, which a working stream should not pay for. */
    bool is_content = endpoint->primary_conn && paths[0].gid_kind != GID_INFINIBAND &&
                      has_worked(endpoint, &paths[0]);
    if (count > 1 && round >= GUESS_FROM_ROUND && !is_content)
        path_search_probe(endpoint, &paths[1 + round % (count - 1)], PATH_SPECULATIVE);
}

/* Returns whether anything is still sought. */
static bool seek_conns(struct endpoint *endpoint)
{
    struct rails_in_use used = rails_in_use(endpoint, false);
    bool has_atomic = backlog_of(endpoint)->atomic_wait.since, seeking = has_atomic;
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        if (pair->conn && !rail_pair_is_ready(pair)) {
            handshake_repeat(pair, PATH_PREFERRED);
            seeking = true;
        }
    }
    for (unsigned rail = 0; rail < endpoint->transport->rail_count; rail++) {
        if (!wants_rail(endpoint, rail, &used) && !has_atomic)
            continue;
        probe_rail(endpoint, rail, &used);
        /* A port that comes up says so, and then we are hurried. */
        seeking |= !used.any || rail_works(&endpoint->transport->rails[rail]);
    }
    return seeking;
}

static void tend(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    contact->is_timed = false;
    if (endpoint_is_over(endpoint))
        return;
    if (peer_of(endpoint)->address_is_stale)
        endpoint_renew_address(endpoint);

    bool unfinished = seek_conns(endpoint);
    unfinished |= apm_run_round(endpoint);
    unfinished |= repair_improve_primary_conn(endpoint);
    outage_review(endpoint);
    contact->round++;
    if (unfinished)
        path_search_schedule(endpoint);
    /* A settled peer keeps little, as there can be very many. */
    if (!contact->is_timed) {
        path_search_stop(endpoint);
        ah_cache_trim(endpoint);
    }
}

static void leave_queue(struct endpoint *endpoint)
{
    struct peer *peer = peer_of(endpoint);

    if (peer->is_paced)
        TAILQ_REMOVE(&endpoint->transport->paced, peer, paced_entry);
    peer->is_paced = false;
}

void path_search_stop(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);

    leave_queue(endpoint);
    if (contact->timer)
        async_remove(endpoint->transport->base, contact->timer, false);
    contact->timer = 0;
}

static bool is_crowded(const struct transport *transport)
{
    for (unsigned i = 0; i < transport->rail_count; i++)
        if (ud_is_crowded(&transport->rails[i]))
            return true;
    return false;
}

void path_search_resume(struct transport *transport, unsigned at_least)
{
    for (struct peer *peer;
         (peer = TAILQ_FIRST(&transport->paced)) && (at_least > 0 || !is_crowded(transport));
         at_least -= at_least > 0) {
        leave_queue(endpoint_of(peer));
        tend(endpoint_of(peer));
    }
}

/* In a storm, endpoints take their rounds in turn, as fast as the datagrams leave. */
static void take_turn(void *argument)
{
    struct endpoint *endpoint = argument;
    struct peer *peer = peer_of(endpoint);

    if (!peer->is_paced)
        TAILQ_INSERT_TAIL(&endpoint->transport->paced, peer, paced_entry);
    peer->is_paced = true;
    path_search_resume(endpoint->transport, 0);
}

static void start_timer(struct endpoint *endpoint, uint64_t delay)
{
    struct async_base *base = endpoint->transport->base;
    struct contact *contact = contact_of(endpoint);

    if (!contact->timer && !(contact->timer = async_timer_add(base, take_turn, endpoint))) {
        endpoint_give_up(endpoint, "out of memory.");
        return;
    }
    contact->is_timed = true;
    async_timer_start(base, contact->timer, delay);
}

void path_search_schedule(struct endpoint *endpoint)
{
    struct contact *contact = contact_of(endpoint);
    uint64_t pause = MIN(FIRST_PAUSE << MIN(contact->round, (unsigned)LAST_DOUBLING),
                         endpoint->primary_conn ? LONGEST_PAUSE_WORKING : LONGEST_PAUSE_WAITING);

    /* The jitter keeps many ranks from calling on one sleeper in step. */
    if (!contact->is_timed)
        start_timer(endpoint, pause - async_random(endpoint->transport->base) % (pause / 2));
}

void path_search_restart(struct endpoint *endpoint)
{
    if (!contact_of(endpoint)->is_wanted)
        return;
    contact_of(endpoint)->round = 0;
    start_timer(endpoint, 0);
}

/* Most first contacts succeed on the best path, so it is not probed first. */
static void request_best_path(struct endpoint *endpoint)
{
    const struct rails_in_use none = {0};
    struct path paths[MAX_PATHS_FROM_RAIL], best;
    bool found = false;

    for (unsigned rail = 0; rail < endpoint->transport->rail_count; rail++) {
        if (candidates(endpoint, rail, &none, paths) == 0 ||
            (found && path_score(endpoint, &paths[0]) <= path_score(endpoint, &best)))
            continue;
        best = paths[0];
        found = true;
    }
    if (found)
        handshake_request(endpoint, &best, PATH_PREFERRED);
}

void endpoint_connect(struct endpoint *endpoint, bool all_rails)
{
    struct contact *contact = contact_of(endpoint);

    if (endpoint_is_over(endpoint))
        return;
    if (!contact->is_wanted) {
        contact->is_wanted = true;
        outage_note_primary_conn(endpoint);
        if (peer_of(endpoint)->address_is_stale)
            endpoint_renew_address(endpoint);
        if (SLIST_EMPTY(&contact->pairs))
            request_best_path(endpoint);
        path_search_schedule(endpoint);
    }
    if (all_rails && !contact->wants_all_rails) {
        contact->wants_all_rails = true;
        path_search_restart(endpoint);
    }
}

static void explain_choice(const struct conn *conn)
{
    const struct endpoint *endpoint = conn->endpoint;
    const struct transport *transport = endpoint->transport;
    const struct path *chosen = &conn->path;
    struct path paths[MAX_PATHS_FROM_RAIL];
    char text[PATH_TEXT_SIZE];

    log_verbose(&transport->log, "connected %s, MTU %d, timeout %u",
                path_describe(endpoint, chosen, text), 128 << conn->mtu, conn->timeout);
    for (unsigned rail = 0; rail < transport->rail_count; rail++)
        for (unsigned count = paths_from(endpoint, rail, paths), i = 0; i < count; i++)
            if (!path_equal(&paths[i], chosen) && paths[i].lid_offset == 0)
                log_verbose(&transport->log, "not chosen: %s: %s",
                            path_describe(endpoint, &paths[i], text),
                            path_drawback(endpoint, &paths[i], chosen));
}

void path_search_note_ready(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;

    contact_of(endpoint)->is_wanted = contact_of(endpoint)->was_connected = true;
    contact_of(endpoint)->round = 0;
    start_timer(endpoint, FIRST_PAUSE);
    if (endpoint->transport->log.level >= LOG_LEVEL_VERBOSE)
        explain_choice(conn);
}
