/*
 * Open MPI 5.0 under ULFM: ob1 forgets a dead peer's requests, and does not tell the BTL.
 *
 * mca_pml_ob1_recv_request_cancel and mca_pml_ob1_send_request_cancel complete a request whose peer
 * has died, and release its registration. The program may then free the buffer, and ob1 may use the
 * request for another peer, while a get or put of ours still names all three.
 *
 * So when a registration is released under a transfer to a dead peer, the transport abandons that
 * peer, and the registration lasts until the transfer has ended. Nothing that could name a
 * forgotten request reaches ob1.
 */
#include "btl/mca/workarounds/workarounds.h"

#include <ompi/mca/bml/bml.h>
#include <ompi/proc/proc.h>

#include "btl/mca/base/runtime.h"

/* From pml_ob1_hdr.h, which is not installed: ACK, NACK, FRAG, GET, PUT and FIN name requests. */
enum { OB1_TAG_ACK = MCA_BTL_TAG_PML + 4, OB1_TAG_FIN = MCA_BTL_TAG_PML + 9 };

static LIST_HEAD(, ulfm_transfer) transfers;
static mca_btl_base_module_deregister_mem_fn_t deregister_at_once;

/* Returns whether a transfer has taken the registration over. */
static bool hand_over(const mca_btl_base_registration_handle_t *handle)
{
    struct ulfm_transfer *watched, *heir = NULL;

    LIST_FOREACH (watched, &transfers, entry) {
        if (watched->local_handle != handle || !runtime_is_dead(verbs_process(watched->peer)))
            continue;
        transport_abandon_peer(verbs.transport, watched->peer);
        watched->is_forgotten = true;
        if (!watched->keeps_registration)
            heir = watched;
    }
    if (heir)
        heir->keeps_registration = true;
    return heir;
}

static int deregister(mca_btl_base_module_t *module, mca_btl_base_registration_handle_t *handle)
{
    verbs_lock();
    bool is_handed_over = !verbs.runtime_is_gone && hand_over(handle);
    verbs_unlock();
    return is_handed_over ? OPAL_SUCCESS : deregister_at_once(module, handle);
}

void ulfm_guard_registrations(void)
{
    LIST_INIT(&transfers);
    if (verbs_module.btl_deregister_mem != deregister)
        deregister_at_once = verbs_module.btl_deregister_mem;
    verbs_module.btl_deregister_mem = deregister;
}

void ulfm_transfer_started(struct ulfm_transfer *watched, uint64_t peer,
                           mca_btl_base_registration_handle_t *local_handle)
{
    *watched = (struct ulfm_transfer){.peer = peer, .local_handle = local_handle};
    LIST_INSERT_HEAD(&transfers, watched, entry);
}

/* The context of a transfer of ob1's is its entry for the BTL, in the peer's list for RDMA. */
static bool is_from_ob1(opal_process_name_t peer, const void *context)
{
    const ompi_proc_t *proc = (ompi_proc_t *)opal_proc_for_name(peer);
    const mca_bml_base_endpoint_t *endpoint = proc->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_BML];

    for (size_t i = 0; endpoint && i < endpoint->btl_rdma.arr_size; i++)
        if (context == &endpoint->btl_rdma.bml_btls[i])
            return true;
    return false;
}

bool ulfm_transfer_ended(struct ulfm_transfer *watched, bool fetches, const void *context,
                         int error)
{
    opal_process_name_t peer = verbs_process(watched->peer);
    char reason[LOG_TEXT_SIZE];

    LIST_REMOVE(watched, entry);
    if (watched->keeps_registration) {
        verbs_unlock();
        deregister(&verbs_module, watched->local_handle);
        verbs_lock();
    }
    /* ob1 keeps a cancelled send's request, for the sake of such late callbacks. */
    if (verbs.finalizing || !fetches || !runtime_is_dead(peer))
        return true;
    /*
     * ob1 fails a receive when the program next waits for it, unless it is from MPI_ANY_SOURCE. So
     * a get that has succeeded is reported, if a registration shows that its request still stands.
     */
    if (is_from_ob1(peer, context))
        return !error && watched->local_handle && !watched->is_forgotten;
    if (!error)
        return true;
    /* ompi_osc_get_data_complete and ompi_osc_rdma_atomic_complete ignore a failure. */
    snprintf(reason, sizeof reason,
             "rank %u has died while rank %u was reading from its window. Open MPI cannot report "
             "that to the program, which would go on with wrong data.",
             peer.vpid, OPAL_PROC_MY_NAME.vpid);
    verbs_abort(reason);
}

bool ulfm_must_drop(const struct endpoint *from, uint8_t tag)
{
    bool names_request = tag >= OB1_TAG_ACK && tag <= OB1_TAG_FIN;

    return verbs.finalizing ||
           (names_request && runtime_is_dead(verbs_process(endpoint_name(from))));
}

/* The dead of other jobs are found later, when their silence makes the transport ask. */
void ulfm_abandon_the_dead(void)
{
    opal_process_name_t process = OPAL_PROC_MY_NAME;

    for (process.vpid = 0; process.vpid < runtime_job_size(); process.vpid++)
        if (runtime_is_dead(process))
            transport_abandon_peer(verbs.transport, verbs_name(process));
}
