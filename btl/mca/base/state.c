#include "btl/mca/base/state.h"

#include "btl/mca/base/runtime.h"

struct verbs_state verbs;

/*
 * Each file of the folders above adds its functions. Fields after btl_register_error stay unset,
 * because their offsets depend on how Open MPI was configured.
 */
mca_btl_base_module_t verbs_module;

struct endpoint *verbs_materialize(struct lazy_endpoint *lazy)
{
    if (!(lazy->endpoint = endpoint_acquire(verbs.transport, lazy->name)))
        verbs_abort("a peer's address cannot be fetched again, or memory has run out.");
    /*
     * MPI_Comm_disconnect and MPI_Comm_create_from_group block in the runtime, with no progress. A
     * send that had completed and was then lost would never be replayed.
     */
    if (verbs_process(lazy->name).jobid != OPAL_PROC_MY_NAME.jobid || runtime_has_session()) {
        endpoint_complete_on_delivery(lazy->endpoint);
        verbs.peers_may_outlast_us = true;
    }
    return lazy->endpoint;
}
