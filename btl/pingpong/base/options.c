#include "btl/pingpong/base/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "btl/pingpong/base/param_files.h"

static const char help[] =
    "Usage: btl-verbs-pingpong [OPTION]...          wait for a client\n"
    "       btl-verbs-pingpong [OPTION]... SERVER   test the fabric up to SERVER\n"
    "       btl-verbs-pingpong [OPTION]... --local  run both ends on this host\n"
    "       btl-verbs-pingpong [OPTION]... --list   show which ports a job would use\n"
    "\n"
    "Tries every rail with the transport that an MPI job would use, checks the data,\n"
    "measures it, and says what is wrong and how to mend it.\n"
    "\n"
    "Client:\n"
    "  -s, --sizes MIN:MAX    bytes, doubling; K, M and G (default: 8 to 1M)\n"
    "  -n, --iterations N     for each figure (default: up to 10000, or 0.1 s)\n"
    "  -o, --operations LIST  of send, put, get and atomic (default: all)\n"
    "      --soak             keep checked traffic flowing, and show each fault\n"
    "      --duration N       end the soak after N seconds (default: at Ctrl-C)\n"
    "      --wait SECONDS     wait so long for a turn at a busy server (default 600)\n"
    "Server:\n"
    "  -k, --keep-serving     serve one client after another\n"
    "  -b, --bind ADDRESS     listen on this address only\n"
    "      --max-size SIZE    refuse larger sizes (default 1G)\n"
    "Either end; these override the environment and Open MPI's parameter files:\n"
    "  -d, --device LIST      use only these ports, such as mlx5_0:1 or eth2\n"
    "  -x, --gid-index N      use this entry of the GID table\n"
    "      --pkey KEY         use this InfiniBand partition\n"
    "      --set NAME=VALUE   set any btl_verbs_NAME parameter\n"
    "General:\n"
    "  -p, --port N           TCP port of the side channel (default 18517)\n"
    "  -t, --timeout SECONDS  a path that is silent for so long is dead (default 5)\n"
    "      --json             print one JSON object and nothing else\n"
    "  -v, --verbose          show the transport's choices on standard error\n"
    "  -h, --help             show this text\n"
    "  -V, --version          show the version\n"
    "\n"
    "Exit status: 0 healthy, 1 degraded, 2 failed, 3 misuse.\n";

enum {
    FLAG_LOCAL = 256,
    FLAG_LIST,
    FLAG_SOAK,
    FLAG_DURATION,
    FLAG_WAIT,
    FLAG_MAX_SIZE,
    FLAG_PKEY,
    FLAG_SET,
    FLAG_JSON,
};

