/* Which port of the client to try with which of the server, and what their addresses rule out. */
#ifndef BTL_PINGPONG_DIAGNOSE_PAIRING_H
#define BTL_PINGPONG_DIAGNOSE_PAIRING_H

#include "btl/pingpong/base/host.h"

struct port_pair {
    unsigned index[SIDE_COUNT];
    const struct host_port *ends[SIDE_COUNT];
    /* CAUSE_NONE, or the likely cause if the pair does not work. */
    enum cause obstacle;
};

/* Lists every pair of working ports, the most promising first. Returns how many. */
unsigned port_pairs_sort(const struct host *const hosts[SIDE_COUNT],
                         struct port_pair pairs[MAX_RAILS * MAX_RAILS]);

/*
 * Ports in different subnets may have a route, and are worth a try. Other obstacles rule a pair
 * out.
 */
static inline bool pair_is_hopeless(const struct port_pair *pair)
{
    return pair->obstacle && pair->obstacle != CAUSE_NO_COMMON_SUBNET;
}

#endif
