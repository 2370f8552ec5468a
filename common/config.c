#include "common/config.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/openib.h"

#define FIELD(field) .name = #field, .offset = offsetof(struct config, field)
#define INTERFACE_FORM "a list such as mlx5_0,mlx5_1:1,eth2"

const struct config_parameter config_parameters[CONFIG_PARAMETER_COUNT] = {
    {FIELD(if_include), .type = CONFIG_INTERFACES, .form = INTERFACE_FORM,
     .help = "Use only these devices, device:port pairs or network interfaces, separated by "
             "commas. May differ between ranks"},
    {FIELD(if_exclude), .type = CONFIG_INTERFACES, .form = INTERFACE_FORM,
     .help = "Do not use these devices, device:port pairs or network interfaces, separated by "
             "commas. May differ between ranks"},
    {FIELD(ipaddr_include), .type = CONFIG_SUBNETS, .form = "a list such as 192.0.2.0/24,fd00::/8",
     .help = "Use only RoCE addresses, and InfiniBand ports with an IP address, in these subnets "
             "(CIDR, separated by commas)"},
    {FIELD(stats), .type = CONFIG_BOOLEAN, .initial = "false", .form = "1 or 0",
     .help = "Each rank prints one line of counters at the end (1 or 0)"},
    {FIELD(verbose), .type = CONFIG_BOOLEAN, .initial = "false", .form = "1 or 0",
     .help = "Say which ports and GIDs are chosen and why, and show every event (1 or 0)"},
    {FIELD(required), .type = CONFIG_BOOLEAN, .initial = "false", .form = "1 or 0",
     .help = "End the job rather than let a slower transport take a peer (1 or 0)"},
    {FIELD(transport), .type = CONFIG_CHOICE, .initial = "auto", .form = "auto|rc|xrc",
     .help = "The kind of queue pair: rc (one for each peer), xrc (one for each host), or auto "
             "(xrc from 2048 ranks, with 4 or more on this host)"},
    {FIELD(connect), .type = CONFIG_CHOICE, .initial = "auto", .form = "auto|ud|rdmacm",
     .help = "How connections are made: ud, rdmacm, or auto (rdmacm where the adapter has no UD). "
             "Both ends must use the same"},
    {FIELD(rings), .type = CONFIG_AUTO_ON_OFF, .initial = "auto", .form = "auto|on|off",
     .help = "Eager RDMA rings for busy peers: auto (where the adapter promises to place data in "
             "order), on (whatever it promises) or off"},
    {FIELD(direct), .type = CONFIG_AUTO_OFF, .initial = "auto", .form = "auto|off",
     .help = "Post and poll on ConnectX without the provider's code: auto (where a loopback test "
             "passes) or off. May differ between ranks"},
    {FIELD(atomics), .type = CONFIG_CHOICE, .initial = "auto", .form = "auto|hardware|messages",
     .help = "How atomics on this rank's memory are served: hardware (one in flight when an "
             "adapter is reset or an address changes ends the job), messages (survive any fault, "
             "but wait for this rank to enter MPI), or auto (hardware with one adapter, messages "
             "with several or with XRC)"},
    {FIELD(apm), .type = CONFIG_BOOLEAN, .initial = "true", .form = "1 or 0",
     .help = "Automatic path migration, where the adapter and fabric allow it (1 or 0)"},
    {FIELD(gid_index), .type = CONFIG_NUMBER_OR_AUTO, .largest = 255, .initial = "auto",
     .form = "auto, or 0 to 255",
     .help = "Use this entry of each port's GID table; auto chooses by type and address"},
    {FIELD(pkey), .type = CONFIG_NUMBER_OR_AUTO, .largest = 0xffff, .initial = "auto",
     .form = "auto, or a key such as 0x8100",
     .help = "The InfiniBand partition key; auto takes the first partition of which the port is a "
             "full member"},
    {FIELD(service_level), .type = CONFIG_NUMBER, .largest = 15, .initial = "0", .form = "0 to 15",
     .help = "The InfiniBand service level (0 to 15)"},
    {FIELD(traffic_class), .type = CONFIG_NUMBER_OR_AUTO, .largest = 255, .initial = "auto",
     .form = "auto, or 0 to 255",
     .help = "The traffic class; on RoCE v2, four times the DSCP. auto takes the site's setting "
             "for a RoCE port, or else 106"},
    {FIELD(stripe_qps), .type = CONFIG_NUMBER_OR_AUTO, .largest = MAX_STRIPE_QPS, .initial = "auto",
     .form = "auto, or 0 to 8",
     .help = "Further queue pairs on each rail for a peer's large transfers. auto takes one for "
             "each member of a bond, and two or more from 400 Gb/s"},
    {FIELD(timeout), .type = CONFIG_NUMBER, .largest = 31, .initial = "15", .form = "0 to 31",
     .help = "A silent path counts as dead after 7 x 4.096 us x 2^timeout: 15 is 0.94 s, 20 is "
             "30 s, 31 is 17 hours, 0 is never"},
    {FIELD(no_port_timeout), .type = CONFIG_NUMBER, .largest = UINT32_MAX, .initial = "1800",
     .form = "a number of seconds",
     .help = "End the job when this host has had no working port for so many seconds (0: never)"},
    {FIELD(peer_timeout), .type = CONFIG_NUMBER, .largest = UINT32_MAX, .initial = "0",
     .form = "a number of seconds",
     .help = "End the job after waiting so many seconds for a connection to one peer, even if it "
             "is only computing (0: never)"},
    {FIELD(status_dir), .type = CONFIG_PATH, .initial = CONFIG_STATUS_DIR,
     .form = "a folder, or none",
     .help = "A folder in this host's memory, where btl-verbs-status and btl-verbs-drain find "
             "the ranks (none: they do not)"},
    {FIELD(keep_dir), .type = CONFIG_PATH, .initial = "none", .form = "a folder, or none",
     .help = "Keep each rank's counters and events in this folder, however the job ends, for "
             "btl-verbs-status --summary"},
};

