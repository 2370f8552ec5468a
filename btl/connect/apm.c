#include "btl/connect/apm.h"

#include "async/apm.h"
#include "btl/connect/path_search.h"
#include "btl/connect/rail_pair.h"
#include "btl/message/send.h"
#include "btl/peer/path.h"
#include "btl/peer/schedule.h"

/* If the peer's adapter has refused the alternate, our QP never arms. */
enum { MAX_ARMING_PACKETS = 16 };

/* How APM differs between a QP that serves both directions of one connection, and shared QPs. */
struct apm_role {
    bool offers_in_handshake;
    /* A receive QP cannot start a migration, so the sender migrates when the peer's port fails. */
    bool migrates_for_peer;
    /* The connection that acts for the QP, or NULL. */
    struct conn *(*agent_of)(struct send_queue *queue);
    bool (*leads)(struct conn *conn);
    /* Loads the path that the leader asks for. */
    bool (*load_for_leader)(struct conn *conn, const struct path *current, const struct path *next);
};

static const struct apm_role *role_of(const struct conn *conn);

static struct apm_state *apm_of(const struct conn *conn)
{
    return &conn->queue->apm;
}

/* How good `path` is as the alternate; 0 if it cannot be one. Safe for a path that a peer sent. */
static unsigned alt_path_score(const struct conn *conn, const struct path *path)
{
    const struct endpoint *endpoint = conn->endpoint;
    const struct path *current = &conn->path;

    if (!path_is_usable(endpoint, path) || path_equal(path, current) || path_drain(endpoint, path))
        return 0;

    const struct rail_address *local = path_local(endpoint, path);
    const struct rail_address *remote = path_remote(endpoint, path);
    const uint8_t needed = RAIL_WORKS | RAIL_MIGRATES;
    if ((local->flags & remote->flags & needed) != needed ||
        local->adapter != conn->adapter->index ||
        remote->adapter != path_remote(endpoint, current)->adapter ||
        MIN(local->mtu, remote->mtu) < conn->mtu)
        return 0;

    /* Other ports survive a pulled cable; another LID only a fault inside the fabric. */
    unsigned other_ports =
        (path->local_rail != current->local_rail) + (path->remote_rail != current->remote_rail);
    return 1 + 2 * other_ports + path_equal(path, &conn->pair->path);
}

static unsigned loaded_score(const struct conn *conn)
{
    return apm_of(conn)->is_loaded ? alt_path_score(conn, &apm_of(conn)->path) : 0;
}

/* Calls `visit` on each path that would be a better alternate than `least`. */
static bool visit_better(struct conn *conn, unsigned least,
                         void (*visit)(struct conn *, const struct path *))
{
    const struct transport *transport = conn->adapter->transport;
    struct path paths[MAX_PATHS_FROM_RAIL];
    bool any = false;

    for (unsigned rail = 0; rail < devices_of(transport)->rail_count; rail++) {
        unsigned count = rail_at(transport, rail)->published->address.flags & RAIL_MIGRATES
                             ? paths_from(conn->endpoint, rail, paths)
                             : 0;

        for (unsigned i = 0; i < count; i++) {
            if (alt_path_score(conn, &paths[i]) > least) {
                visit(conn, &paths[i]);
                any = true;
            }
        }
    }
    return any;
}

static void propose_if_best(struct conn *conn, const struct path *path)
{
    struct apm_state *apm = apm_of(conn);

    if (!apm->is_proposed || alt_path_score(conn, path) > alt_path_score(conn, &apm->path))
        apm->path = *path;
    apm->is_proposed = true;
}

void apm_propose(struct conn *conn)
{
    if (!role_of(conn)->offers_in_handshake)
        return;
    /* The connection's MTU is not settled yet, and will be no more than the peer's. */
    conn_limit_mtu(conn, path_remote(conn->endpoint, &conn->path)->mtu);
    visit_better(conn, 0, propose_if_best);
}

static bool load_on(const struct conn *conn, struct ibv_qp *qp, const struct path *path)
{
    const struct rail *rail = rail_at(conn->adapter->transport, path->local_rail);
    struct ibv_ah_attr attributes = path_ah_attr(conn->endpoint, path);

    return apm_load(qp, &attributes, rail->port.pkey_index, conn->timeout) == 0;
}

static bool load(struct conn *conn, const struct path *path)
{
    struct apm_state *apm = apm_of(conn);

    if (alt_path_score(conn, path) == 0)
        return false;
    apm->is_loaded = load_on(conn, conn->queue->qp, path);
    apm->is_armed = false;
    apm->arming_packets = 0;
    apm->path = *path;
    /* The QPs for atomics follow the connection, and the peer is inside MPI just now. */
    endpoint_schedule(conn->endpoint);
    return apm->is_loaded;
}

