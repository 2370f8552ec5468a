#include "common/openib.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct reader {
    config_lookup *lookup;
    void *context;
    const struct log *log;
    char name[PARSE_MAX_ITEM]; /* the full name of the setting last read, for messages */
    char number[PARSE_MAX_ITEM];
    bool valid;
};

/* Open MPI 4.1 takes the second name for the first. */
static const char *const synonyms[][2] = {
    {"btl_openib_pkey", "btl_openib_ib_pkey_val"},
    {"btl_openib_max_inline_data", "btl_openib_ib_max_inline_data"},
    {"btl_openib_warn_nonexistent_if", "opal_common_verbs_warn_nonexistent_if"},
};

static const char *read_setting(struct reader *reader, const char *component, const char *name)
{
    snprintf(reader->name, sizeof reader->name, "btl_%s_%s", component, name);

    const char *text = reader->lookup(reader->context, reader->name);
    for (size_t i = 0; parse_is_blank(text) && i < ARRAY_LENGTH(synonyms); i++)
        if (strcmp(reader->name, synonyms[i][0]) == 0) {
            snprintf(reader->name, sizeof reader->name, "%s", synonyms[i][1]);
            text = reader->lookup(reader->context, reader->name);
        }
    return parse_is_blank(text) ? NULL : text;
}

/*
 * Open MPI reads openib's numbers as C does, so 010 is 8, and takes K, M and G for powers of 1024.
 * Returns such a number in decimal, and any other text as it is.
 */
static const char *in_decimal(struct reader *reader, const char *text)
{
    char word[PARSE_MAX_ITEM], *end;
    uint32_t unit = 0;

    if (!parse_word(text, word) || !isdigit((unsigned char)word[word[0] == '+']))
        return text;

    unsigned long long value = strtoull(word, &end, 0);
    if (value > UINT32_MAX ||
        (*end && (isspace((unsigned char)*end) ||
                  parse_choice(end, "b|k|m|g|b|kb|mb|gb|b|kib|mib|gib", &unit))))
        return text;
    snprintf(reader->number, sizeof reader->number, "%llu", value << 10 * (unit % 4));
    return reader->number;
}

static bool set_value(struct reader *reader, void *base, const struct config_parameter *parameter,
                      const char *text)
{
    if (parameter->type == CONFIG_NUMBER || parameter->type == CONFIG_NUMBER_OR_AUTO)
        text = in_decimal(reader, text);

    bool valid = config_set(base, parameter, reader->name, text, reader->log);
    reader->valid &= valid;
    return valid;
}

static bool is_overridden(struct reader *reader, const char *ours)
{
    /* Our if_include or if_exclude overrides both of openib's: only one list may be in force. */
    if (strncmp(ours, "if_", 3) == 0)
        return read_setting(reader, "verbs", "if_include") ||
               read_setting(reader, "verbs", "if_exclude");
    return read_setting(reader, "verbs", ours);
}

