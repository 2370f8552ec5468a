/*
 * Address handles for datagrams. On RoCE, making one looks up the neighbour, and blocks for a
 * second if that is dead. So handles are kept, and a doubtful neighbour is looked up beforehand.
 */
#ifndef BTL_CONNECT_UD_AH_CACHE_H
#define BTL_CONNECT_UD_AH_CACHE_H

#include "btl/peer/path.h"

/* A cached address handle, or NULL if there can be none just now. */
struct ibv_ah *path_handle(struct endpoint *endpoint, const struct path *path,
                           enum path_trust trust);
void path_handles_review(struct endpoint *endpoint, const struct rail *rail,
                         const struct port *before);
void path_handles_forget_remote(struct endpoint *endpoint, unsigned remote_rail);
/* Frees them if that costs nothing later, as on InfiniBand. */
void path_handles_trim(struct endpoint *endpoint);
void path_handles_free(struct endpoint *endpoint);
void path_handles_destroy_retired(struct rail *rail);

#endif
