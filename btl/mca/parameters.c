/* The MCA parameters: ours, the standard limits of a BTL, and what users still set for openib. */
#include "btl/mca/btl_verbs.h"

#include <opal/util/argv.h>

/*
 * Open MPI's parser knows one letter case, and reads "many" as 0. So it only finds a value's text,
 * and our own parser reads that. The typed storage is for ompi_info and MPI_T to show.
 */
static struct variable {
    mca_base_var_enum_t listener; /* first, as its callback gets no other pointer */
    char *text;                   /* as the user wrote it, or NULL */
    char *string;
    unsigned number;
} variables[CONFIG_PARAMETER_COUNT];

static int hear(mca_base_var_enum_t *listener, const char *text, int *value)
{
    struct variable *variable = (struct variable *)listener;

    free(variable->text);
    variable->text = strdup(text);
    *value = 0;
    return OPAL_SUCCESS;
}

static int register_variable(const struct config_parameter *parameter, mca_base_var_type_t type,
                             mca_base_var_enum_t *enumerator, void *storage)
{
    return mca_base_component_var_register(&mca_btl_verbs_component.btl_version, parameter->name,
                                           parameter->help, type, enumerator, 0, 0, OPAL_INFO_LVL_3,
                                           MCA_BASE_VAR_SCOPE_READONLY, storage);
}

static void register_string(const struct config_parameter *parameter, struct variable *variable)
{
    bool is_set;
    char name[PARSE_MAX_ITEM];

    variable->string = (char *)parameter->initial;
    register_variable(parameter, MCA_BASE_VAR_TYPE_STRING, NULL, &variable->string);
    snprintf(name, sizeof name, CONFIG_PREFIX "%s", parameter->name);
    verbs_parameter_storage(name, &is_set);
    if (is_set && variable->string)
        variable->text = strdup(variable->string);
}

/* `choices` is "a|b|c", and each has its position for a value. */
static mca_base_var_enum_t *create_enumerator(const char *name, const char *choices)
{
    mca_base_var_enum_value_t values[PARSE_MAX_ITEMS] = {0};
    mca_base_var_enum_t *enumerator = NULL;
    char **words = opal_argv_split(choices, '|');

    for (int i = 0; words && words[i]; i++)
        values[i] = (mca_base_var_enum_value_t){i, words[i]};
    mca_base_var_enum_create(name, values, &enumerator);
    opal_argv_free(words);
    return enumerator;
}

/* A value that is wrong shows as the default. It is reported if the component starts. */
static unsigned number_of(const struct config_parameter *parameter, const char *text)
{
    static struct config scratch;
    const void *field = (char *)&scratch + parameter->offset;

    config_set(&scratch, parameter, "", parameter->initial, &(struct log){0});
    if (!parse_is_blank(text))
        config_set(&scratch, parameter, "", text, &(struct log){0});
    return parameter->type == CONFIG_BOOLEAN ? *(const bool *)field : *(const uint32_t *)field;
}

/* A variable of type bool cannot have a listener, so a switch is a number with two choices. */
static void register_number(const struct config_parameter *parameter, struct variable *variable,
                            const char *choices)
{
    const mca_base_var_t *registered;

    variable->listener = (mca_base_var_enum_t){.enum_is_static = true, .value_from_string = hear};

    int index = register_variable(parameter,
                                  choices ? MCA_BASE_VAR_TYPE_INT : MCA_BASE_VAR_TYPE_UNSIGNED_INT,
                                  &variable->listener, &variable->number);
    variable->number = number_of(parameter, variable->text);
    if (mca_base_var_get(index, &registered) == OPAL_SUCCESS)
        ((mca_base_var_t *)registered)->mbv_enumerator =
            choices ? create_enumerator(parameter->name, choices) : NULL;
}

static void register_parameter(const struct config_parameter *parameter, struct variable *variable)
{
    free(variable->text);
    variable->text = NULL;
    switch (parameter->type) {
    case CONFIG_BOOLEAN:
        register_number(parameter, variable, "false|true");
        break;
    case CONFIG_CHOICE:
    case CONFIG_AUTO_ON_OFF:
    case CONFIG_AUTO_OFF:
        register_number(parameter, variable, parameter->form);
        break;
    case CONFIG_NUMBER:
        register_number(parameter, variable, NULL);
        break;
    default:
        register_string(parameter, variable);
    }
}

static struct variable *variable_of(const char *name)
{
    return &variables[config_find(name) - config_parameters];
}

/* A string needs no structure of Open MPI's. */
void verbs_parameters_register_for_misfit(void)
{
    struct variable *required = variable_of("required");

    register_string(config_find("required"), required);
    required->number = number_of(config_find("required"), required->text);
}

bool verbs_is_required(void)
{
    return variable_of("required")->number;
}

void verbs_parameters_register(void)
{
    mca_base_component_t *component = &mca_btl_verbs_component.btl_version;

    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++)
        register_parameter(&config_parameters[i], &variables[i]);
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

static bool is_set_by_user(const char *name)
{
    bool is_set;

    verbs_parameter_storage(name, &is_set);
    return is_set;
}

/* `texts` is an argv that keeps each of openib's values until all have been read. */
static const char *look_up(void *texts, const char *name)
{
    char ***kept = texts;

    if (strncmp(name, CONFIG_PREFIX, strlen(CONFIG_PREFIX)) == 0)
        return variable_of(name + strlen(CONFIG_PREFIX))->text;

    char *text = verbs_read_setting(name);
    bool is_kept = text && opal_argv_append_nosize(kept, text) == OPAL_SUCCESS;
    free(text);
    return is_kept ? (*kept)[opal_argv_count(*kept) - 1] : NULL;
}

static void inherit_limits(void)
{
    const struct config *config = &verbs.config;

    if (config->openib_eager_limit != CONFIG_AUTO && !is_set_by_user(CONFIG_PREFIX "eager_limit")) {
        verbs_module.btl_eager_limit = config->openib_eager_limit;
        verbs_module.btl_rndv_eager_limit =
            MIN(verbs_module.btl_rndv_eager_limit, verbs_module.btl_eager_limit);
    }
    /* Only the bits for put and get have kept their meaning. */
    if (!is_set_by_user(CONFIG_PREFIX "flags"))
        verbs_module.btl_flags &= config->openib_flags | ~MCA_BTL_FLAGS_RDMA;
}

bool verbs_parameters_load(void)
{
    char **texts = NULL;
    bool valid = config_load(&verbs.config, look_up, &texts, &verbs_log);

    opal_argv_free(texts);
    if (verbs.config.verbose || opal_btl_base_framework.framework_verbose > 0)
        verbs_log.level = LOG_LEVEL_VERBOSE;
    inherit_limits();
    return valid;
}