static void load_renamed(struct reader *reader, struct config *config)
{
    static const char *const renamed[][2] = {
        {"if_include", "if_include"},
        {"if_exclude", "if_exclude"},
        {"gid_index", "gid_index"},
        {"ipaddr_include", "ipaddr_include"},
        {"pkey", "pkey"},
        {"ib_service_level", "service_level"},
        {"ib_timeout", "timeout"},
        {"verbose", "verbose"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(renamed); i++) {
        if (is_overridden(reader, renamed[i][1]))
            continue;

        const char *text = read_setting(reader, "openib", renamed[i][0]);
        if (text)
            set_value(reader, config, config_find(renamed[i][1]), text);
    }
}

/* Returns whether `field` was set. In openib, -1 means "automatic", so -1 keeps our default. */
static bool load_value(struct reader *reader, const char *name, enum config_type type,
                       uint32_t largest, const char *form, void *field)
{
    const struct config_parameter parameter = {.type = type, .largest = largest, .form = form};
    const char *text = read_setting(reader, "openib", name);
    uint32_t unused;

    return text && parse_choice(text, "-1", &unused) && set_value(reader, field, &parameter, text);
}

static bool load_switch(struct reader *reader, const char *name, bool *field)
{
    return load_value(reader, name, CONFIG_BOOLEAN, 0, "1 or 0", field);
}

static const char *parse_queue_field(char *item, void *result)
{
    unsigned *fields = result;
    uint32_t value;

    if ((*fields)++ == 0)
        return parse_choice(item, "P|S|X", &value) ? "a queue's kind is P, S or X" : NULL;
    return parse_number(item, &value) ? "a queue's sizes are numbers" : NULL;
}

static const char *parse_queue(char *item, void *result UNUSED)
{
    unsigned fields = 0;
    const char *problem = parse_list(item, ",", parse_queue_field, &fields);

    if (!problem && (fields < 3 || fields > 7))
        return "a queue has a kind and two to six numbers";
    return problem;
}

enum { METHOD_UDCM = 1, METHOD_RDMACM = 2, METHOD_OBSOLETE = 4 };

static const char *parse_method(char *item, void *result)
{
    uint32_t position;

    if (parse_choice(item, "udcm|rdmacm|oob|xoob|ibcm", &position))
        return "it names an unknown connection method";
    *(unsigned *)result |= MIN(1u << position, (unsigned)METHOD_OBSOLETE);
    return NULL;
}

static unsigned load_list(struct reader *reader, const char *name, const char *separators,
                          const char *(*parse)(char *, void *), const char *form)
{
    const char *text = read_setting(reader, "openib", name);
    unsigned result = 0;
    const char *problem = text ? parse_list(text, separators, parse, &result) : NULL;

    if (problem)
        reader->valid = config_reject(reader->log, reader->name, text, problem, form);
    return problem ? 0 : result;
}

static const char *parse_flag(char *item, void *result)
{
    uint32_t value;

    /* send, put and get are bits 0 to 2. Other BTL flags are accepted by name, and ignored. */
    if (!parse_number(item, &value))
        *(unsigned *)result |= value;
    else if (!parse_choice(item, "send|put|get", &value))
        *(unsigned *)result |= 1u << value;
    else if (parse_choice(
                 item,
                 "inplace|signaled|atomics|fetching-atomics|static|cuda-put|cuda-get|cuda-async-"
                 "send|cuda-async-recv|failover|need-ack|need-csum|hetero-rdma|rdma-flush",
                 &value))
        return "it is neither a number nor the name of a flag";
    return NULL;
}

static void load_flags(struct reader *reader, struct config *config)
{
    if (read_setting(reader, "openib", "flags"))
        config->openib_flags =
            load_list(reader, "flags", ",", parse_flag, "a number, or names such as send,put,get");
}

static void load_unsupported(struct reader *reader)
{
    static const char *const unsupported[][2] = {
        {"want_cuda_gdr", "there is no GPUDirect"},
        {"cuda_async_recv", "copies of GPU buffers do not overlap with the network"},
        {"ib_path_record_service_level",
         "the subnet manager is not asked; set btl_verbs_service_level"},
    };
    bool wanted;

    for (size_t i = 0; i < ARRAY_LENGTH(unsupported); i++)
        if (load_switch(reader, unsupported[i][0], &wanted) && wanted)
            log_notice(reader->log, "%s is ignored: %s.", reader->name, unsupported[i][1]);
}

static void load_methods(struct reader *reader, struct config *config)
{
    unsigned excluded = load_list(reader, "cpc_exclude", ",", parse_method, "udcm or rdmacm");
    unsigned included = load_list(reader, "cpc_include", ",", parse_method, "udcm or rdmacm");
    unsigned allowed = (included ? included : ~excluded) & (METHOD_UDCM | METHOD_RDMACM);

    if (allowed == METHOD_UDCM)
        config->connect = CONNECT_UD;
    else if (allowed == METHOD_RDMACM)
        config->connect = CONNECT_RDMACM;
    else if (!allowed)
        log_notice(reader->log, "btl_openib_cpc_%s is ignored: it leaves neither udcm nor rdmacm.",
                   included ? "include" : "exclude");
}

bool openib_load(struct config *config, config_lookup *lookup, void *context, const struct log *log)
{
    struct reader reader = {.lookup = lookup, .context = context, .log = log, .valid = true};
    bool use_rings;

    load_renamed(&reader, config);
    load_switch(&reader, "allow_ib", &config->allow_infiniband);
    load_switch(&reader, "warn_nonexistent_if", &config->warn_nonexistent);
    /* use_eager_rdma=1 leaves rings=auto, as rings=on can corrupt data on some adapters. */
    if (load_switch(&reader, "use_eager_rdma", &use_rings) && !use_rings)
        config->rings = RINGS_OFF;
    load_value(&reader, "max_inline_data", CONFIG_NUMBER, UINT16_MAX, "a number of bytes",
               &config->max_inline);
    load_value(&reader, "ib_min_rnr_timer", CONFIG_NUMBER, 31, "0 to 31", &config->min_rnr_timer);
    load_value(&reader, "eager_limit", CONFIG_NUMBER, INT32_MAX, "a number of bytes",
               &config->openib_eager_limit);
    load_flags(&reader, config);
    /* receive_queues is checked for syntax only: the transport sizes its own receive queues. */
    load_list(&reader, "receive_queues", ":", parse_queue, "queues such as S,65536,256,192,128");
    load_methods(&reader, config);
    load_unsupported(&reader);
    return reader.valid;
}