void apm_load_offered(struct conn *conn, const struct conn_params *peer)
{
    if (!role_of(conn)->offers_in_handshake)
        return;
    apm_of(conn)->is_proposed = false;
    if (peer->has_alternate)
        load(conn, &peer->alternate);
}

static void move_to_alternate(struct conn *conn)
{
    struct transport *transport = conn->adapter->transport;
    struct apm_state *apm = apm_of(conn);
    char ends[ENDPOINT_TEXT_SIZE];
    struct conn *each;
    /* A port that went down has a notice of its own. */
    bool is_news = rail_works(conn->rail);

    apm->is_loaded = apm->is_armed = false;
    apm->migrated_at = transport_now(transport);
    LIST_FOREACH (each, &conn->queue->conns, queue_entry) {
        if (each->state == CONN_OFFERED)
            continue;
        conn_set_path(each, &apm->path);
        path_search_restart(each->endpoint);
    }
    transport_count(transport, COUNTER_MIGRATIONS);
    if (is_news)
        transport_report(transport,
                         "the connection between %s migrated to this path, LID offset %u.",
                         endpoint_describe(conn->endpoint, &apm->path, ends), apm->path.lid_offset);
}

/* Any packet arms the QP, shows the peer a migration, or has lost packets sent again. */
static void send_arming_packet(struct conn *conn)
{
    send_bare_ack(conn);
}

/* The adapter migrates without asking, and its event may be late. So each decision queries. */
static void synchronise(struct conn *conn)
{
    struct apm_state *apm = apm_of(conn);
    struct apm_status status;

    if (!apm->is_loaded || apm_query(conn->queue->qp, &status) != 0)
        return;
    apm->is_armed = status.armed;
    if (path_is_at(conn->endpoint, &conn->path, &status.path) ||
        !path_is_at(conn->endpoint, &apm->path, &status.path))
        return;
    move_to_alternate(conn);
}

static void migrate(struct conn *conn)
{
    if (!apm_of(conn)->is_armed || loaded_score(conn) == 0 || apm_migrate(conn->queue->qp) != 0)
        return;
    move_to_alternate(conn);
    send_arming_packet(conn);
}

void apm_note_migration(struct send_queue *queue)
{
    struct conn *conn = role_of(LIST_FIRST(&queue->conns))->agent_of(queue);

    if (!conn || conn->has_failed)
        return;
    synchronise(conn);
    send_arming_packet(conn);
}

void apm_note_recv_qp_migration(struct conn *conn)
{
    if (conn->loaded_recv_qp)
        transport_count(conn->adapter->transport, COUNTER_MIGRATIONS);
    conn->loaded_recv_qp = false;
}

void apm_note_closed(struct conn *conn)
{
    struct apm_state *apm = apm_of(conn);

    if (apm->leader != conn)
        return;
    apm->leader = NULL;
    apm->is_proposed = false;

    const struct conn *successor = role_of(conn)->agent_of(conn->queue);
    if (successor)
        path_search_schedule(successor->endpoint);
}

void apm_review_port(struct conn *conn, const struct rail *rail, const struct port *before)
{
    if (!adapter_is_open(conn->adapter) || conn->state == CONN_OFFERED || conn->has_failed)
        return;
    synchronise(conn);
    if (apm_of(conn)->is_loaded && path_has_moved(&apm_of(conn)->path, rail, before))
        apm_of(conn)->is_loaded = false;
    if (!rail_works(conn->rail) || path_has_moved(&conn->path, rail, before))
        migrate(conn);
}

void apm_forget_remote(struct endpoint *endpoint, unsigned remote_rail)
{
    FOR_EACH_PAIR (pair, endpoint)
        if (pair->conn && apm_of(pair->conn)->path.remote_rail == remote_rail)
            apm_of(pair->conn)->is_loaded = false;
}

static void probe(struct conn *conn, const struct path *path)
{
    path_search_probe(conn->endpoint, path, PATH_PREFERRED);
}

static bool lead_round(struct conn *conn)
{
    struct apm_state *apm = apm_of(conn);
    bool unfinished = false;

    synchronise(conn);
    if (role_of(conn)->migrates_for_peer &&
        !(path_remote(conn->endpoint, &conn->path)->flags & RAIL_WORKS))
        migrate(conn);
    if (apm->is_loaded && !apm->is_armed && apm->arming_packets < MAX_ARMING_PACKETS) {
        apm->arming_packets++;
        send_arming_packet(conn);
        unfinished = true;
    }
    if (apm->is_armed && path_equal(&apm->path, &conn->pair->path)) {
        /* A probe shows that the way home works now; the answer starts the move. */
        if (transport_now(conn->adapter->transport) - apm->migrated_at >= APM_RETURN_DELAY)
            probe(conn, &apm->path);
        unfinished = true;
    }
    return (!apm->is_proposed && visit_better(conn, loaded_score(conn), probe)) || unfinished;
}

