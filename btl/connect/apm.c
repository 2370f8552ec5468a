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
enum { MAX_ARMING_PACKETS = 16 };

static bool leads(struct conn *conn)
{
    if (conn->xrc.send_qp)
        return xrc_send_leader(conn->xrc.send_qp) == conn;
    return conn->adapter->transport->name < endpoint_name(conn->endpoint);
}

/* How good `path` is as the alternate; 0 if it cannot be one. Safe for a path that a peer sent. */
static unsigned alt_path_score(const struct conn *conn, const struct path *path)
{
    const struct endpoint *endpoint = conn->endpoint;
    const struct path *current = &conn->path;

    if (!path_is_usable(endpoint, path) || path_equal(path, current))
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
    return conn->alternate->is_loaded ? alt_path_score(conn, &conn->alternate->path) : 0;
}

/* Calls `visit` on each path that would be a better alternate than `least`. */
static bool visit_better(struct conn *conn, unsigned least,
                         void (*visit)(struct conn *, const struct path *))
{
    const struct transport *transport = conn->adapter->transport;
    struct path paths[MAX_PATHS_FROM_RAIL];
    bool any = false;

    for (unsigned rail = 0; rail < transport->rail_count; rail++) {
        unsigned count = transport->rails[rail].published->address.flags & RAIL_MIGRATES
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
    struct apm_state *alternate = conn->alternate;

    if (!alternate->is_proposed ||
        alt_path_score(conn, path) > alt_path_score(conn, &alternate->path))
        alternate->path = *path;
    alternate->is_proposed = true;
}

void apm_propose(struct conn *conn)
{
    if (conn->xrc.send_qp)
        return;
    /* The channel's MTU is not settled yet, and will be no more than the peer's. */
    conn->mtu = MIN(conn->mtu, path_remote(conn->endpoint, &conn->path)->mtu);
    visit_better(conn, 0, propose_if_best);
}

static bool load_on(const struct conn *conn, struct ibv_qp *qp, const struct path *path)
{
    const struct rail *rail = &conn->adapter->transport->rails[path->local_rail];
    struct ibv_ah_attr attributes = path_attributes(conn->endpoint, path);

    return apm_load(qp, &attributes, rail->port.pkey_index, conn->timeout) == 0;
}

static bool load(struct conn *conn, const struct path *path)
{
    struct apm_state *alternate = conn->alternate;

    if (alt_path_score(conn, path) == 0)
        return false;
    alternate->is_loaded = load_on(conn, conn->qp, path);
    alternate->is_armed = false;
    alternate->arming_packets = 0;
    alternate->path = *path;
    return alternate->is_loaded;
}

void apm_load_offered(struct conn *conn, const struct conn_params *params)
{
    conn->own_alternate.is_proposed = false;
    if (params->has_alternate)
        load(conn, &params->alternate);
}

static bool runs_on(const struct conn *conn, const struct path *path,
                    const struct ibv_ah_attr *actual)
{
    return actual->port_num == conn->adapter->transport->rails[path->local_rail].number &&
           actual->dlid == path_remote(conn->endpoint, path)->lid + path->lid_offset;
}

static void set_path(struct conn *conn, const struct path *path)
{
    struct rail *rail = &conn->adapter->transport->rails[path->local_rail];

    if (conn->state == CONN_READY) {
        conn->rail->connections--;
        rail->connections++;
    }
    conn->rail = rail;
    conn->path = *path;
    path_search_restart(conn->endpoint);
}

static void move_to(struct conn *conn, const struct path *path)
{
    struct transport *transport = conn->adapter->transport;
    struct xrc_send_qp *send_qp = conn->xrc.send_qp;
    struct conn *each;
    char ends[ENDPOINT_TEXT_SIZE];

    if (send_qp) {
        send_qp->path = *path;
        LIST_FOREACH (each, &send_qp->conns, xrc.entry)
            if (each->state != CONN_OFFERED)
                set_path(each, path);
    } else {
        set_path(conn, path);
    }
    conn->alternate->migrated_at = transport_now(transport);
    transport->counters[COUNTER_MIGRATIONS]++;
    transport_report(transport, "the connection between %s migrated to this path, LID offset %u.",
                     endpoint_describe(conn->endpoint, path, ends), path->lid_offset);
}

/* Any packet arms the queue pair, shows the peer a migration, or has lost packets sent again. */
static void send_arming_packet(struct conn *conn)
{
    send_unsequenced(conn, &(struct control){.type = CONTROL_ACK}, false);
}

/* The adapter migrates without asking, and its event may be late: so ask before every decision. */
static void synchronise(struct conn *conn)
{
    struct apm_state *alternate = conn->alternate;
    struct apm_status status;

    if (!alternate->is_loaded || apm_query(conn->qp, &status) != 0)
        return;
    alternate->is_armed = status.armed;
    if (runs_on(conn, &conn->path, &status.path) || !runs_on(conn, &alternate->path, &status.path))
        return;
    alternate->is_loaded = alternate->is_armed = false;
    move_to(conn, &alternate->path);
}

static void migrate(struct conn *conn)
{
    if (!conn->alternate->is_armed || loaded_score(conn) == 0 || apm_migrate(conn->qp) != 0)
        return;
    conn->alternate->is_loaded = conn->alternate->is_armed = false;
    move_to(conn, &conn->alternate->path);
    send_arming_packet(conn);
}

void apm_note_migration(struct conn *conn)
{
    if (conn->state == CONN_DRAINING)
        return;
    synchronise(conn);
    send_arming_packet(conn);
}

void apm_note_recv_qp_migration(struct conn *conn)
{
    conn->adapter->transport->counters[COUNTER_MIGRATIONS] += conn->xrc.loaded_recv_qp;
    conn->xrc.loaded_recv_qp = false;
}

void apm_review_port(struct conn *conn, const struct rail *rail, const struct port *before)
{
    if (!adapter_is_open(conn->adapter) || conn->state == CONN_OFFERED)
        return;
    synchronise(conn);
    if (conn->alternate->is_loaded && path_has_moved(&conn->alternate->path, rail, before))
        conn->alternate->is_loaded = false;
    if (!rail_works(conn->rail) || path_has_moved(&conn->path, rail, before))
        migrate(conn);
}

void apm_forget_remote(struct endpoint *endpoint, unsigned remote_rail)
{
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry)
        if (pair->conn && pair->conn->alternate->path.remote_rail == remote_rail)
            pair->conn->alternate->is_loaded = false;
}

