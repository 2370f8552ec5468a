/* What Open MPI finds in the library: parameters for ompi_info, and the start of the module. */
#include "btl/mca/btl_verbs.h"

#include <dlfcn.h>

#include "btl/mca/base/runtime.h"
#include "btl/mca/memory/memory.h"

/* ompi_info runs this function too, so no device is touched here. */
static int register_parameters(void)
{
    /* The loader checks only a version that both series share. */
    if (dlsym(RTLD_DEFAULT, COMPAT_SYMBOL_OF_OTHER_SERIES)) {
        fprintf(stderr, "btl_verbs: this mca_btl_verbs.so was built for Open MPI " COMPAT_SERIES
                        ", and declines to run in another series. Build it again against the "
                        "Open MPI in use.\n");
        return OPAL_ERR_NOT_AVAILABLE;
    }
    verbs_module_init();
    verbs_messages_init();
    verbs_rdma_init();
    verbs_memory_init();
    verbs_parameters_register();
    verbs_pvars_register();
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
    runtime_find_symbols();
    verbs_report_hold();
    start();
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
            .mca_register_component_params = register_parameters,
        },
    .btl_init = init,
};
