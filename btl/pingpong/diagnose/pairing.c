#include "btl/pingpong/diagnose/pairing.h"

#include <stdlib.h>

enum { PKEY_FULL_MEMBER = 0x8000 };

static enum cause find_obstacle(const struct host_port *client, const struct host_port *server)
{
    enum cause obstacle = CAUSE_NO_COMMON_GID;

    for (unsigned i = 0; i < client->gid_count; i++) {
        for (unsigned j = 0; j < server->gid_count; j++) {
            const struct gid *ours = &client->gids[i], *theirs = &server->gids[j];

            if (ours->kind != theirs->kind)
                continue;
            if ((client->pkey ^ server->pkey) & ~PKEY_FULL_MEMBER ||
                !((client->pkey | server->pkey) & PKEY_FULL_MEMBER))
                return CAUSE_PKEY_MISMATCH;
            /*
             * Link-local addresses share one prefix on every network, so a match between them
             * proves nothing once better addresses have differed.
             */
            if (obstacle == CAUSE_NO_COMMON_SUBNET && ours->kind >= GID_V2_LINK_LOCAL)
                return obstacle;
            if (ours->kind == GID_V1 ||
                same_prefix(&ours->value, &theirs->value,
                            MAX(ours->prefix_length, theirs->prefix_length)))
                return CAUSE_NONE;
            obstacle = CAUSE_NO_COMMON_SUBNET;
        }
    }
    return obstacle;
}

/* Hosts are usually cabled alike, so pairs of ports with the same index come first. */
static int sort_key(const struct port_pair *pair)
{
    int hope = (pair->obstacle != CAUSE_NONE) + pair_is_hopeless(pair) +
               (pair->obstacle == CAUSE_NO_COMMON_GID);
    int shift = (int)(pair->index[SIDE_SERVER] + MAX_RAILS - pair->index[SIDE_CLIENT]) % MAX_RAILS;

    return (hope * MAX_RAILS + shift) * MAX_RAILS + (int)pair->index[SIDE_CLIENT];
}

static int compare_pairs(const void *left, const void *right)
{
    return sort_key(left) - sort_key(right);
}

unsigned port_pairs_sort(const struct host *const hosts[SIDE_COUNT],
                         struct port_pair pairs[MAX_RAILS * MAX_RAILS])
{
    unsigned count = 0;

    for (unsigned i = 0; i < host_working_ports(hosts[SIDE_CLIENT]); i++) {
        for (unsigned j = 0; j < host_working_ports(hosts[SIDE_SERVER]); j++) {
            const struct host_port *client = &hosts[SIDE_CLIENT]->ports[i];
            const struct host_port *server = &hosts[SIDE_SERVER]->ports[j];

            pairs[count++] =
                (struct port_pair){{i, j}, {client, server}, find_obstacle(client, server)};
        }
    }
    qsort(pairs, count, sizeof *pairs, compare_pairs);
    return count;
}
