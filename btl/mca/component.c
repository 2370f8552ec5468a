/* What Open MPI finds in the library: parameters for ompi_info, and the start of the module. */
#include "btl/mca/btl_verbs.h"

#include <ompi/mca/hook/hook.h>
#include <unistd.h>

#include "btl/mca/base/host.h"
#include "btl/mca/base/runtime.h"
#include "btl/mca/memory/memory.h"

static enum host_fit fit;

static bool must_end_job(void)
{
    return fit == HOST_OF_OTHER_SERIES || (fit == HOST_DIFFERS && verbs_is_required());
}

/* ompi_info runs this function too, so no device is touched here. */
static int register_parameters(void)
{
    char misfit[LOG_TEXT_SIZE];

    /* The loader checks only a version that all series share. */
    if ((fit = host_compare("mca_btl_verbs.so", misfit, sizeof misfit)) != HOST_FITS) {
        verbs_parameters_register_for_misfit();
        if (must_end_job() || host_rank_is_first())
            dprintf(STDERR_FILENO, "btl_verbs: %s\n", misfit);
        /* After an error here, Open MPI would say that it cannot find the component. */
        return OPAL_SUCCESS;
    }
    verbs_module_init();
    verbs_messages_init();
    verbs_rdma_init();
    verbs_memory_init();
    verbs_parameters_register();
    verbs_pvars_register();
    return OPAL_SUCCESS;
}

static void end_mpi_init(int argc UNUSED, char **argv UNUSED, int requested UNUSED,
                         int *provided UNUSED)
{
    if (verbs_is_required())
        verbs_enforce_requirement();
    if (verbs.transport && verbs.error_callback && verbs_parameter_is_on("mpi_preconnect_mpi"))
        verbs_preconnect();
}

/* Every job opens the component, whichever PML wins. Tools such as ompi_info do not. */
static int open_component(void)
{
    static ompi_hook_base_component_t hooks = {.hookm_mpi_init_bottom = end_mpi_init};

    if (must_end_job()) {
        dprintf(STDERR_FILENO, "btl_verbs: %s, so the job ends.\n",
                fit == HOST_DIFFERS ? "btl_verbs_required is set"
                                    : "two series cannot share a process");
        _exit(EXIT_FAILURE);
    }
    if (fit != HOST_FITS)
        return OPAL_ERR_NOT_AVAILABLE;

    mca_base_framework_t *framework = host_symbol("ompi_hook_base_framework");
    int (*add_hooks)(ompi_hook_base_component_t *) =
        host_symbol("ompi_hook_base_register_callbacks");
    if (framework && add_hooks && mca_base_framework_is_open(framework))
        add_hooks(&hooks);
    return OPAL_SUCCESS;
}

static void explain_requirement(const struct survey *survey)
{
    char reasons[LOG_TEXT_SIZE - 128] = "";

    survey_explain(survey, reasons, sizeof reasons);
    log_notice(&verbs_log, "no port is usable: %s.",
               reasons[0]      ? reasons
               : survey->count ? "the settings rule out all of them"
                               : "this host has no RDMA device, or no provider library for it");
}

static void start(void)
{
    struct survey survey;

    if (!verbs_parameters_load())
        return;
    if (survey_take(&survey, &verbs.config, &verbs_log) != 0) {
        log_notice(&verbs_log, "out of memory.");
        return;
    }
    if (survey.rail_count > 0)
        verbs_start(&survey);
    else if (verbs.config.required && !verbs_report_is_holding_any())
        explain_requirement(&survey);
    survey_free(&survey);
}

static mca_btl_base_module_t **init(int *module_count, bool progress_threads UNUSED,
                                    bool mpi_threads UNUSED)
{
    mca_btl_base_module_t **modules = malloc(sizeof *modules);

    *module_count = 0;
    if (!modules)
        return NULL;
    /* With MPI_T held open, the last session's module was never finalized. */
    verbs_module.btl_finalize(&verbs_module);
    verbs.finalizing = verbs.runtime_is_gone = false;
    verbs.has_ulfm = verbs_parameter_is_on("mpi_ft_enable");
    /* Under ULFM, the fence may fail. */
    verbs.peers_may_outlast_us = verbs.has_ulfm || verbs_parameter_is_on("async_mpi_finalize");
    verbs.session++;
    verbs.error_callback = NULL;
    verbs_preconnect_init();
    runtime_find_symbols();
    verbs_report_hold();
    start();
    verbs_check_spelling();
    if (!verbs.transport)
        verbs_modex_decline();
    mca_btl_verbs_component.btl_progress = verbs.transport ? verbs_progress : NULL;
    /* Without a transport, the module stays only to complain, should the job want verbs. */
    if (!verbs.transport && !verbs_report_is_holding_any()) {
        free(modules);
        return NULL;
    }
    modules[0] = &verbs_module;
    *module_count = 1;
    return modules;
}

mca_btl_base_component_t mca_btl_verbs_component = {
    .btl_version =
        {
            MCA_BTL_DEFAULT_VERSION("verbs"),
            .mca_open_component = open_component,
            .mca_register_component_params = register_parameters,
        },
    .btl_init = init,
};
