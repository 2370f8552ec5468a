/* Buffers on a GPU or another accelerator. Only Open MPI 5 can tell them, and copy them. */
#ifndef BTL_MCA_MEMORY_DEVICE_H
#define BTL_MCA_MEMORY_DEVICE_H

#include "btl/mca/base/compat.h"

/* If the process has an accelerator, wraps the module's functions that are given its memory. */
void device_start(void);
void device_stop(void);
/* Without the lock, in place of a transfer's callback. Frees the host buffer, if there is one. */
void device_drop_transfer(mca_btl_base_rdma_completion_fn_t callback, void *data);

#endif
