/*
 * btl_verbs_required, where Open MPI has chosen something else. A peer that we cannot reach is
 * found in module.c, and a job that never loads us by btl-verbs-mpirun.
 */
#include "btl/mca/btl_verbs.h"

#include <ompi/mca/osc/osc.h>

#include "btl/mca/base/host.h"

static char other_osc[MCA_BASE_MAX_COMPONENT_NAME_LEN + 1];

static _Noreturn void end_job(const char *what, const char *framework, const char *component,
                              const char *remedy)
{
    char reason[LOG_TEXT_SIZE];

    snprintf(reason, sizeof reason, "btl_verbs_required is set, but %s would go over %s/%s. %s.",
             what, framework, component, remedy);
    verbs_abort(reason);
}

static void refuse_window(void)
{
    end_job("a window", "osc", other_osc, "Pass --mca osc ^ucx, and leave rdma in that list");
}

/* A job that makes no window has no reason to end, so the end waits until one is made. */
static void guard_windows(void)
{
    mca_base_framework_t *framework = host_symbol("ompi_osc_base_framework");
    mca_base_component_list_item_t *item;
    uint32_t position;

    OPAL_LIST_FOREACH(item, &framework->framework_components, mca_base_component_list_item_t)
    {
        const char *name = item->cli_component->mca_component_name;

        /* pt2pt sends messages, which we carry, and monitoring only watches another component. */
        if (parse_choice(name, "rdma|sm|pt2pt|monitoring", &position)) {
            snprintf(other_osc, sizeof other_osc, "%s", name);
            ((ompi_osc_base_component_t *)item->cli_component)->osc_select =
                (ompi_osc_base_component_select_fn_t)refuse_window;
        }
    }
}

void verbs_enforce_requirement(void)
{
    /* A PML that uses BTLs has given each its error callback by now. */
    if (!verbs.error_callback) {
        const mca_base_component_t *pml = host_symbol("mca_pml_base_selected_component");

        end_job("messages", "pml", pml->mca_component_name, "Pass --mca pml ob1");
    }

    const char *rival = verbs_rival_for_messages();
    if (rival)
        end_job("messages", "btl", rival, "Pass --mca btl self,vader,verbs");
    guard_windows();
}