static const char short_flags[] = ":s:n:o:t:kb:d:x:p:vhV";
static const struct option flags[] = {
    {"sizes", required_argument, NULL, 's'},
    {"iterations", required_argument, NULL, 'n'},
    {"operations", required_argument, NULL, 'o'},
    {"timeout", required_argument, NULL, 't'},
    {"soak", no_argument, NULL, FLAG_SOAK},
    {"duration", required_argument, NULL, FLAG_DURATION},
    {"wait", required_argument, NULL, FLAG_WAIT},
    {"keep-serving", no_argument, NULL, 'k'},
    {"bind", required_argument, NULL, 'b'},
    {"max-size", required_argument, NULL, FLAG_MAX_SIZE},
    {"device", required_argument, NULL, 'd'},
    {"gid-index", required_argument, NULL, 'x'},
    {"pkey", required_argument, NULL, FLAG_PKEY},
    {"set", required_argument, NULL, FLAG_SET},
    {"local", no_argument, NULL, FLAG_LOCAL},
    {"list", no_argument, NULL, FLAG_LIST},
    {"port", required_argument, NULL, 'p'},
    {"json", no_argument, NULL, FLAG_JSON},
    {"verbose", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

struct parser {
    struct options *options;
    const struct log *log;
    char flag[32]; /* the flag being read, in its long form */
    char client_flag[32], server_flag[32];
    bool local, list;
};

void options_print_help(void)
{
    fputs(help, stdout);
}

const char *operation_name(enum operation operation)
{
    return (const char *[]){"send", "put", "get", "atomic"}[operation];
}

static bool accept_unless(struct parser *parser, const char *problem, const char *form)
{
    return !problem || config_reject(parser->log, parser->flag, optarg, problem, form);
}

static bool read_number(struct parser *parser, uint32_t least, uint32_t most, uint32_t *result)
{
    const char *problem = parse_number(optarg, result);
    char form[32];

    if (!problem && (*result < least || *result > most))
        problem = "it is out of range";
    snprintf(form, sizeof form, "%u to %u", least, most);
    return accept_unless(parser, problem, form);
}

/* Reads one size, which must end at `stop`. */
static const char *parse_size(const char *text, const char *stop, uint64_t *size)
{
    static const char units[] = "KMG";
    char *end;

    if (!isdigit((unsigned char)*text))
        return "a size is a number of bytes";
    *size = strtoull(text, &end, 10);

    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    unsigned shift = unit ? 10 * (unit - units + 1) : 0;
    if (end + (unit != NULL) != stop)
        return "a size is a whole number, with K, M or G or nothing after it";
    if (*size < 1 || *size > LARGEST_SIZE >> shift)
        return "a size is 1 to 16G";
    *size <<= shift;
    return NULL;
}

static const char *parse_sizes(const char *text, struct options *options)
{
    const char *colon = strchrnul(text, ':');
    const char *problem = parse_size(text, colon, &options->smallest);

    options->size_factor = 2;
    options->largest = options->smallest;
    if (!problem && *colon)
        problem = parse_size(colon + 1, strchr(colon, '\0'), &options->largest);
    if (!problem && options->smallest > options->largest)
        problem = "the first size is the larger";
    return problem;
}

static const char *parse_operation(char *item, void *result)
{
    uint32_t operation;

    if (parse_choice(item, "send|put|get|atomic", &operation))
        return "it names an unknown operation";
    *(unsigned *)result |= 1u << operation;
    return NULL;
}

/* Sets the parameter in the environment, so that a flag has the precedence of a job's --mca. */
static bool set_parameter(struct parser *parser, const char *name, const char *spelled,
                          const char *value)
{
    const struct config_parameter *parameter = config_find(name);
    char variable[2 * PARSE_MAX_ITEM];

    if (!parameter)
        return accept_unless(parser, "there is no such parameter", "NAME=VALUE, such as rings=off");
    if (!config_set(&parser->options->config, parameter, spelled, value, parser->log))
        return false;
    if (strncmp(name, "if_", 3) == 0) {
        unsetenv("OMPI_MCA_btl_verbs_if_include");
        unsetenv("OMPI_MCA_btl_verbs_if_exclude");
    }
    snprintf(variable, sizeof variable, "OMPI_MCA_btl_verbs_%s", name);
    return setenv(variable, value, true) == 0;
}

static bool read_setting(struct parser *parser)
{
    static const char prefix[] = "btl_verbs_";
    const char *start = optarg + (strncmp(optarg, prefix, strlen(prefix)) ? 0 : strlen(prefix));
    const char *equals = strchr(start, '=');
    char name[PARSE_MAX_ITEM], spelled[2 * PARSE_MAX_ITEM];

    if (!equals)
        return accept_unless(parser, "it has no value", "NAME=VALUE, such as rings=off");
    snprintf(name, sizeof name, "%.*s", (int)(equals - start), start);
    snprintf(spelled, sizeof spelled, "%s %s", parser->flag, name);
    return set_parameter(parser, name, spelled, equals + 1);
}

static bool read_client_flag(struct parser *parser, int flag)
{
    struct options *options = parser->options;

    memcpy(parser->client_flag, parser->flag, sizeof parser->flag);
    switch (flag) {
    case 's':
        return accept_unless(parser, parse_sizes(optarg, options), "MIN:MAX, such as 8:4M");
    case 'n':
        return read_number(parser, 1, LARGEST_ITERATIONS, &options->iterations);
    case 'o':
        options->operations = 0;
        return accept_unless(parser, parse_list(optarg, ",", parse_operation, &options->operations),
                             "some of send,put,get,atomic");
    case FLAG_DURATION:
        return read_number(parser, 1, UINT32_MAX, &options->duration);
    case FLAG_WAIT:
        return read_number(parser, 0, UINT32_MAX, &options->wait);
    default:
        return options->soak = true;
    }
}

static const char *parse_size_limit(const char *text, uint64_t *limit)
{
    const char *problem = parse_size(text, strchr(text, '\0'), limit);

    return !problem && *limit < PROBED_SIZE ? "every run tries its rails with 64K" : problem;
}

static bool read_server_flag(struct parser *parser, int flag)
{
    struct options *options = parser->options;

    memcpy(parser->server_flag, parser->flag, sizeof parser->flag);
    if (flag == 'k')
        options->keep_serving = true;
    else if (flag == 'b')
        options->bind = optarg;
    else
        return accept_unless(parser, parse_size_limit(optarg, &options->size_limit),
                             "a size such as 64M");
    return true;
}

static bool read_flag(struct parser *parser, int flag)
{
    struct options *options = parser->options;

    switch (flag) {
    case 'k':
    case 'b':
    case FLAG_MAX_SIZE:
        return read_server_flag(parser, flag);
    case 'd':
        return set_parameter(parser, "if_include", parser->flag, optarg);
    case 'x':
        return set_parameter(parser, "gid_index", parser->flag, optarg);
    case FLAG_PKEY:
        return set_parameter(parser, "pkey", parser->flag, optarg);
    case FLAG_SET:
        return read_setting(parser);
    case 'p':
        return read_number(parser, 0, UINT16_MAX, &options->port);
    case 't':
        return read_number(parser, 1, LARGEST_TIMEOUT, &options->timeout);
    case FLAG_LOCAL:
        return parser->local = true;
    case FLAG_LIST:
        return parser->list = true;
    case FLAG_JSON:
        return options->json = true;
    case 'v':
        return options->verbose = true;
    case 'h':
    case 'V':
        options->mode = flag == 'h' ? MODE_HELP : MODE_VERSION;
        return true;
    default:
        return read_client_flag(parser, flag);
    }
}

static bool misuse(struct parser *parser, const char *subject, const char *problem)
{
    log_notice(parser->log, "%s %s.", subject, problem);
    return false;
}

/* Keeps reading after a mistake, so that a later --json still takes effect. */
static bool read_flags(struct parser *parser, int argc, char **argv)
{
    bool valid = true;
    int flag;

    while ((flag = getopt_long(argc, argv, short_flags, flags, NULL)) != -1) {
        int meant = flag == '?' || flag == ':' ? optopt : flag;
        const struct option *known = flags;

        while (known->name && known->val != meant)
            known++;
        if (known->name)
            snprintf(parser->flag, sizeof parser->flag, "--%s", known->name);
        else
            snprintf(parser->flag, sizeof parser->flag, "-%c", meant);

        if (flag == ':')
            valid = misuse(parser, parser->flag, "needs a value");
        else if (flag == '?' && known->name)
            valid = misuse(parser, parser->flag, "takes no value");
        else if (flag == '?')
            valid = misuse(parser, meant ? parser->flag : argv[optind - 1], "is not an option");
        else
            valid &= read_flag(parser, flag);
    }
    return valid;
}

static bool choose_mode(struct parser *parser, int count, char **operands)
{
    struct options *options = parser->options;
    bool is_client = count || parser->local;

    if (count + parser->local + parser->list > 1)
        return misuse(parser, "Only one", "of SERVER, --local and --list can be given");
    if (!is_client && parser->client_flag[0])
        return misuse(parser, parser->client_flag, "is for the client: add SERVER or --local");
    if ((is_client || parser->list) && parser->server_flag[0])
        return misuse(parser, parser->server_flag, "is only for the server");
    if (options->duration && !options->soak)
        return misuse(parser, "--duration", "needs --soak");
    if (options->iterations && options->soak)
        return misuse(parser, "--iterations", "does not apply to --soak, which takes --duration");
    if (count && !options->port)
        return misuse(parser, "--port 0", "is only for the server, which then picks a free one");

    options->server = count ? operands[0] : NULL;
    if (is_client)
        options->mode = count ? MODE_CLIENT : MODE_LOCAL;
    else if (parser->list)
        options->mode = MODE_LIST;
    return true;
}

bool options_parse(struct options *options, int argc, char **argv, const struct log *log)
{
    struct parser parser = {.options = options, .log = log};

    *options = (struct options){
        .port = 18517,
        .size_limit = GIB,
        .smallest = 8,
        .largest = MIB,
        .size_factor = 8,
        .operations = (1u << OPERATION_COUNT) - 1,
        .timeout = 5,
        .wait = 600,
    };
    param_files_export(log);
    if (!read_flags(&parser, argc, argv))
        return false;
    if (options->mode == MODE_HELP || options->mode == MODE_VERSION)
        return true;
    return choose_mode(&parser, argc - optind, argv + optind) &&
           config_load(&options->config, config_from_environment, NULL, log);
}
