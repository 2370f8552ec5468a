/* What Open MPI finds in the library, and the PML's start and end. */
#include "btl/mca/pml/calls.h"

#include <unistd.h>

#include "btl/mca/base/host.h"
#include "btl/mca/pml/message.h"
#include "btl/mca/pml/rendezvous.h"
#include "common/log.h"

/* Above ob1's, though Open MPI considers this PML only where `pml` names it. */
enum { PRIORITY = 30 };

OMPI_DECLSPEC extern mca_pml_base_component_t mca_pml_lean_component;

static bool fits_host, is_enabled, wants_stats;

static void report_btl_error(mca_btl_base_module_t *btl, int32_t flags, opal_proc_t *proc UNUSED,
                             char *text)
{
    /* smcuda uses this callback for news of its own, with a higher flag. btl/tcp sets no flag. */
    if (flags > (MCA_BTL_ERROR_FLAGS_FATAL | MCA_BTL_ERROR_FLAGS_NONFATAL) || lean.is_ending ||
        series_ignores_errors())
        return;
    lean_abort("btl/%s has failed: %s", btl->btl_component->btl_version.mca_component_name,
               text ?: "it gives no reason");
}

static int add_procs(ompi_proc_t **procs, size_t count)
{
    opal_bitmap_t reachable;

    if (count == 0)
        return OMPI_SUCCESS;
    OBJ_CONSTRUCT(&reachable, opal_bitmap_t);

    int status = mca_pml_base_pml_check_selected("lean", procs, count)
                     ?: opal_bitmap_init(&reachable, (int)count)
                     ?: mca_bml.bml_add_procs(count, procs, &reachable);
    OBJ_DESTRUCT(&reachable);
    return status ?: arrivals_register() ?: mca_bml.bml_register_error(report_btl_error);
}

/* Open MPI deletes processes only at its end. */
static int del_procs(ompi_proc_t **procs, size_t count)
{
    lean.is_ending = true;
    return mca_bml.bml_del_procs(count, procs);
}

static int enable(bool is_wanted)
{
    if (!is_wanted || is_enabled)
        return OMPI_SUCCESS;
    is_enabled = true;
    lean.is_ending = false;
    memset(lean.counts, 0, sizeof lean.counts);
    data_start();
    routes_start();
    requests_start();
    messages_start();
    pushes_start();
    pulls_start();
    return OMPI_SUCCESS;
}

static int finalize(void)
{
    int status = mca_bml.bml_finalize();

    if (!is_enabled)
        return status;
    is_enabled = false;
    lean.is_ending = true;
    if (wants_stats)
        lean_print_stats();
    /* Those that a forgotten request still holds. The next session must not find them. */
    for (size_t context = 0; context < CONTEXTS; context++)
        if (comms[context])
            lean_del_comm(comms[context]);
    arrivals_stop();
    pulls_stop();
    pushes_stop();
    messages_stop();
    requests_stop();
    routes_stop();
    data_stop();
    return status;
}

static int start(size_t count, ompi_request_t **handles)
{
    int status = OMPI_SUCCESS;

    for (size_t i = 0; status == OMPI_SUCCESS && i < count; i++)
        if (handles[i] && handles[i]->req_type == OMPI_REQUEST_PML)
            status = handles[i]->req_start(1, &handles[i]);
    return status;
}

static int dump(ompi_communicator_t *comm UNUSED, int verbosity UNUSED)
{
    return OMPI_ERR_NOT_IMPLEMENTED;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = add_procs,
    .pml_del_procs = del_procs,
    .pml_enable = enable,
    .pml_add_comm = lean_add_comm,
    .pml_del_comm = lean_del_comm,
    .pml_irecv_init = lean_irecv_init,
    .pml_irecv = lean_irecv,
    .pml_recv = lean_recv,
    .pml_isend_init = lean_isend_init,
    .pml_isend = lean_isend,
    .pml_send = lean_send,
    .pml_iprobe = lean_iprobe,
    .pml_probe = lean_probe,
    .pml_start = start,
    .pml_improbe = lean_improbe,
    .pml_mprobe = lean_mprobe,
    .pml_imrecv = lean_imrecv,
    .pml_mrecv = lean_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = CONTEXTS - 1,
    .pml_max_tag = INT_MAX,
};

/* One rank on each host speaks. The others give it a second, before their exit ends the job. */
static _Noreturn void refuse_job(const char *reason)
{
    if (!host_rank_is_first())
        sleep(1);
    else if (reason)
        dprintf(STDERR_FILENO, "pml_lean: %s\n", reason);
    _exit(EXIT_FAILURE);
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads)
{
    mca_btl_base_selected_module_t *each;

    if (SERIES_HAS_ULFM_ON)
        refuse_job("this PML does not support ULFM, so the job ends. Pass --mca pml ob1.");
    if (mca_bml_base_init(progress_threads, mpi_threads) != OMPI_SUCCESS || !mca_bml.bml_add_procs)
        return NULL;
    module.pml_flags = SERIES_PML_FLAGS;
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        if (each->btl_module->btl_flags & MCA_BTL_FLAGS_SINGLE_ADD_PROCS)
            module.pml_flags |= MCA_PML_BASE_FLAG_REQUIRE_WORLD;
        if (each->btl_module->btl_flags & MCA_BTL_FLAGS_BTL_PROGRESS_THREAD_ENABLED)
            opal_set_using_threads(true);
    }
    *priority = PRIORITY;
    return &module;
}

/* Open MPI considers only the first name in the list. */
static bool is_chosen(void)
{
    const char **list = NULL;

    mca_base_var_get_value(mca_base_var_find("ompi", "pml", NULL, NULL), &list, NULL, NULL);
    return list && *list && strncmp(*list, "lean", strlen("lean")) == 0;
}

/* ompi_info runs this too, which is how btl-verbs-mpirun learns of a misfit before the job. */
static int register_parameters(void)
{
    char misfit[LOG_TEXT_SIZE];

    if (!(fits_host = lean_fits_host(misfit, sizeof misfit))) {
        if (is_chosen() && host_rank_is_first())
            dprintf(STDERR_FILENO, "pml_lean: %s Until then, pass --mca pml ob1.\n", misfit);
        return OMPI_SUCCESS;
    }
    wants_stats = false;
    mca_base_component_var_register(&mca_pml_lean_component.pmlm_version, "stats",
                                    "Print each rank's counters at the end of the job",
                                    MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_4,
                                    MCA_BASE_VAR_SCOPE_READONLY, &wants_stats);
    return OMPI_SUCCESS;
}

static bool has_bml;

static int open_component(void)
{
    if (!is_chosen())
        return OMPI_ERR_NOT_AVAILABLE;
    if (!fits_host)
        refuse_job(NULL);

    int status = mca_base_framework_open(&ompi_bml_base_framework, 0);
    has_bml = status == OMPI_SUCCESS;
    return status;
}

/* Open MPI also closes a component that has declined to open. */
static int close_component(void)
{
    bool had_bml = has_bml;

    has_bml = false;
    return had_bml ? mca_base_framework_close(&ompi_bml_base_framework) : OMPI_SUCCESS;
}

mca_pml_base_component_t mca_pml_lean_component = {
    .pmlm_version =
        {
            SERIES_PML_VERSION,
            .mca_component_name = "lean",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_open_component = open_component,
            .mca_close_component = close_component,
            .mca_register_component_params = register_parameters,
        },
    .pmlm_init = init,
    .pmlm_finalize = finalize,
};