const struct config_parameter *config_find(const char *name)
{
    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++)
        if (strcmp(config_parameters[i].name, name) == 0)
            return &config_parameters[i];
    return NULL;
}

static const char *parse_value(const struct config_parameter *parameter, const char *text,
                               void *field)
{
    uint32_t *number = field, value;
    const char *problem;
    bool enabled;

    switch (parameter->type) {
    case CONFIG_BOOLEAN:
        return parse_boolean(text, field);
    case CONFIG_INTERFACES:
        return parse_interfaces(text, field);
    case CONFIG_SUBNETS:
        return parse_subnets(text, field);
    case CONFIG_PATH:
        return parse_path(parse_choice(text, "none", &value) ? text : "", field, CONFIG_PATH_SIZE);
    case CONFIG_AUTO_ON_OFF:
        /* rings=16 reads as a count, and must not force on what the adapter may not support. */
        if (!parse_number(text, &value) && value > 1)
            return "it is a switch, not a count";
        if (parse_boolean(text, &enabled))
            break;
        *number = enabled ? RINGS_ON : RINGS_OFF;
        return NULL;
    case CONFIG_AUTO_OFF:
        if (parse_boolean(text, &enabled))
            break;
        *number = enabled ? DIRECT_AUTO : DIRECT_OFF;
        return NULL;
    case CONFIG_NUMBER_OR_AUTO:
        if (!parse_choice(text, "auto", &value)) {
            *number = CONFIG_AUTO;
            return NULL;
        }
        /* fall through */
    case CONFIG_NUMBER:
        if ((problem = parse_number(text, &value)))
            return problem;
        if (value > parameter->largest)
            return "it is too large";
        *number = value;
        return NULL;
    case CONFIG_CHOICE:
        break;
    }
    return parse_choice(text, parameter->form, number);
}

