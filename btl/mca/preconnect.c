/*
 * mpi_preconnect_mpi. Open MPI sends a message to each rank, which leaves out what only windows
 * need: connections to the ranks of the same host, and the QPs for atomics.
 *
 * A connection takes both ends' software. So each rank tells a peer when it needs nothing more of
 * that peer, and stays in MPI_Init until every peer has told it the same.
 */
#include "btl/mca/btl_verbs.h"

#include "btl/mca/base/runtime.h"

/* Of the tags that Open MPI keeps for BTLs, the one whose owner is long gone. */
#define TAG_READY MCA_BTL_TAG_UDAPL

struct peer {
    struct send_request notice; /* first, as its callback gets no other pointer */
    struct endpoint *endpoint;
    opal_process_name_t process;
    bool is_told;
};

/* A peer's notice may come while we are still in Open MPI's own round. */
static atomic_int notices_received, notices_sent;

static void count_notice(void)
{
    notices_received++;
}

static void count_sent(struct send_request *notice, int error UNUSED)
{
    send_release(notice);
    notices_sent++;
}

void verbs_preconnect_init(void)
{
    notices_received = notices_sent = 0;
    mca_btl_base_active_message_trigger[TAG_READY].cbfunc =
        (mca_btl_base_module_recv_cb_fn_t)count_notice;
}

static struct endpoint *acquire(opal_process_name_t process)
{
    if (process.vpid == OPAL_PROC_MY_NAME.vpid || !verbs_modex_fetch(verbs_name(process)))
        return NULL;
    verbs_lock();

    struct endpoint *endpoint = endpoint_acquire(verbs.transport, verbs_name(process));
    verbs_unlock();
    return endpoint;
}

static void tell_when_ready(struct peer *peer)
{
    if (peer->is_told || !endpoint_prepare_for_windows(peer->endpoint))
        return;
    peer->is_told = true;
    peer->notice = (struct send_request){.tag = TAG_READY, .done = count_sent};
    if (!send_prepare(peer->endpoint, &peer->notice, sizeof(uint64_t)))
        verbs_abort("memory has run out, so the ranks cannot be connected.");
    memset(peer->notice.data, 0, sizeof(uint64_t));
    if (send_start(peer->endpoint, &peer->notice))
        count_sent(&peer->notice, 0);
}

void verbs_preconnect(void)
{
    opal_process_name_t process = OPAL_PROC_MY_NAME;
    unsigned size = runtime_job_size();
    struct peer *peers = calloc(size, sizeof *peers);
    int count = 0;

    if (!peers)
        verbs_abort("memory has run out, so the ranks cannot be connected.");
    for (process.vpid = 0; process.vpid < size; process.vpid++)
        if ((peers[count].endpoint = acquire(process)))
            peers[count++].process = process;
    while (notices_sent < count || notices_received < count) {
        verbs_lock();
        for (int i = 0; i < count; i++) {
            if (verbs.has_ulfm && runtime_is_dead(peers[i].process))
                verbs_abort("a rank has died in MPI_Init, so the ranks cannot be connected.");
            tell_when_ready(&peers[i]);
        }
        verbs_unlock();
        opal_progress();
    }
    verbs_lock();
    for (int i = 0; i < count; i++)
        endpoint_release(peers[i].endpoint);
    verbs_unlock();
    free(peers);
}
