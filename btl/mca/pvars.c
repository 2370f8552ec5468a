/* The counters, as MPI_T performance variables. */
#include "btl/mca/btl_verbs.h"

/* A variable's context points into this array, whose index names a counter, and then a rail. */
static char variables[COUNTER_COUNT + MAX_RAILS];

/* Tools may ask before there is a transport, and after. */
static int read_variable(const mca_base_pvar_t *variable, void *value, void *object UNUSED)
{
    unsigned index = (char *)variable->ctx - variables;
    unsigned long long *result = value;
    struct rail_stats rail;

    *result = 0;
    verbs_lock();
    if (verbs.transport && index < COUNTER_COUNT)
        *result = stats_counter(verbs.transport, index);
    else if (verbs.transport && stats_rail(verbs.transport, index - COUNTER_COUNT, &rail))
        *result = rail.bytes;
    verbs_unlock();
    return OPAL_SUCCESS;
}

/* The class is generic, as MPI_T would count the other classes from when a tool first looked. */
static void register_variable(unsigned index, const char *name, const char *help)
{
    mca_base_component_pvar_register(
        &mca_btl_verbs_component.btl_version, name, help, OPAL_INFO_LVL_4,
        MCA_BASE_PVAR_CLASS_GENERIC, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
        MCA_BASE_VAR_BIND_NO_OBJECT, MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS,
        read_variable, NULL, NULL, &variables[index]);
}

void verbs_pvars_register(void)
{
    for (unsigned i = 0; i < COUNTER_COUNT; i++)
        register_variable(i, counter_descriptions[i].name, counter_descriptions[i].help);
    for (unsigned i = 0; i < MAX_RAILS; i++) {
        char name[32];

        snprintf(name, sizeof name, "rail%u_bytes", i);
        register_variable(COUNTER_COUNT + i, name,
                          "Bytes posted on this rail; the stats line names the rails in order");
    }
}
