#include "btl/status/waits.h"

#include "btl/connect/outage.h"
#include "btl/connect/rail_pair.h"
#include "btl/message/send.h"
#include "btl/peer/peer_table.h"
#include "btl/rma/atomic_requester.h"

/* These bound the time that a look takes from the job, however large the job or its queues. */
enum { ENDPOINTS_IN_LOOK = 256, MOST_COUNTED = 1000 };

static const struct outage *outage_in(const struct endpoint *endpoint)
{
    return endpoint_part(endpoint, PART_OUTAGE);
}

static unsigned count_queued(const struct endpoint *endpoint)
{
    unsigned count = 0;

    for (const struct send_request *send = STAILQ_FIRST(&backlog_of(endpoint)->queued);
         send && count < MOST_COUNTED; send = STAILQ_NEXT(send, entry))
        count++;
    return count;
}

static unsigned count_frags(const struct rdma_frag_list *list, unsigned most)
{
    unsigned count = 0;

    for (const struct rdma_frag *frag = STAILQ_FIRST(list); frag && count < most;
         frag = STAILQ_NEXT(frag, entry))
        count++;
    return count;
}

static unsigned count_transfers(const struct endpoint *endpoint, unsigned most)
{
    const struct transfer_queues *queues = transfers_of(endpoint);
    unsigned count = count_frags(&queues->waiting, most) +
                     count_frags(&queues->awaiting_stop, most) + queues->awaiting_reply_count;
    const struct conn *conn;

    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry)
        count += conn->rdma.count;
    if (requester_of(endpoint))
        count += requester_of(endpoint)->unanswered.count;
    return MIN(count, most);
}

static bool has_messages(const struct endpoint *endpoint)
{
    return send_unacked_count(endpoint) > 0 || send_has_queued(endpoint);
}

static bool is_awaited(const struct endpoint *endpoint)
{
    return endpoint && !endpoint_is_over(endpoint) &&
           (has_messages(endpoint) || outage_in(endpoint)->waiting_since ||
            count_transfers(endpoint, 1) > 0);
}

/* A peer's adapter serves RDMA while the peer computes, so that must not hide a stuck message. */
static uint32_t mark_of(const struct endpoint *endpoint)
{
    uint32_t mark = tx_of(endpoint)->acknowledged;
    const struct conn *conn;

    if (has_messages(endpoint))
        return mark;
    SLIST_FOREACH (conn, &conn_set_of(endpoint)->ready, ready_entry)
        mark += conn->rdma.count > 0 ? conn->last_posted : 0;
    return mark + rx_of(endpoint)->expected +
           (requester_of(endpoint) ? requester_of(endpoint)->psn : 0);
}

static void drop_finished(struct waits *waits, struct transport *transport)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < waits->count; i++) {
        const struct endpoint *endpoint = peer_table_find(transport, waits->items[i].name);

        if (is_awaited(endpoint) && mark_of(endpoint) == waits->items[i].mark)
            waits->items[kept++] = waits->items[i];
    }
    waits->count = kept;
}

static void add_if_new(struct waits *waits, const struct endpoint *endpoint, uint64_t now)
{
    for (unsigned i = 0; i < waits->count; i++)
        if (waits->items[i].name == endpoint_name(endpoint))
            return;
    waits->items[waits->count++] = (struct wait){endpoint_name(endpoint), now, mark_of(endpoint)};
}

void waits_review(struct waits *waits, struct transport *transport)
{
    struct endpoint *first = TAILQ_FIRST(&peers_of(transport)->all);
    struct endpoint *endpoint = peer_table_find(transport, waits->resume_at);
    unsigned left = MIN(peers_of(transport)->count, (unsigned)ENDPOINTS_IN_LOOK);
    uint64_t now = transport_now(transport);

    drop_finished(waits, transport);
    for (; left > 0 && waits->count < MAX_WAITS; left--, endpoint = TAILQ_NEXT(endpoint, entry)) {
        endpoint = endpoint ? endpoint : first;
        if (is_awaited(endpoint))
            add_if_new(waits, endpoint, now);
    }
    waits->resume_at = endpoint ? endpoint_name(endpoint) : 0;
}

static const char *connection_state(const struct endpoint *endpoint)
{
    if (primary_conn_of(endpoint))
        return outage_in(endpoint)->atomic_waiting_since ? "lost" : "ready";
    return conn_set_of(endpoint)->was_connected ? "lost" : "none";
}

/* The primary connection's path, or else the last that worked, or else the last that was tried. */
static const struct path *path_of_interest(const struct endpoint *endpoint)
{
    const struct rail_pair *best = NULL;

    if (primary_conn_of(endpoint))
        return &primary_conn_of(endpoint)->path;
    FOR_EACH_PAIR (pair, endpoint)
        if (!best || pair->was_ready > best->was_ready ||
            (pair->was_ready == best->was_ready && pair->changed_at > best->changed_at))
            best = pair;
    return best ? &best->path : NULL;
}

static void record_wait(const struct wait *wait, const struct endpoint *endpoint,
                        struct record *record)
{
    const struct transport *transport = endpoint->transport;
    const struct path *path = path_of_interest(endpoint);
    uint64_t lost_at = outage_in(endpoint)->waiting_since;

    record_open(record, NULL, '{');
    record_number(record, "job", wait->name >> 32);
    record_number(record, "rank", (uint32_t)wait->name);
    record_text(record, "host", endpoint->address->host);
    record_text(record, "connection", connection_state(endpoint));
    if (path) {
        record_text(record, "local_port", rail_name(rail_at(transport, path->local_rail)));
        record_text(record, "remote_port", endpoint->address->rails[path->remote_rail].name);
    }
    record_number(record, "unacknowledged", send_unacked_count(endpoint));
    record_number(record, "queued", count_queued(endpoint));
    record_number(record, "transfers", count_transfers(endpoint, MOST_COUNTED));
    record_number(record, "waited_us",
                  transport_now(transport) - (lost_at ? MIN(lost_at, wait->since) : wait->since));
    record_close(record, '}');
}

void waits_record(const struct waits *waits, struct transport *transport, struct record *record)
{
    for (unsigned i = 0; i < waits->count && record_has_room(record); i++) {
        const struct endpoint *endpoint = peer_table_find(transport, waits->items[i].name);

        if (endpoint)
            record_wait(&waits->items[i], endpoint, record);
    }
}