bool config_reject(const struct log *log, const char *spelled, const char *text,
                   const char *problem, const char *form)
{
    char shown[81];
    size_t length = strnlen(text, sizeof shown - 1);

    for (size_t i = 0; i < length; i++)
        shown[i] = isprint((unsigned char)text[i]) ? text[i] : '?';
    shown[length] = '\0';
    log_notice(log, "%s is \"%s%s\", which is wrong: %s. Write %s.", spelled, shown,
               text[length] ? "..." : "", problem, form);
    return false;
}

bool config_set(void *config, const struct config_parameter *parameter, const char *spelled,
                const char *text, const struct log *log)
{
    const char *problem = parse_value(parameter, text, (char *)config + parameter->offset);

    return !problem || config_reject(log, spelled, text, problem, parameter->form);
}

static void set_defaults(struct config *config)
{
    /* 220 inline bytes fill a 256-byte WQE on mlx5. RNR timer code 8 means 0.16 ms. */
    *config = (struct config){.allow_infiniband = true,
                              .warn_nonexistent = true,
                              .max_inline = 220,
                              .min_rnr_timer = 8,
                              .openib_eager_limit = CONFIG_AUTO,
                              .openib_flags = CONFIG_AUTO};
    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++) {
        const struct config_parameter *parameter = &config_parameters[i];

        if (parameter->initial)
            parse_value(parameter, parameter->initial, (char *)config + parameter->offset);
    }
}

bool config_load(struct config *config, config_lookup *lookup, void *context, const struct log *log)
{
    set_defaults(config);

    bool valid = openib_load(config, lookup, context, log);
    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++) {
        char name[PARSE_MAX_ITEM];

        snprintf(name, sizeof name, "btl_verbs_%s", config_parameters[i].name);
        const char *text = lookup(context, name);
        if (!parse_is_blank(text))
            valid &= config_set(config, &config_parameters[i], name, text, log);
    }
    if (config->if_include.count && config->if_exclude.count) {
        log_notice(log, "both if_include and if_exclude are set, and only one may be. Remove "
                        "btl_verbs_if_include or btl_verbs_if_exclude (or its btl_openib_ twin).");
        return false;
    }
    return valid;
}

const char *config_from_environment(void *context UNUSED, const char *name)
{
    char variable[2 * PARSE_MAX_ITEM];

    snprintf(variable, sizeof variable, "OMPI_MCA_%s", name);
    return getenv(variable);
}

static bool has_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static const char *find_nearest(const char *name, const char *const *known, unsigned *least)
{
    const char *nearest = NULL;

    for (*least = UINT_MAX; *known; known++) {
        unsigned edits = edit_distance(name, *known);

        if (edits < *least) {
            *least = edits;
            nearest = *known;
        }
    }
    return nearest;
}

void config_check_name(const char *name, const char *const *known, bool knows_all,
                       const struct log *log)
{
    enum { NEAR_MISS = 2 };
    char plain[PARSE_MAX_NAME] = "";
    const char *meant = NULL;
    unsigned edits = 0;

    for (size_t i = 0; name[i] && i < sizeof plain - 1; i++)
        plain[i] = (char)(isalnum((unsigned char)name[i]) ? tolower((unsigned char)name[i]) : '_');
    if (has_prefix(plain, "btl_openib_"))
        meant = plain;
    else if (has_prefix(plain, CONFIG_PREFIX))
        meant = find_nearest(plain, known, &edits);
    if (meant && strcmp(meant, name) != 0 && (knows_all || edits <= NEAR_MISS))
        log_notice(log, "%s is ignored: there is no such parameter. The nearest is %s.", name,
                   meant);
}

void config_check_line_ends(const char *path, const struct log *log)
{
    FILE *file = fopen(path, "re");
    int last = EOF, next = EOF;

    if (!file)
        return;
    while ((next = getc(file)) != EOF && (last != '\r' || next == '\r' || next == '\n'))
        last = next;
    fclose(file);
    if (next != EOF)
        log_notice(log,
                   "some of %s is ignored: its lines end with a carriage return alone, which Open "
                   "MPI does not take for a line's end. Save it with Unix line ends.",
                   path);
}
