/* What the component does only because of a fault in Open MPI. Each file names the versions. */
#ifndef BTL_MCA_WORKAROUNDS_WORKAROUNDS_H
#define BTL_MCA_WORKAROUNDS_WORKAROUNDS_H

#include "btl/mca/btl_verbs.h"

#pragma GCC visibility push(hidden)

/*
 * dynamic_window.c: must see each transfer before it starts. Changes the operand of two additions
 * that osc/rdma makes to its own lock.
 */
void dynamic_window_follow(const struct mca_btl_base_endpoint_t *peer,
                           const mca_btl_base_registration_handle_t *remote_handle,
                           struct transfer *transfer);

/* single_host.c: whether to serve a compare-and-swap that comes without a remote handle. */
bool single_host_swap_is_ours(uint64_t address);

#pragma GCC visibility pop

#endif
