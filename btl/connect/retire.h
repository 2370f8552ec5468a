/*
 * Leaving a port that is being drained, at either end, in good order. The drain travels in the
 * rail's address. Each end then does this for each connection on such a path:
 *
 *  1. It waits for a connection on another path, which path_search.c seeks. A forced drain does
 * not.
 *  2. It gives the connection no more RDMA. If that is the primary one, new messages wait until the
 *     old ones are acknowledged, and then go another way. So nothing needs a replay.
 *  3. Once its own work on the connection has finished, it sends RETIRE there.
 *  4. When both ends have, it closes the connection. That is repair.c's step 1, so whatever a fault
 *     or an undo has put on the connection meanwhile is still replayed.
 */
#ifndef BTL_CONNECT_RETIRE_H
#define BTL_CONNECT_RETIRE_H

#include "btl/conn/conn.h"

/* An endpoint's part. In one word, or every endpoint would take another area. */
struct retirement {
    uint64_t pause_ends_at : 63;
    bool is_under_way : 1;
};

/* Why a connection on a drained path is still there, from the least lasting reason to the most. */
enum retire_obstacle {
    OBSTACLE_TRAFFIC,
    OBSTACLE_PEER,
    OBSTACLE_NO_ANSWER,
    OBSTACLE_ATOMICS,
    OBSTACLE_ONLY_PATH,
};

/* Called in each round of the search for paths. Returns whether more rounds are needed. */
bool retire_run_round(struct endpoint *endpoint);
/* From the run queue. */
void retire_run(struct endpoint *endpoint);
void retire_receive(struct conn *conn);
enum retire_obstacle retire_obstacle_of(const struct conn *conn);

#endif
