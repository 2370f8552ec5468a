/* Choosing the connection for each fragment that waits, striping over several, and posting. */
#ifndef BTL_RMA_RDMA_H
#define BTL_RMA_RDMA_H

#include "btl/rma/transfer.h"

/* Posts the fragments that wait, in order, as far as there is room. */
void rdma_flush(struct endpoint *endpoint);
/* The index plus one of the peer's adapter that an atomic waits for a path to, or 0. */
unsigned rdma_blocked_on(const struct endpoint *endpoint);

#endif
