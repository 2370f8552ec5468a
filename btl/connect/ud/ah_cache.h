/*
 * Address handles for datagrams. On RoCE, making one looks up the neighbour, and blocks for a
 * second if that is dead. So handles are kept, and a doubtful neighbour is looked up beforehand.
 */
#ifndef BTL_CONNECT_UD_AH_CACHE_H
#define BTL_CONNECT_UD_AH_CACHE_H

#include "btl/peer/path.h"

/* A cached address handle, or NULL if there can be none just now. */
struct ibv_ah *ah_cache_get(struct endpoint *endpoint, const struct path *path,
                            enum path_trust trust);
void ah_cache_review(struct endpoint *endpoint, const struct rail *rail, const struct port *before);
void ah_cache_forget_remote(struct endpoint *endpoint, unsigned remote_rail);
/* Frees them if that costs nothing later, as on InfiniBand. */
void ah_cache_trim(struct endpoint *endpoint);
void ah_cache_free(struct endpoint *endpoint);
void ah_cache_destroy_retired(struct rail *rail);

#endif