static void probe(struct conn *conn, const struct path *path)
{
    path_search_probe(conn->endpoint, path, PATH_PREFERRED);
}

static bool tend(struct conn *conn)
{
    struct apm_state *alternate = conn->alternate;
    bool unfinished = false;

    synchronise(conn);
    /* A receiver cannot start a migration, so its port's failure reaches a trunk only as news. */
    if (conn->xrc.send_qp && !(path_remote(conn->endpoint, &conn->path)->flags & RAIL_WORKS))
        migrate(conn);
    if (alternate->is_loaded && !alternate->is_armed &&
        alternate->arming_packets < MAX_ARMING_PACKETS) {
        alternate->arming_packets++;
        send_arming_packet(conn);
        unfinished = true;
    }
    if (alternate->is_armed && path_equal(&alternate->path, &conn->pair->path)) {
        /* A probe shows that the way home works now; the answer starts the move. */
        if (transport_now(conn->adapter->transport) - alternate->migrated_at >= RETURN_DELAY)
            probe(conn, &alternate->path);
        unfinished = true;
    }
    return (!alternate->is_proposed && visit_better(conn, loaded_score(conn), probe)) || unfinished;
}

bool apm_run_round(struct endpoint *endpoint)
{
    bool unfinished = false;
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry) {
        if (!rail_pair_is_ready(pair))
            continue;
        if (leads(pair->conn))
            unfinished |= tend(pair->conn);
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
        &(struct control){.type = type, .alternate = {le32toh(conn->peer_key), *current, *next}});
}

static void take_answered_path(struct conn *conn, const struct path *path)
{
    struct apm_state *alternate = conn->alternate;
    uint64_t away = transport_now(conn->adapter->transport) - alternate->migrated_at;

    if (alternate->is_proposed || alt_path_score(conn, path) == 0)
        return;
    synchronise(conn);
    if (alt_path_score(conn, path) > loaded_score(conn)) {
        alternate->is_proposed = true;
        send_paths(conn, CONTROL_APM_LOAD, &conn->path, path);
    } else if (path_equal(path, &conn->pair->path) && path_equal(path, &alternate->path) &&
               away >= RETURN_DELAY) {
        migrate(conn);
    }
}

void apm_take_answered_path(struct endpoint *endpoint, const struct path *path)
{
    struct rail_pair *pair;

    SLIST_FOREACH (pair, &contact_of(endpoint)->pairs, entry)
        if (rail_pair_is_ready(pair) && leads(pair->conn))
            take_answered_path(pair->conn, path);
}

/* If either end has migrated since `current` was sent, this fails and the leader starts again. */
static bool load_agreed(struct conn *conn, const struct path *current, const struct path *next)
{
    synchronise(conn);
    return path_equal(current, &conn->path) && load(conn, next);
}

/* The receiver of the peer's trunk has a path of its own, which only the adapter knows. */
static bool load_recv_qp(struct conn *conn, const struct path *current, const struct path *next)
{
    const struct endpoint *endpoint = conn->endpoint;
    struct apm_status status;

    if (!path_is_usable(endpoint, current) || !path_is_usable(endpoint, next) ||
        path_local(endpoint, next)->adapter != conn->adapter->index ||
        !(path_local(endpoint, next)->flags & RAIL_MIGRATES) ||
        apm_query(conn->recv_qp, &status) != 0 || !runs_on(conn, current, &status.path))
        return false;
    return conn->xrc.loaded_recv_qp = load_on(conn, conn->recv_qp, next);
}

void apm_receive_control(struct endpoint *endpoint, const struct control *control)
{
    struct conn *conn = conn_find(endpoint, control->alternate.conn);
    const struct path *current = &control->alternate.current, *next = &control->alternate.next;

    if (!conn || conn->state == CONN_OFFERED || conn->state == CONN_DRAINING)
        return;
    if (control->type == CONTROL_APM_LOAD) {
        bool loaded = (conn->xrc.send_qp ? load_recv_qp : load_agreed)(conn, current, next);

        /* No path is its own alternate, so that is a refusal. */
        send_paths(conn, CONTROL_APM_LOADED, current, loaded ? next : current);
        return;
    }

    bool loaded = load_agreed(conn, current, next);
    conn->alternate->is_proposed = false;
    send_arming_packet(conn);
    if (loaded)
        path_search_restart(endpoint);
    else
        path_search_schedule(endpoint);
}
