#include "btl/status/drain.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "btl/connect/rail_pair.h"
#include "btl/connect/retire.h"
#include "btl/status/state_file.h"

const char *rail_guid(const struct rail *rail, char text[GUID_TEXT_SIZE])
{
    snprintf(text, GUID_TEXT_SIZE, "%016" PRIx64,
             (uint64_t)be64toh(rail->adapter->abilities.attributes.node_guid));
    return text;
}

/* A virtual function may have no GUID. */
static bool has_request(int folder, const struct rail *rail, const char *suffix)
{
    const struct adapter *adapter = rail->adapter;
    char guid[GUID_TEXT_SIZE], name[NAME_MAX];

    snprintf(name, sizeof name, "drain-%s-%u%s",
             adapter->abilities.attributes.node_guid ? rail_guid(rail, guid) : adapter->name,
             rail->number, suffix);
    return faccessat(folder, name, F_OK, 0) == 0;
}

static void read_requests_of(const struct transport *transport, uid_t user,
                             enum rail_drain drains[MAX_RAILS])
{
    int folder = status_folder_open(transport->config.status_dir, user);

    if (folder < 0)
        return;
    FOR_EACH_RAIL (rail, transport) {
        if (has_request(folder, rail, ".force"))
            drains[rail->index] = DRAIN_FORCED;
        else if (!drains[rail->index] && has_request(folder, rail, ""))
            drains[rail->index] = DRAIN_ASKED;
    }
    close(folder);
}

void drain_read_requests(const struct transport *transport, enum rail_drain drains[MAX_RAILS])
{
    for (unsigned i = 0; i < MAX_RAILS; i++)
        drains[i] = DRAIN_NONE;
    if (!transport->config.status_dir[0])
        return;
    read_requests_of(transport, 0, drains);
    if (geteuid() != 0)
        read_requests_of(transport, geteuid(), drains);
}

/* The connection on the rail that will stay the longest, or NULL. */
static const struct conn *find_holder(const struct rail *rail, enum retire_obstacle *obstacle)
{
    const struct transport *transport = rail->adapter->transport;
    const struct conn *holder = NULL, *conn;

    *obstacle = OBSTACLE_TRAFFIC;
    TAILQ_FOREACH (conn, &conns_of(transport)->draining, draining_entry)
        if (conn->rail == rail)
            holder = conn;
    if (rail->connections == 0)
        return holder;
    FOR_EACH_ENDPOINT (endpoint, transport) {
        FOR_EACH_PAIR (pair, endpoint) {
            conn = pair->conn;
            if (conn && conn->rail == rail && conn->state == CONN_READY &&
                retire_obstacle_of(conn) >= *obstacle) {
                *obstacle = retire_obstacle_of(conn);
                holder = conn;
            }
        }
    }
    return holder;
}

void drain_record(const struct rail *rail, struct record *record)
{
    static const char *const reasons[] = {[OBSTACLE_TRAFFIC] = "traffic",
                                          [OBSTACLE_PEER] = "peer",
                                          [OBSTACLE_NO_ANSWER] = "no-answer",
                                          [OBSTACLE_ATOMICS] = "atomics",
                                          [OBSTACLE_ONLY_PATH] = "only-path"};
    enum retire_obstacle obstacle;

    if (!rail->drain)
        return;
    record_text(record, "drain", rail->drain == DRAIN_FORCED ? "forced" : "asked");

    const struct conn *holder = find_holder(rail, &obstacle);
    if (!holder)
        return;
    record_text(record, "held_by", reasons[obstacle]);
    record_number(record, "peer_rank", (uint32_t)endpoint_name(holder->endpoint));
    record_text(record, "peer_host", holder->endpoint->address->host);
}
