/* Choosing the connection for each fragment that waits, striping over several, and posting. */
#ifndef BTL_RMA_RDMA_H
#define BTL_RMA_RDMA_H

#include "btl/rma/transfer.h"

/* A transfer of this length is worth connecting every rail for. */
enum { STRIPE_FROM = 128 * KIB };

/* Posts the fragments that wait, in order, as far as there is room. */
void rdma_flush(struct endpoint *endpoint);

#endif
