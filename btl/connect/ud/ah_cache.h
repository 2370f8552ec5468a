/*
 * Address handles (AHs) for datagrams. On RoCE, creating one looks up the neighbour, and blocks for
 * a second if that is dead. So AHs are kept, and rdma_cm looks up a doubtful neighbour beforehand.
 */
#ifndef BTL_CONNECT_UD_AH_CACHE_H
#define BTL_CONNECT_UD_AH_CACHE_H

#include "btl/conn/connector.h"
#include "btl/peer/path.h"

/* An endpoint's part. */
SLIST_HEAD(ah_list, ah_entry);

struct ah_cache {
    struct ah_list retired[MAX_RAILS]; /* a posted send may still use these */
    uint64_t failed_at, failure_cost;  /* of the last AH that could not be created */
    bool lacks_cm;
};

/* Returns NULL if there can be no AH just now. */
struct ibv_ah *ah_cache_get(struct endpoint *endpoint, const struct path *path,
                            enum path_trust trust);
/* Retires the AHs that a change of the rail's port has made wrong. */
void ah_cache_review(struct endpoint *endpoint, const struct rail *rail, const struct port *before);
/* Retires the AHs from the rail to one of the peer's, or to EVERY_REMOTE_RAIL. */
void ah_cache_forget(struct endpoint *endpoint, const struct rail *rail, unsigned remote_rail);
/* The rail has no send outstanding. */
void ah_cache_destroy_retired(struct rail *rail);

#endif
