/* Open MPI's headers, and what differs for a PML between the series. Include this first. */
#ifndef BTL_MCA_PML_SERIES_H
#define BTL_MCA_PML_SERIES_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/message/message.h>
#include <ompi/runtime/mpiruntime.h>
#include <ompi/runtime/params.h>
#include <opal/runtime/opal_params.h>

#include "btl/mca/base/compat.h"

#if OMPI_MAJOR_VERSION >= 5

#include <opal/mca/accelerator/base/base.h>

#define SERIES_PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#define SERIES_PML_FLAGS MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID
#define ARRIVAL_PARAMETERS                                                                         \
    mca_btl_base_module_t *btl, const mca_btl_base_receive_descriptor_t *descriptor
#define ARRIVAL_TAG (descriptor->tag)

static inline uint32_t series_context(const ompi_communicator_t *comm)
{
    return comm->c_index;
}

/* Returns false, and no id, where all ranks have the same context for the communicator. */
static inline bool series_comm_id(const ompi_communicator_t *comm, uint64_t id[2])
{
    if (OMPI_COMM_IS_GLOBAL_INDEX(comm))
        return false;
    id[0] = comm->c_contextid.cid_base;
    id[1] = comm->c_contextid.cid_sub.u64;
    return true;
}

static inline bool series_has_accelerator(void)
{
    return strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name,
                  "null") != 0;
}

/* TCP reports each peer that ends sooner than we do. */
static inline bool series_ignores_errors(void)
{
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

#else

#define SERIES_PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#define SERIES_PML_FLAGS 0
#define ARRIVAL_PARAMETERS                                                                         \
    mca_btl_base_module_t *btl, mca_btl_base_tag_t btl_tag UNUSED,                                 \
        mca_btl_base_descriptor_t *descriptor, void *unused UNUSED
#define ARRIVAL_TAG btl_tag

static inline uint32_t series_context(const ompi_communicator_t *comm)
{
    return comm->c_contextid;
}

static inline bool series_comm_id(const ompi_communicator_t *comm UNUSED, uint64_t id[2] UNUSED)
{
    return false;
}

static inline bool series_has_accelerator(void)
{
    return opal_cuda_support;
}

static inline bool series_ignores_errors(void)
{
    return false;
}

#endif

#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
#define SERIES_HAS_ULFM_ON ompi_ftmpi_enabled
#else
#define SERIES_HAS_ULFM_ON false
#endif

/* From 6.0, a communicator or a session can have a buffer of its own for MPI_Bsend. */
#if OMPI_MAJOR_VERSION >= 6
#define SERIES_BSEND_ALLOCATE(comm, size) mca_pml_base_bsend_request_alloc_buf(comm, size)
#define SERIES_BSEND_FREE(comm, copy) mca_pml_base_bsend_request_free(comm, copy)
#else
#define SERIES_BSEND_ALLOCATE(comm, size) mca_pml_base_bsend_request_alloc_buf(size)
#define SERIES_BSEND_FREE(comm, copy) mca_pml_base_bsend_request_free(copy)
#endif

#endif
