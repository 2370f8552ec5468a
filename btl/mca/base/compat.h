/* Open MPI's headers, and what differs between 4.1 and the later series. Include this first. */
#ifndef BTL_MCA_BASE_COMPAT_H
#define BTL_MCA_BASE_COMPAT_H

#include <opal_config.h>

#include <opal/mca/base/mca_base_pvar.h>
#include <opal/mca/base/mca_base_vari.h>
#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>
#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/proc.h>

#include "common/util.h"

/* The third number of the running Open MPI's version. The headers may be of another release. */
extern int compat_host_release __attribute__((visibility("hidden")));

#if BTL_VERSION >= 330

#define COMPAT_DYNAMIC_WINDOWS_DEADLOCK false
#define COMPAT_RDMA_FLAGS MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION
#define COMPAT_ON_DEVICE CONVERTOR_ACCELERATOR

static ALWAYS_INLINE void compat_deliver(mca_btl_base_module_t *module,
                                         struct mca_btl_base_endpoint_t *endpoint, uint8_t tag,
                                         mca_btl_base_segment_t *segment)
{
    const mca_btl_active_message_callback_t *trigger = &mca_btl_base_active_message_trigger[tag];
    const mca_btl_base_receive_descriptor_t descriptor = {.endpoint = endpoint,
                                                          .des_segments = segment,
                                                          .des_segment_count = 1,
                                                          .tag = tag,
                                                          .cbdata = trigger->cbdata};

    trigger->cbfunc(module, &descriptor);
}

#else

#define COMPAT_DYNAMIC_WINDOWS_DEADLOCK (compat_host_release >= 1 && compat_host_release <= 4)
#define COMPAT_RDMA_FLAGS 0
#define COMPAT_ON_DEVICE CONVERTOR_CUDA

static ALWAYS_INLINE void compat_deliver(mca_btl_base_module_t *module,
                                         struct mca_btl_base_endpoint_t *endpoint UNUSED,
                                         uint8_t tag, mca_btl_base_segment_t *segment)
{
    const mca_btl_active_message_callback_t *trigger = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_descriptor_t descriptor; /* of which receivers read only the segments */

    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    trigger->cbfunc(module, tag, &descriptor, trigger->cbdata);
}

#endif

#endif
