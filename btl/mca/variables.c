/* Reading settings through Open MPI, so that its files, options and precedence all apply. */
#include "btl/mca/btl_verbs.h"

#include <opal/util/argv.h>
#include <unistd.h>

#define ENVIRONMENT_PREFIX "OMPI_MCA_"

void *verbs_parameter_storage(const char *name, bool *is_set)
{
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    void *storage = NULL;
    int index;

    if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS)
        mca_base_var_get_value(index, &storage, &source, NULL);
    if (is_set)
        *is_set = source != MCA_BASE_VAR_SOURCE_DEFAULT;
    return storage;
}

bool verbs_parameter_is_on(const char *name)
{
    const bool *value = verbs_parameter_storage(name, NULL);

    return value && *value;
}

/*
 * openib may be loaded, excluded or absent, so we can neither rely on its variables nor register
 * them. But Open MPI knows a variable by its name without the project's, and seeks its value under
 * the name with the project's too. So the variable openib_pkey of a project named btl collides with
 * nothing, and gets the value of btl_openib_pkey.
 */
char *verbs_read_setting(const char *name)
{
    char project[PARSE_MAX_ITEM], framework[PARSE_MAX_ITEM], rest[PARSE_MAX_ITEM], *value = NULL;

    if (sscanf(name, "%63[^_]_%63[^_]_%63s", project, framework, rest) != 3)
        return NULL;

    int index = mca_base_var_register(project, framework, NULL, rest, NULL,
                                      MCA_BASE_VAR_TYPE_STRING, NULL, 0, MCA_BASE_VAR_FLAG_INTERNAL,
                                      OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, &value);
    char *copy = value ? strdup(value) : NULL;
    mca_base_var_deregister(index);
    return copy;
}

/* Open MPI keeps to itself the names that it has read, so its files are parsed again. */
static void add_names_in_files(const char *parameter, char ***names)
{
    char *const *list = verbs_parameter_storage(parameter, NULL);
    char **files = list ? opal_argv_split(*list, ',') : NULL;
    mca_base_var_file_value_t *setting;
    opal_list_t settings;

    OBJ_CONSTRUCT(&settings, opal_list_t);
    for (char **file = files; file && *file; file++) {
        config_check_line_ends(*file, &verbs_log);
        mca_base_parse_paramfile(*file, &settings);
    }
    OPAL_LIST_FOREACH(setting, &settings, mca_base_var_file_value_t)
    {
        opal_argv_append_unique_nosize(names, setting->mbvfv_var, false);
    }
    OPAL_LIST_DESTRUCT(&settings);
    opal_argv_free(files);
}

static void add_names_in_environment(char ***names)
{
    char name[2 * PARSE_MAX_ITEM];

    for (char **variable = environ; *variable; variable++)
        if (sscanf(*variable, ENVIRONMENT_PREFIX "%127[^=]", name) == 1)
            opal_argv_append_unique_nosize(names, name, false);
}

static char **list_our_names(void)
{
    const mca_base_var_group_t *group;
    const mca_base_var_t *variable;
    char **names = NULL;

    if (mca_base_var_group_get(mca_base_var_group_find("opal", "btl", "verbs"), &group) !=
        OPAL_SUCCESS)
        return NULL;

    opal_value_array_t *members = (opal_value_array_t *)&group->group_vars;
    for (size_t i = 0; i < opal_value_array_get_size(members); i++)
        if (mca_base_var_get(OPAL_VALUE_ARRAY_GET_ITEM(members, int, i), &variable) == OPAL_SUCCESS)
            opal_argv_append_nosize(&names, variable->mbv_full_name);
    return names;
}

void verbs_check_spelling(void)
{
    char **known = list_our_names(), **names = NULL;

    add_names_in_environment(&names);
    add_names_in_files("mca_base_param_files", &names);
    add_names_in_files("mca_base_envar_file_prefix", &names);
    add_names_in_files("mca_base_override_param_file", &names);
    for (char **name = names; known && name && *name; name++)
        config_check_name(*name, (const char *const *)known, true, &verbs_log);
    opal_argv_free(names);
    opal_argv_free(known);
}
