/* Open MPI's headers, and every difference between its series 4.1 and 5.0. Include this first. */
#ifndef BTL_MCA_COMPAT_H
#define BTL_MCA_COMPAT_H

#include <opal_config.h>

#include <opal/mca/base/mca_base_pvar.h>
#include <opal/mca/base/mca_base_vari.h>
#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>
#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/proc.h>

#include "common/util.h"

/* Runs on a thread of the runtime's. `bytes` is NULL if nothing was found. */
typedef void compat_found_callback(const void *bytes, size_t length);

#if BTL_VERSION >= 330

#include <ompi/proc/proc.h>
#include <opal/mca/pmix/pmix-internal.h>

#define COMPAT_SERIES "5"
#define COMPAT_SYMBOL_OF_OTHER_SERIES "opal_pmix"
#define COMPAT_MODEX_SCOPE PMIX_GLOBAL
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

static inline unsigned compat_job_size(void)
{
    return opal_process_info.num_procs;
}

/* Under ULFM, whether the runtime or a peer has reported it dead. */
static inline bool compat_is_dead(opal_process_name_t name UNUSED)
{
#if OPAL_ENABLE_FT_MPI
    const ompi_proc_t *proc = (ompi_proc_t *)opal_proc_for_name(name);

    return proc && !proc->proc_active;
#else
    return false;
#endif
}

static inline void compat_abort(const char *reason)
{
    PMIx_Abort(1, reason, NULL, 0);
}

static inline void compat_ignore_status(pmix_status_t status UNUSED, void *argument UNUSED)
{
}

static inline void compat_publish(char *key, void *bytes, size_t length)
{
    static pmix_info_t info; /* may be read until the runtime answers */

    PMIx_Load_key(info.key, key);
    info.value = (pmix_value_t){.type = PMIX_BYTE_OBJECT, .data.bo = {bytes, length}};
    PMIx_Publish_nb(&info, 1, compat_ignore_status, NULL);
}

static inline void compat_found(pmix_status_t status, pmix_pdata_t found[], size_t count,
                                void *callback)
{
    bool valid = status == PMIX_SUCCESS && count > 0 && found->value.type == PMIX_BYTE_OBJECT;

    ((compat_found_callback *)callback)(valid ? found->value.data.bo.bytes : NULL,
                                        valid ? found->value.data.bo.size : 0);
}

static inline bool compat_look_up(char *key, compat_found_callback *callback)
{
    char *keys[] = {key, NULL};

    return PMIx_Lookup_nb(keys, NULL, 0, compat_found, callback) == PMIX_SUCCESS;
}

#else

#include <opal/mca/pmix/pmix.h>

#define COMPAT_SERIES "4.1"
#define COMPAT_SYMBOL_OF_OTHER_SERIES "mca_btl_base_am_rdma_init"
#define COMPAT_MODEX_SCOPE OPAL_PMIX_GLOBAL
#define COMPAT_DYNAMIC_WINDOWS_DEADLOCK (OPAL_RELEASE_VERSION >= 1 && OPAL_RELEASE_VERSION <= 4)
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

static inline unsigned compat_job_size(void)
{
    opal_process_name_t job = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = OPAL_VPID_WILDCARD};
    uint32_t size = 0, *result = &size;
    int status;

    OPAL_MODEX_RECV_VALUE_OPTIONAL(status, OPAL_PMIX_JOB_SIZE, &job, &result, OPAL_UINT32);
    return status == OPAL_SUCCESS ? size : 0;
}

static inline bool compat_is_dead(opal_process_name_t name UNUSED)
{
    return false;
}

static inline void compat_abort(const char *reason)
{
    opal_pmix.abort(1, reason, NULL);
}

static inline void compat_publish(char *key, void *bytes, size_t length)
{
    opal_list_t values;
    opal_value_t value;

    if (!opal_pmix.publish_nb)
        return;
    OBJ_CONSTRUCT(&values, opal_list_t);
    OBJ_CONSTRUCT(&value, opal_value_t);
    value.key = key;
    value.type = OPAL_BYTE_OBJECT;
    value.data.bo = (opal_byte_object_t){.size = (int32_t)length, .bytes = bytes};
    opal_list_append(&values, &value.super);
    /* It copies the value. Ours is not destructed, which would free what it only borrows. */
    opal_pmix.publish_nb(&values, NULL, NULL);
}

/* In workarounds/pmix_lookup.c. */
bool compat_look_up(char *key, compat_found_callback *callback);

#endif

#endif
