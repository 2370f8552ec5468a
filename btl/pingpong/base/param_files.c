#include "btl/pingpong/base/param_files.h"

#include <envz.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/config.h"

#define NAME_FORMAT "%127[A-Za-z0-9_.-]"
#define SPACES " \t\r\n\f\v"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct file {
    char *settings; /* an envz, in which a later line replaces an earlier */
    size_t size;
    bool is_in_comment;
};

/* Returns the rest of the line, after any spaces and block comments. */
static char *skip_comments(struct file *file, char *text)
{
    for (;;) {
        text += strspn(text, SPACES BYTE_ORDER_MARK);
        if (!file->is_in_comment && strncmp(text, "/*", 2) != 0)
            return text;

        char *end = strstr(text + (file->is_in_comment ? 0 : 2), "*/");
        if ((file->is_in_comment = !end))
            return strchr(text, '\0');
        text = end + 2;
    }
}

/* Reads "--mca NAME VALUE" or "-x ...", as in a file for --tune. Returns what follows, or NULL. */
static char *read_option(struct file *file, char *text)
{
    char name[128], value[PARSE_MAX_TEXT + 1];
    int length = 0;

    text += text[1] == '-';
    if (sscanf(text, "-mca " NAME_FORMAT " \"%4096[^\"]\"%n", name, value, &length) == 2 ||
        sscanf(text, "-mca " NAME_FORMAT " '%4096[^']'%n", name, value, &length) == 2 ||
        sscanf(text, "-mca " NAME_FORMAT " %4096s%n", name, value, &length) == 2)
        envz_add(&file->settings, &file->size, name, value);
    else if (sscanf(text, "-x " NAME_FORMAT "%n", name, &length) == 1)
        sscanf(text, "-x " NAME_FORMAT " = %4096s%n", name, value, &length);
    return length ? text + length : NULL;
}

static bool read_line(struct file *file, char *text)
{
    char name[128];
    int length = 0;

    while (text && *(text = skip_comments(file, text)) == '-')
        text = read_option(file, text);
    if (!text)
        return false;
    if (!*text || *text == '#' || strncmp(text, "//", 2) == 0)
        return true;
    if (sscanf(text, NAME_FORMAT " =%n", name, &length) != 1 || !length)
        return false;
    text += length + strspn(text + length, " \t");
    text[strcspn(text, "\n")] = '\0';
    envz_add(&file->settings, &file->size, name, text);
    return true;
}

static void export_file(const char *path, bool overrides, const struct log *log)
{
    FILE *stream = fopen(path, "re");
    struct file file = {0};
    char *line = NULL, variable[256];
    size_t capacity = 0;

    if (!stream)
        return;
    config_check_line_ends(path, log);
    for (unsigned number = 1; getline(&line, &capacity, stream) > 0; number++)
        if (!read_line(&file, line))
            log_notice(log, "line %u of %s is ignored: it is not NAME = VALUE.", number, path);
    for (char *setting = NULL; (setting = argz_next(file.settings, file.size, setting));) {
        int length = (int)strcspn(setting, "=");

        snprintf(variable, sizeof variable, "OMPI_MCA_%.*s", length, setting);
        /* A program that we start must not take the site's other settings for its user's word. */
        if (strcasestr(variable, "verbs") || strcasestr(variable, "openib"))
            setenv(variable, setting + length + 1, overrides);
    }
    free(file.settings);
    free(line);
    fclose(stream);
}

/* The first file wins. */
static void export_files(const char *list, const struct log *log)
{
    char *copy = list ? strdup(list) : NULL;

    for (char *rest = copy, *path; (path = strsep(&rest, ","));)
        export_file(path, false, log);
    free(copy);
}

/* An Open MPI that has been moved is told so by these two variables. */
static void find_system_file(const char *name, char path[PATH_MAX])
{
    const char *folder = getenv("OPAL_SYSCONFDIR"), *prefix = getenv("OPAL_PREFIX");
    size_t built_in = strlen(OPENMPI_PREFIX);

    if (!folder && prefix && strncmp(OPENMPI_SYSCONFDIR, OPENMPI_PREFIX, built_in) == 0)
        snprintf(path, PATH_MAX, "%s%s/%s", prefix,
                 &OPENMPI_SYSCONFDIR[MIN(built_in, strlen(OPENMPI_SYSCONFDIR))], name);
    else
        snprintf(path, PATH_MAX, "%s/%s", folder ? folder : OPENMPI_SYSCONFDIR, name);
}

/* The limits that Open MPI gives every BTL are not in our table. */
static void check_spelling(const struct log *log)
{
    char names[CONFIG_PARAMETER_COUNT][PARSE_MAX_ITEM], name[128];
    const char *known[CONFIG_PARAMETER_COUNT + 1] = {0};

    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++) {
        snprintf(names[i], sizeof names[i], CONFIG_PREFIX "%s", config_parameters[i].name);
        known[i] = names[i];
    }
    for (char **variable = environ; *variable; variable++)
        if (sscanf(*variable, "OMPI_MCA_" NAME_FORMAT, name) == 1)
            config_check_name(name, known, false, log);
}

static void export_usual_files(const char *chosen, const struct log *log)
{
    const char *home = getenv("HOME");
    char path[PATH_MAX];

    export_files(config_from_environment(NULL, "mca_base_envar_file_prefix"), log);
    export_files(chosen, log);
    if (!chosen && home) {
        snprintf(path, sizeof path, "%s/.openmpi/mca-params.conf", home);
        export_file(path, false, log);
    }
    if (!chosen) {
        find_system_file("openmpi-mca-params.conf", path);
        export_file(path, false, log);
    }
    find_system_file("openmpi-mca-params-override.conf", path);
    export_file(path, true, log);
}

void param_files_export(const struct log *log)
{
    const char *chosen = config_from_environment(NULL, "mca_base_param_files");

    if (!chosen || strcmp(chosen, "none") != 0)
        export_usual_files(chosen, log);
    check_spelling(log);
}
