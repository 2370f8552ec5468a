/* The ways from a rail of ours to a rail of a peer's: which exist, and which are better. */
#ifndef BTL_PEER_PATH_H
#define BTL_PEER_PATH_H

#include "btl/peer/endpoint.h"

enum {
    MAX_PATHS_FROM_RAIL = MAX_RAILS * PORT_MAX_GIDS * PORT_MAX_GIDS,
    PATH_TEXT_SIZE = 2 * ENDPOINT_TEXT_SIZE
};

static inline const struct rail_address *path_local(const struct endpoint *endpoint,
                                                    const struct path *path)
{
    return &devices_of(endpoint->transport)->address->rails[path->local_rail].address;
}

static inline const struct rail_address *path_remote(const struct endpoint *endpoint,
                                                     const struct path *path)
{
    ASSERT(path->remote_rail < endpoint->address->rail_count);
    return &endpoint->address->rails[path->remote_rail].address;
}

static inline uint32_t path_speed(const struct endpoint *endpoint, const struct path *path)
{
    return MIN(path_local(endpoint, path)->megabits, path_remote(endpoint, path)->megabits);
}

static inline enum rail_drain path_drain(const struct endpoint *endpoint, const struct path *path)
{
    return MAX(path_local(endpoint, path)->drain, path_remote(endpoint, path)->drain);
}

/* Whether the addresses allow a path between two ports that work, and are not drained. */
bool paths_avoid_drains(const struct endpoint *endpoint);
/* Every path that the addresses allow. Only an answer shows that a path works. */
unsigned paths_from(const struct endpoint *endpoint, unsigned local_rail,
                    struct path paths[MAX_PATHS_FROM_RAIL]);
/* A higher score is better. Both ends give a path the same score. */
uint64_t path_score(const struct endpoint *endpoint, const struct path *path);
/* Why `path` was passed over for `chosen`. */
const char *path_drawback(const struct endpoint *endpoint, const struct path *path,
                          const struct path *chosen);
const char *path_describe(const struct endpoint *endpoint, const struct path *path,
                          char text[PATH_TEXT_SIZE]);
/* The lane does not count. */
bool path_equal(const struct path *path, const struct path *other);
/* Whether a QP that reports this address runs on the InfiniBand path. */
bool path_is_at(const struct endpoint *endpoint, const struct path *path,
                const struct ibv_ah_attr *actual);
bool path_in_one_subnet(const struct endpoint *endpoint, const struct path *path);
/* The worse of the two rails' roles. */
enum rail_role path_role(const struct endpoint *endpoint, const struct path *path);
/* How many further connections on the path we want for large transfers. */
unsigned path_stripe_qps(const struct endpoint *endpoint, const struct path *path);
/* Both rails exist, and ours works and has the path's GID. Safe for a path that a peer sent. */
bool path_is_usable(const struct endpoint *endpoint, const struct path *path);
/* Whether the peer's port works, and no longer has the path's GID. */
bool path_is_disowned(const struct endpoint *endpoint, const struct path *path);
/* Whether what was set up for `path` when its local port was `before` now points elsewhere. */
bool path_has_moved(const struct path *path, const struct rail *rail, const struct port *before);

static inline struct ibv_ah_attr path_ah_attr(const struct endpoint *endpoint,
                                              const struct path *path)
{
    return rail_ah_attr(rail_at(endpoint->transport, path->local_rail), path,
                        path_remote(endpoint, path));
}

#endif
