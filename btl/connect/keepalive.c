#include "btl/connect/keepalive.h"

#include "btl/message/stream.h"
#include "btl/peer/peer_table.h"

enum {
    STEPS_IN_PERIOD = KEEPALIVE_PERIOD / KEEPALIVE_STEP,
    /* Beyond 3,200 peers, the period grows and the cost does not. */
    MOST_VISITS_IN_STEP = 64,
};

static void visit(struct endpoint *endpoint)
{
    struct keepalive *keepalive = endpoint_part(endpoint, PART_KEEPALIVE);
    struct conn *conn = primary_conn_of(endpoint);
    bool has_sent = keepalive->sequence_seen != tx_of(endpoint)->next_sequence;

    keepalive->sequence_seen = tx_of(endpoint)->next_sequence;
    /* Any WR that is under way would find a fault by itself. */
    if (has_sent || !conn || endpoint->state != ENDPOINT_OPEN || endpoint_is_self(endpoint) ||
        !conn_can_flush(conn) || send_queue_is_outstanding(conn->queue, conn->last_signaled))
        return;
    conn_post_probe(conn);
}

void keepalive_step(struct transport *transport, unsigned step)
{
    uint64_t count = peers_of(transport)->count, place = step % STEPS_IN_PERIOD;
    uint64_t visits = count * (place + 1) / STEPS_IN_PERIOD - count * place / STEPS_IN_PERIOD;

    for (visits = MIN(visits, (uint64_t)MOST_VISITS_IN_STEP); visits > 0; visits--)
        visit(peer_table_rotate(transport));
}
