/* The job's other BTLs, and who gets the messages and the windows. */
#include "btl/mca/btl_verbs.h"

#define FOR_EACH_BTL(each)                                                                         \
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)

static const char *name_of(const mca_btl_base_module_t *module)
{
    return module->btl_component->btl_version.mca_component_name;
}

static bool is_rival(const mca_btl_base_module_t *module)
{
    uint32_t position;

    return parse_choice(name_of(module), "verbs|self|sm|vader|smcuda", &position) != NULL;
}

const char *verbs_rival_for_messages(void)
{
    mca_btl_base_selected_module_t *each;

    FOR_EACH_BTL(each)
    {
        const mca_btl_base_module_t *module = each->btl_module;

        if (is_rival(module) && (module->btl_flags & MCA_BTL_FLAGS_SEND) &&
            module->btl_exclusivity >= verbs_module.btl_exclusivity)
            return name_of(module);
    }
    return NULL;
}

/* From 5.0, osc/ucx ranks above osc/rdma. A priority that the user has set stays. */
static void outrank_ucx(void)
{
    bool rdma_is_set, ucx_is_set;
    int *rdma = verbs_parameter_storage("osc_rdma_priority", &rdma_is_set);
    const int *ucx = verbs_parameter_storage("osc_ucx_priority", &ucx_is_set);

    if (rdma && ucx && !rdma_is_set && !ucx_is_set)
        *rdma = MAX(*rdma, *ucx + 1);
}

/*
 * osc/rdma takes a BTL that osc_rdma_btls names, and only without one seeks the lowest latency that
 * reaches every rank. We do not add ourselves to that list, since a host may have no adapter.
 */
void verbs_claim_windows(void)
{
    char **trusted = verbs_parameter_storage("osc_rdma_btls", NULL);
    mca_btl_base_selected_module_t *each;

    if (!(verbs_module.btl_flags & MCA_BTL_FLAGS_ATOMIC_FOPS) || verbs_rival_for_messages())
        return;
    if (trusted && *trusted && !strstr(*trusted, "verbs"))
        (*trusted)[0] = '\0';
    FOR_EACH_BTL(each)
    if (is_rival(each->btl_module))
        each->btl_module->btl_latency =
            MAX(each->btl_module->btl_latency, verbs_module.btl_latency + 1);
    outrank_ucx();
}
