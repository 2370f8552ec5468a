/* The MCA parameters: ours, the standard limits of a BTL, and what users still set for openib. */
#include "btl/mca/btl_verbs.h"

/* All are strings to Open MPI, so that our own parser decides what they may look like. */
static char *values[CONFIG_PARAMETER_COUNT];
static int indices[CONFIG_PARAMETER_COUNT];

void verbs_parameters_register(void)
{
    mca_base_component_t *component = &mca_btl_verbs_component.btl_version;

    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++) {
        values[i] = (char *)config_parameters[i].initial;
        indices[i] = mca_base_component_var_register(
            component, config_parameters[i].name, config_parameters[i].help,
            MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_READONLY,
            &values[i]);
    }
    /* Above openib's, so that the two never share a peer. */
    verbs_module.btl_exclusivity = MCA_BTL_EXCLUSIVITY_DEFAULT + 1;
    verbs_module.btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_FOPS |
                             MCA_BTL_FLAGS_ATOMIC_OPS;
    verbs_module.btl_eager_limit = LARGE_PAYLOAD;
    verbs_module.btl_rndv_eager_limit = LARGE_PAYLOAD;
    verbs_module.btl_max_send_size = LARGE_PAYLOAD;
    verbs_module.btl_rdma_pipeline_send_length = 0;
    verbs_module.btl_rdma_pipeline_frag_size = 2 * MIB;
    verbs_module.btl_min_rdma_pipeline_size = 2 * MIB;
    verbs_module.btl_latency = 2;
    verbs_module.btl_bandwidth = 0;
    mca_btl_base_param_register(component, &verbs_module);
}

bool verbs_parameter_is_on(const char *name)
{
    const bool *value = NULL;
    int index;

    return mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS &&
           mca_base_var_get_value(index, &value, NULL, NULL) == OPAL_SUCCESS && value && *value;
}

static bool is_set_by_user(int index)
{
    mca_base_var_source_t source;

    return index >= 0 && mca_base_var_get_value(index, NULL, &source, NULL) == OPAL_SUCCESS &&
           source != MCA_BASE_VAR_SOURCE_DEFAULT;
}

/*
 * openib may be loaded, excluded or absent, so its variables cannot be relied on to exist, nor be
 * registered by us. The command line reaches ranks as environment; the files we read ourselves.
 */
static void read_files(opal_list_t *settings)
{
    char *const *list = NULL;
    int index = mca_base_var_find("opal", "mca", "base", "param_files");

    if (index < 0 || mca_base_var_get_value(index, &list, NULL, NULL) != OPAL_SUCCESS || !list ||
        !*list)
        return;

    /* The first file wins, and so is read last. */
    char *files = strdup(*list);
    for (char *comma = files; comma;) {
        comma = strrchr(files, ',');
        mca_base_parse_paramfile(comma ? comma + 1 : files, settings);
        if (comma)
            *comma = '\0';
    }
    free(files);
}

static const char *look_up(void *settings, const char *name)
{
    static const char ours[] = "btl_verbs_";
    const char *text = config_from_environment(NULL, name);
    mca_base_var_file_value_t *setting;

    if (strncmp(name, ours, strlen(ours)) == 0) {
        const struct config_parameter *parameter = config_find(name + strlen(ours));
        size_t i = parameter - config_parameters;

        return is_set_by_user(indices[i]) ? values[i] : NULL;
    }
    OPAL_LIST_FOREACH(setting, (opal_list_t *)settings, mca_base_var_file_value_t)
    {
        if (!text && strcmp(setting->mbvfv_var, name) == 0)
            text = setting->mbvfv_value;
    }
    return text;
}

static void inherit_limits(void)
{
    const struct config *config = &verbs.config;

    if (config->openib_eager_limit != CONFIG_AUTO &&
        !is_set_by_user(mca_base_var_find("opal", "btl", "verbs", "eager_limit"))) {
        verbs_module.btl_eager_limit = config->openib_eager_limit;
        verbs_module.btl_rndv_eager_limit =
            MIN(verbs_module.btl_rndv_eager_limit, verbs_module.btl_eager_limit);
    }
    /* Only the bits for put and get have kept their meaning. */
    if (!is_set_by_user(mca_base_var_find("opal", "btl", "verbs", "flags")))
        verbs_module.btl_flags &= config->openib_flags | ~MCA_BTL_FLAGS_RDMA;
}

bool verbs_parameters_load(void)
{
    opal_list_t settings;

    OBJ_CONSTRUCT(&settings, opal_list_t);
    read_files(&settings);

    bool valid = config_load(&verbs.config, look_up, &settings, &verbs_log);
    OPAL_LIST_DESTRUCT(&settings);
    if (verbs.config.verbose || opal_btl_base_framework.framework_verbose > 0)
        verbs_log.level = LOG_LEVEL_VERBOSE;
    inherit_limits();
    return valid;
}
