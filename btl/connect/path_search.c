#include "btl/connect/path_search.h"

#include "btl/connect/apm.h"
#include "btl/connect/handshake.h"
#include "btl/connect/lanes.h"
#include "btl/connect/outage.h"
#include "btl/connect/packet.h"
#include "btl/connect/repair.h"
#include "btl/connect/retire.h"
#include "btl/message/stream.h"
#include "btl/peer/path.h"
#include "btl/rma/rdma.h"

enum { GUESS_FROM_ROUND = 4, DRAINED_FROM_ROUND = 7, LAST_DOUBLING = 8, MAX_BEST_PATH_RETRIES = 3 };

struct rails_in_use {
    unsigned local, remote; /* a bit for each */
    bool any, any_main, any_fast;
};

static struct rails_in_use rails_in_use(const struct endpoint *endpoint, bool count_handshakes)
{
    uint64_t now = transport_now(endpoint->transport);
    struct rails_in_use used = {0};

    FOR_EACH_PAIR (pair, endpoint) {
        bool is_counted =
            rail_pair_is_ready(pair) || (count_handshakes && rail_pair_is_in_handshake(pair) &&
                                         now - pair->changed_at < HANDSHAKE_TIME);
        if (!is_counted || pair->path.lane != 0 || path_drain(endpoint, &pair->conn->path))
            continue;

        /* A main rail that is connected only to a spare is still free for a better partner. */
        enum rail_role role = path_role(endpoint, &pair->path);
        if (role == ROLE_MAIN || !(path_local(endpoint, &pair->path)->flags & RAIL_MAIN))
            used.local |= 1u << pair->path.local_rail;
        if (role == ROLE_MAIN || !(path_remote(endpoint, &pair->path)->flags & RAIL_MAIN))
            used.remote |= 1u << pair->path.remote_rail;
        used.any = true;
        used.any_main |= role == ROLE_MAIN;
        used.any_fast |= role != ROLE_SLOW_SPARE;
    }
    return used;
}

/*
 * Each end looks after its own rails. A spare is wanted only if no main rail is connected. A slow
 * rail that merely answered first must not keep even the messages.
 */
static bool wants_rail(const struct endpoint *endpoint, unsigned rail,
                       const struct rails_in_use *used)
{
    if (!used->any)
        return path_search_of(endpoint)->is_wanted;
    return (path_search_of(endpoint)->wants_all_rails || !used->any_fast) &&
           !(used->local >> rail & 1) &&
           (rail_is_main(rail_at(endpoint->transport, rail)) || !used->any_main);
}

/* A drained port is better than none, once the other paths have had a second to answer. */
static bool needs_drained_path(const struct endpoint *endpoint, const struct path *path)
{
    bool is_needed = !primary_conn_of(endpoint) ||
                     rdma_blocked_on(endpoint) == path_remote(endpoint, path)->adapter + 1u;

    return is_needed && path_drain(endpoint, path) != DRAIN_FORCED &&
           (path_search_of(endpoint)->round >= DRAINED_FROM_ROUND || !paths_avoid_drains(endpoint));
}