bool apm_run_round(struct endpoint *endpoint)
{
    bool unfinished = false;

    FOR_EACH_PAIR (pair, endpoint) {
        if (!rail_pair_is_ready(pair))
            continue;
        if (role_of(pair->conn)->leads(pair->conn))
            unfinished |= lead_round(pair->conn);
        else if (!(path_remote(endpoint, &pair->conn->path)->flags & RAIL_WORKS))
            synchronise(pair->conn);
    }
    return unfinished;
}

static void send_paths(struct conn *conn, enum control_type type, const struct path *current,
                       const struct path *next)
{
    send_control(
        conn->endpoint,
        &(struct control){.type = type, .apm = {le32toh(conn->peer_key), *current, *next}});
}

static void take_answered_path(struct conn *conn, const struct path *path)
{
    struct apm_state *apm = apm_of(conn);
    uint64_t away = transport_now(conn->adapter->transport) - apm->migrated_at;

    if (apm->is_proposed || alt_path_score(conn, path) == 0)
        return;
    synchronise(conn);
    if (alt_path_score(conn, path) > loaded_score(conn)) {
        apm->is_proposed = true;
        send_paths(conn, CONTROL_APM_LOAD, &conn->path, path);
    } else if (path_equal(path, &conn->pair->path) && path_equal(path, &apm->path) &&
               away >= APM_RETURN_DELAY) {
        migrate(conn);
    }
}

void apm_take_answered_path(struct endpoint *endpoint, const struct path *path)
{
    FOR_EACH_PAIR (pair, endpoint)
        if (rail_pair_is_ready(pair) && role_of(pair->conn)->leads(pair->conn))
            take_answered_path(pair->conn, path);
}

/* If either end has migrated since `current` was sent, this fails and the leader starts again. */
static bool load_agreed(struct conn *conn, const struct path *current, const struct path *next)
{
    synchronise(conn);
    return path_equal(current, &conn->path) && load(conn, next);
}

/* A shared receive QP has a path of its own, which only the adapter knows. */
static bool load_recv_qp(struct conn *conn, const struct path *current, const struct path *next)
{
    const struct endpoint *endpoint = conn->endpoint;
    struct apm_status status;

    if (!path_is_usable(endpoint, current) || !path_is_usable(endpoint, next) ||
        path_local(endpoint, next)->adapter != conn->adapter->index ||
        !(path_local(endpoint, next)->flags & RAIL_MIGRATES) ||
        apm_query(conn->recv_qp, &status) != 0 ||
        !path_is_at(conn->endpoint, current, &status.path))
        return false;
    return conn->loaded_recv_qp = load_on(conn, conn->recv_qp, next);
}

static struct conn *only_conn(struct send_queue *queue)
{
    return LIST_FIRST(&queue->conns);
}

/* A process also leads its connection to itself. */
static bool has_lower_name(struct conn *conn)
{
    return conn->adapter->transport->name <= endpoint_name(conn->endpoint);
}

static struct conn *elect_leader(struct send_queue *queue)
{
    for (struct conn *conn = LIST_FIRST(&queue->conns); conn && !queue->apm.leader;
         conn = LIST_NEXT(conn, queue_entry))
        if (conn_is_usable(conn))
            queue->apm.leader = conn;
    return queue->apm.leader;
}

static bool is_elected(struct conn *conn)
{
    return elect_leader(conn->queue) == conn;
}

static const struct apm_role *role_of(const struct conn *conn)
{
    static const struct apm_role own = {.offers_in_handshake = true,
                                        .agent_of = only_conn,
                                        .leads = has_lower_name,
                                        .load_for_leader = load_agreed};
    static const struct apm_role shared = {.migrates_for_peer = true,
                                           .agent_of = elect_leader,
                                           .leads = is_elected,
                                           .load_for_leader = load_recv_qp};

    return conn->type->shares_qps ? &shared : &own;
}

void apm_receive_control(struct endpoint *endpoint, const struct control *control)
{
    struct conn *conn = conn_find(endpoint, control->apm.conn);
    const struct path *current = &control->apm.current, *next = &control->apm.next;

    if (!conn || conn->state == CONN_OFFERED || conn->has_failed)
        return;
    if (control->type == CONTROL_APM_LOAD) {
        bool loaded = role_of(conn)->load_for_leader(conn, current, next);

        /* No path is its own alternate, so that is a refusal. */
        send_paths(conn, CONTROL_APM_LOADED, current, loaded ? next : current);
        return;
    }

    bool loaded = load_agreed(conn, current, next);
    apm_of(conn)->is_proposed = false;
    send_arming_packet(conn);
    if (loaded)
        path_search_restart(endpoint);
    else
        path_search_schedule(endpoint);
}