static bool wants_path(const struct endpoint *endpoint, const struct path *path,
                       const struct rails_in_use *used)
{
    unsigned blocked_on = rdma_blocked_on(endpoint);

    if (path_drain(endpoint, path) && !needs_drained_path(endpoint, path))
        return false;
    return wants_rail(endpoint, path->local_rail, used) ||
           (blocked_on == path_remote(endpoint, path)->adapter + 1u &&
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
    bool works = (path_remote(endpoint, path)->flags & RAIL_WORKS) && !path_drain(endpoint, path);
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
    struct packet ping = {.type = PACKET_PING, .path = *path};

    ping.path.lane = 0;
    packet_send(endpoint, &ping, trust);
}

/*
 * A connection stays on its path, so a speculative path must not win just because the best path's
 * packet was dropped. The best path is asked again first, a few times over. The packets keep the
 * count, as a peer that wakes answers many old probes at once.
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
    if (best && rail_pair_is_in_handshake(best) && path_equal(&best->path, &paths[0]))
        handshake_repeat(best, PATH_PREFERRED);
    else
        path_search_probe(endpoint, &paths[0], PATH_PREFERRED);
    packet_send(endpoint, &ping, PATH_CONFIRMED);
    return true;
}

static void take_answered_path(struct endpoint *endpoint, const struct path *path,
                               uint8_t best_path_retries)
{
    struct rails_in_use used = rails_in_use(endpoint, true);
    struct rail_pair *pair = rail_pair_find(endpoint, path);

    if (pair && rail_pair_is_ready(pair))
        return;
    if (pair && rail_pair_is_in_handshake(pair) && path_equal(&pair->path, path))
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

        packet_send(endpoint, &pong, PATH_CONFIRMED);
        return;
    }
    apm_take_answered_path(endpoint, &packet->path);
    take_answered_path(endpoint, &packet->path, packet->best_path_retries);
    path_search_schedule(endpoint);
}

/* Without probes, each rail tries one handshake at a time. Later, half take a random path. */
static void try_without_probing(struct endpoint *endpoint, const struct path *paths, unsigned count)
{
    struct rails_in_use used = rails_in_use(endpoint, true);
    uint64_t draw = async_random(endpoint->transport->base);
    bool guesses = path_search_of(endpoint)->round >= GUESS_FROM_ROUND && draw % 2;

    FOR_EACH_PAIR (pair, endpoint)
        if (rail_pair_is_in_handshake(pair) && pair->path.local_rail == paths->local_rail &&
            pair->path.lane == 0)
            return;
    if (wants_path(endpoint, paths, &used))
        handshake_request(endpoint, &paths[guesses ? draw / 2 % count : 0], PATH_PREFERRED);
}

/* Probes the best path in every round, and the others in turn once it has had time to answer. */
static void probe_rail(struct endpoint *endpoint, unsigned rail, const struct rails_in_use *used)
{
    unsigned round = path_search_of(endpoint)->round;
    struct path paths[MAX_PATHS_FROM_RAIL];
    unsigned count = candidates(endpoint, rail, used, paths);

    if (count == 0)
        return;
    if (!rail_at(endpoint->transport, rail)->connector->is_connectionless) {
        try_without_probing(endpoint, paths, count);
        return;
    }
    if (endpoint_is_self(endpoint)) {
        take_answered_path(endpoint, &paths[0], 0);
        return;
    }
    path_search_probe(endpoint, &paths[0], PATH_PREFERRED);

    /* On Ethernet a wrong guess blocks, which a working connection should not pay for. */
    bool is_content = primary_conn_of(endpoint) && paths[0].gid_kind != GID_INFINIBAND &&
                      has_worked(endpoint, &paths[0]);
    if (count > 1 && round >= GUESS_FROM_ROUND && !is_content)
        path_search_probe(endpoint, &paths[1 + round % (count - 1)], PATH_SPECULATIVE);
}

/* Returns whether anything is still sought. */
static bool seek_conns(struct endpoint *endpoint)
{
    struct rails_in_use used = rails_in_use(endpoint, false);
    bool has_atomic = rdma_blocked_on(endpoint), seeking = has_atomic;

    FOR_EACH_PAIR (pair, endpoint) {
        if (rail_pair_is_in_handshake(pair)) {
            handshake_repeat(pair, PATH_PREFERRED);
            seeking = true;
        }
    }
    for (unsigned rail = 0; rail < devices_of(endpoint->transport)->rail_count; rail++) {
        if (!wants_rail(endpoint, rail, &used) && !has_atomic)
            continue;
        probe_rail(endpoint, rail, &used);
        /* A port that is down or drained needs no rounds: its return restarts the search. */
        seeking |= !used.any || (rail_works(rail_at(endpoint->transport, rail)) &&
                                 !rail_at(endpoint->transport, rail)->drain);
    }
    return seeking;
}

/* A settled peer keeps little, as there can be very many. But an Ethernet AH is dear to create. */
static void settle(struct endpoint *endpoint)
{
    path_search_stop(endpoint);
    FOR_EACH_RAIL (rail, endpoint->transport)
        if (!rail->port.is_ethernet)
            connector_forget_paths(endpoint, rail, EVERY_REMOTE_RAIL);
}

static void run_round(struct endpoint *endpoint)
{
    struct path_search *search = path_search_of(endpoint);

    search->is_timed = false;
    repair_lose_failed_conns(endpoint);
    if (endpoint_is_over(endpoint))
        return;
    packet_follow_successor(endpoint);

    bool unfinished = seek_conns(endpoint);
    unfinished |= search->wants_lanes && lanes_seek(endpoint);
    unfinished |= apm_run_round(endpoint);
    unfinished |= repair_improve_primary_conn(endpoint);
    unfinished |= retire_run_round(endpoint);
    outage_review(endpoint);
    search->round++;
    if (unfinished)
        path_search_schedule(endpoint);
    if (!search->is_timed)
        settle(endpoint);
}

static void leave_queue(struct endpoint *endpoint)
{
    struct path_search *search = path_search_of(endpoint);

    if (search->is_queued)
        TAILQ_REMOVE(endpoint->transport->layers.searches, search, entry);
    search->is_queued = false;
}

void path_search_stop(struct endpoint *endpoint)
{
    struct path_search *search = path_search_of(endpoint);

    leave_queue(endpoint);
    if (search->timer)
        async_remove(endpoint->transport->base, search->timer, false);
    search->timer = 0;
}

static bool is_crowded(const struct transport *transport)
{
    FOR_EACH_RAIL (rail, transport)
        if (rail->connector->is_crowded && rail->connector->is_crowded(rail))
            return true;
    return false;
}

void path_search_resume(struct transport *transport, unsigned at_least)
{
    for (struct path_search *search; (search = TAILQ_FIRST(transport->layers.searches)) &&
                                     (at_least > 0 || !is_crowded(transport));
         at_least -= at_least > 0) {
        leave_queue(search->endpoint);
        run_round(search->endpoint);
    }
}

/* In a storm, endpoints take their rounds in turn, as fast as the packets leave. */
static void take_turn(void *argument)
{
    struct endpoint *endpoint = argument;
    struct path_search *search = path_search_of(endpoint);

    if (!search->is_queued)
        TAILQ_INSERT_TAIL(endpoint->transport->layers.searches, search, entry);
    search->is_queued = true;
    search->endpoint = endpoint;
    path_search_resume(endpoint->transport, 0);
}

static void start_timer(struct endpoint *endpoint, uint64_t delay)
{
    struct async_base *base = endpoint->transport->base;
    struct path_search *search = path_search_of(endpoint);

    if (!search->timer && !(search->timer = async_timer_add(base, take_turn, endpoint))) {
        endpoint_give_up(endpoint, "out of memory.");
        return;
    }
    search->is_timed = true;
    async_timer_start(base, search->timer, delay);
}

void path_search_schedule(struct endpoint *endpoint)
{
    const struct path_search *search = path_search_of(endpoint);
    uint64_t pause = MIN(SEARCH_FIRST_PAUSE << MIN(search->round, (unsigned)LAST_DOUBLING),
                         primary_conn_of(endpoint) ? SEARCH_LONGEST_PAUSE_WORKING
                                                   : SEARCH_LONGEST_PAUSE_WAITING);

    /* The jitter keeps many ranks from probing one sleeping peer in step. */
    if (!search->is_timed)
        start_timer(endpoint, pause - async_random(endpoint->transport->base) % (pause / 2));
}

void path_search_restart(struct endpoint *endpoint)
{
    struct path_search *search = path_search_of(endpoint);

    if (!search->is_wanted)
        return;
    search->round = 0;
    start_timer(endpoint, 0);
}

/* Most first contacts succeed on the best path, so it is not probed first. */
static void request_best_path(struct endpoint *endpoint)
{
    const struct rails_in_use none = {0};
    struct path paths[MAX_PATHS_FROM_RAIL], best;
    bool found = false;

    for (unsigned rail = 0; rail < devices_of(endpoint->transport)->rail_count; rail++) {
        if (candidates(endpoint, rail, &none, paths) == 0 ||
            (found && path_score(endpoint, &paths[0]) <= path_score(endpoint, &best)))
            continue;
        best = paths[0];
        found = true;
    }
    if (found)
        handshake_request(endpoint, &best, PATH_PREFERRED);
}

void path_search_start(struct endpoint *endpoint, bool all_rails)
{
    struct path_search *search = path_search_of(endpoint);

    if (endpoint_is_over(endpoint))
        return;
    if (!search->is_wanted) {
        search->is_wanted = true;
        outage_note_primary_conn(endpoint);
        packet_follow_successor(endpoint);
        if (SLIST_EMPTY(rail_pairs_of(endpoint)))
            request_best_path(endpoint);
        path_search_schedule(endpoint);
    }
    if (all_rails && !search->wants_all_rails) {
        search->wants_all_rails = true;
        path_search_restart(endpoint);
    }
}

void endpoint_connect(struct endpoint *endpoint, bool all_rails)
{
    struct path_search *search = path_search_of(endpoint);

    path_search_start(endpoint, all_rails);
    if (all_rails && !search->wants_lanes && !endpoint_is_over(endpoint)) {
        search->wants_lanes = true;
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

    log_verbose(&transport->log, "connected %s, MTU %d, timeout %u, traffic class %u, window %u",
                path_describe(endpoint, chosen, text), 128 << conn->mtu, conn->timeout,
                conn->traffic_class, conn->window);
    if (conn->lane > 0) {
        log_verbose(&transport->log, "that is queue pair %u for large transfers", conn->lane);
        return;
    }
    if (conn_ring_obstacle(conn))
        log_verbose(&transport->log, "no eager ring between %s: %s",
                    endpoint_describe(endpoint, chosen, text), conn_ring_obstacle(conn));
    for (unsigned rail = 0; rail < devices_of(transport)->rail_count; rail++)
        for (unsigned count = paths_from(endpoint, rail, paths), i = 0; i < count; i++)
            if (!path_equal(&paths[i], chosen) && paths[i].lid_offset == 0)
                log_verbose(&transport->log, "not chosen: %s: %s",
                            path_describe(endpoint, &paths[i], text),
                            path_drawback(endpoint, &paths[i], chosen));
}

void path_search_note_ready(struct conn *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    struct path_search *search = path_search_of(endpoint);

    search->is_wanted = true;
    search->round = 0;
    start_timer(endpoint, SEARCH_FIRST_PAUSE);
    if (endpoint->transport->log.level >= LOG_LEVEL_VERBOSE)
        explain_choice(conn);
}
