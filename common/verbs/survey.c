#include "common/verbs/survey.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

/* Up to this limit, the transport would make its queues smaller. */
enum { LOW_MEMLOCK = 64 * MIB };

static struct surveyed_port *add_port(struct survey *survey, const char *device, uint8_t number)
{
    struct surveyed_port *ports = reallocarray(survey->ports, survey->count + 1, sizeof *ports);

    if (!ports)
        return NULL;
    survey->ports = ports;

    struct surveyed_port *added = &ports[survey->count++];
    *added = (struct surveyed_port){.number = number, .locality = {true, -1}};
    snprintf(added->device, sizeof added->device, "%s", device);
    return added;
}

static void judge(struct surveyed_port *port, enum port_verdict verdict, const char *reason)
{
    port->verdict = verdict;
    snprintf(port->reason, sizeof port->reason, "%s", reason);
}

static void judge_broken(struct surveyed_port *port, const char *step, int error)
{
    port->verdict = PORT_BROKEN;
    port->error = error;
    snprintf(port->reason, sizeof port->reason, "cannot %s: %s", step, strerror(error));
}

static void judge_port(struct ibv_context *context, const struct config *config,
                       struct surveyed_port *port)
{
    int error = port_query(context, port->number, config, &port->port);
    const char *problem = port_problem(&port->port);

    if (error)
        judge_broken(port, "query the port", error);
    else if (!port->port.selected)
        judge(port, PORT_UNWANTED,
              config->if_include.count ? "not in if_include" : "named in if_exclude");
    else if (!port->port.is_ethernet && !config->allow_infiniband)
        judge(port, PORT_UNWANTED, "btl_openib_allow_ib is 0");
    else if (context->device->transport_type != IBV_TRANSPORT_IB && !port->port.is_iwarp)
        judge_broken(port, "use a device that is not InfiniBand, RoCE or iWARP", EOPNOTSUPP);
    else if (problem)
        judge(port, PORT_STANDBY, problem);
}

static bool is_rail(const struct surveyed_port *port)
{
    return port->verdict == PORT_USED || port->verdict == PORT_STANDBY;
}

/* A privileged process may pass its limit, and only an attempt to pass it can tell. */
static bool passes_low_limit(struct ibv_context *context, uint64_t limit)
{
    struct ibv_pd *pd = limit <= LOW_MEMLOCK ? ibv_alloc_pd(context) : NULL;
    bool passes = pd && memlock_try(pd, limit + getpagesize(),
                                    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);

    if (pd)
        ibv_dealloc_pd(pd);
    return passes;
}

/* Each trial QP costs firmware commands, so one probe serves all adapters of a kind. */
static bool copy_abilities_of_twin(const struct survey *survey, unsigned first,
                                   struct device_abilities *abilities)
{
    for (const struct surveyed_port *twin = survey->ports; twin < survey->ports + first; twin++) {
        if (twin->verdict == PORT_USED &&
            twin->port.is_iwarp == survey->ports[first].port.is_iwarp &&
            device_is_alike(&twin->abilities.attributes, &abilities->attributes)) {
            struct ibv_device_attr own = abilities->attributes;

            *abilities = twin->abilities;
            abilities->attributes = own;
            return true;
        }
    }
    return false;
}

/*
 * For the device whose ports come last, from `first`. It is probed only if it has a rail: one that
 * the user ruled out may be a harmful one.
 */
static void probe_rails(struct survey *survey, unsigned first, struct ibv_context *context,
                        const struct config *config)
{
    struct surveyed_port *end = survey->ports + survey->count, *best = NULL;

    for (struct surveyed_port *port = survey->ports + first; port < end; port++)
        if (is_rail(port) && (!best || port->verdict < best->verdict))
            best = port;
    if (!best)
        return;

    struct device_abilities abilities = best->abilities;
    const char *failed = NULL;
    int error = 0;
    if (!copy_abilities_of_twin(survey, first, &abilities)) {
        failed = device_probe(context, best->verdict == PORT_USED ? &best->port : NULL, config,
                              &abilities);
        error = errno;
        survey->memlock_is_waived = survey->memlock_is_waived ||
                                    (!failed && passes_low_limit(context, survey->memlock_limit));
    }
    for (struct surveyed_port *port = survey->ports + first; port < end; port++) {
        if (!is_rail(port))
            continue;
        port->abilities = abilities;
        if (failed)
            judge_broken(port, failed, error);
    }
}

static int survey_ports(struct survey *survey, struct ibv_context *context,
                        const struct ibv_device_attr *attributes, const struct config *config)
{
    struct locality locality = locality_find(context->device->name, context->device->ibdev_path);
    unsigned first = survey->count;

    for (unsigned number = 1; number <= attributes->phys_port_cnt; number++) {
        struct surveyed_port *port = add_port(survey, ibv_get_device_name(context->device), number);

        if (!port)
            return ENOMEM;
        port->abilities.attributes = *attributes;
        port->locality = locality;
        judge_port(context, config, port);
    }
    probe_rails(survey, first, context, config);
    return 0;
}

static int add_unopened(struct survey *survey, const char *device, int error,
                        const struct config *config)
{
    const struct interface_list *list = config_interfaces(config);
    struct surveyed_port *port = add_port(survey, device, 0);

    if (!port)
        return ENOMEM;
    for (unsigned i = 0; i < list->count; i++)
        if (strcasecmp(list->items[i].name, device) == 0)
            port->port.names_seen |= UINT32_C(1) << i;
    judge_broken(port, "open the device", error);
    return 0;
}

/* Denied its usual node, libibverbs tries another path, and reports that one's ENOENT. */
static int why_unopened(const struct ibv_device *device)
{
    int error = errno;
    char node[sizeof "/dev/infiniband/" + IBV_SYSFS_NAME_MAX];

    snprintf(node, sizeof node, "/dev/infiniband/%s", device->dev_name);
    return error == ENOENT && access(node, R_OK | W_OK) != 0 ? errno : error;
}

static int survey_device(struct survey *survey, struct ibv_device *device,
                         const struct config *config)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_device_attr attributes;

    if (!context)
        return add_unopened(survey, ibv_get_device_name(device), why_unopened(device), config);

    int error = ibv_query_device(context, &attributes);
    error = error ? add_unopened(survey, ibv_get_device_name(device), error, config)
                  : survey_ports(survey, context, &attributes, config);
    ibv_close_device(context);
    return error;
}

void survey_assign_roles(struct survey *survey)
{
    struct rail_traits working[survey->count];
    bool any_near = false;

    for (unsigned i = 0; i < survey->count; i++) {
        const struct surveyed_port *port = &survey->ports[i];

        working[i] = (struct rail_traits){port->verdict == PORT_USED ? port->port.megabits : 0,
                                          port->locality.is_near};
        any_near |= port->locality.is_near && port->verdict == PORT_USED;
    }
    for (unsigned i = 0; i < survey->count; i++) {
        struct surveyed_port *port = &survey->ports[i];

        /* "Near" means nearest: if no working port is near, all of them are. */
        port->locality.is_near |= !any_near;
        if (port->verdict == PORT_USED)
            port->role = rail_role_among(working[i], working, survey->count);
    }
}

static int compare_ports(const void *left_port, const void *right_port)
{
    const struct surveyed_port *left = left_port, *right = right_port;

    if (left->verdict != right->verdict)
        return (int)left->verdict - (int)right->verdict;
    if (left->role != right->role)
        return (int)left->role - (int)right->role;
    if (left->port.megabits != right->port.megabits)
        return left->port.megabits > right->port.megabits ? -1 : 1;
    if (left->locality.is_near != right->locality.is_near)
        return right->locality.is_near - left->locality.is_near;

    int by_name = strverscmp(left->device, right->device);
    return by_name ? by_name : left->number - right->number;
}

static void choose_rails(struct survey *survey)
{
    survey_assign_roles(survey);
    qsort(survey->ports, survey->count, sizeof *survey->ports, compare_ports);
    if (survey->ports[0].verdict != PORT_USED)
        return;
    for (unsigned i = 0; i < survey->count && is_rail(&survey->ports[i]); i++)
        if (i < MAX_RAILS)
            survey->rail_count++;
        else
            judge(&survey->ports[i], PORT_UNWANTED, "eight better ports are in use");
}

bool survey_is_first_of_device(const struct survey *survey, unsigned rail)
{
    for (unsigned i = 0; i < rail; i++)
        if (strcmp(survey->ports[i].device, survey->ports[rail].device) == 0)
            return false;
    return true;
}

static void append_name(char *text, size_t size, const char *name, uint8_t number)
{
    text_append(text, size, "%s%s", text[0] ? ", " : "", name);
    if (number)
        text_append(text, size, ":%u", number);
}

void survey_explain(const struct survey *survey, char *text, size_t size)
{
    for (unsigned i = 0; i < survey->count; i++) {
        const struct surveyed_port *port = &survey->ports[i];

        if (port->verdict != PORT_STANDBY && port->verdict != PORT_BROKEN)
            continue;
        append_name(text, size, port->device, port->number);
        text_append(text, size, " (%s)", port->reason);
    }
}

void survey_report_memlock(const struct survey *survey, const struct log *log)
{
    log_notice(log,
               "the memlock limit is %llu KiB, and %d KiB of locked memory is needed. Raise it "
               "for the ranks: \"ulimit -l unlimited\", memlock in /etc/security/limits.conf, or "
               "LimitMEMLOCK=infinity in the systemd unit of the batch daemon.",
               (unsigned long long)survey->memlock_limit / KIB, MEMLOCK_NEEDED / KIB);
}

static void report_unknown_names(const struct survey *survey, const struct config *config,
                                 const struct log *log)
{
    bool including = config->if_include.count > 0;
    const struct interface_list *list = config_interfaces(config);
    char unknown[LOG_TEXT_SIZE / 3] = "", present[LOG_TEXT_SIZE / 3] = "";
    uint32_t seen = 0;

    for (unsigned i = 0; i < survey->count; i++) {
        seen |= survey->ports[i].port.names_seen;
        append_name(present, sizeof present, survey->ports[i].device, survey->ports[i].number);
    }
    for (unsigned i = 0; i < list->count; i++)
        if (!(seen >> i & 1))
            append_name(unknown, sizeof unknown, list->items[i].name, list->items[i].port);
    if (!unknown[0] || !config->warn_nonexistent || (!including && survey->count == 0))
        return;
    log_notice(log,
               "btl_verbs_if_%s names %s, but there is no such device, port or RDMA interface. "
               "This host has %s. Correct the list; btl-verbs-pingpong --list shows more.",
               including ? "include" : "exclude", unknown, present[0] ? present : "no RDMA device");
}

static void report(const struct survey *survey, const struct config *config, const struct log *log)
{
    static const char *const uses[] = {
        [ROLE_MAIN] = "used",
        [ROLE_FAR_SPARE] = "used as a spare: it is far from this process",
        [ROLE_SLOW_SPARE] = "used as a spare: another port is over twice as fast"};
    char reasons[LOG_TEXT_SIZE - 128] = "";
    bool out_of_memory = false;

    for (unsigned i = 0; i < survey->count; i++) {
        const struct surveyed_port *port = &survey->ports[i];

        log_verbose(log, "%s:%u is %s%s", port->device, port->number,
                    port->verdict == PORT_USED ? uses[port->role] : "not used: ", port->reason);
        out_of_memory |= port->error == ENOMEM;
    }
    report_unknown_names(survey, config, log);
    if (survey->rail_count > 0)
        return;

    /* Without a request for particular ports, a host with none that works is nothing unusual. */
    bool asked = config->if_include.count || config->ipaddr_include.count ||
                 config->pkey != CONFIG_AUTO || config->gid_index != CONFIG_AUTO;
    survey_explain(survey, reasons, sizeof reasons);
    if (out_of_memory && survey->memlock_limit < MEMLOCK_NEEDED)
        survey_report_memlock(survey, log);
    else if (asked && reasons[0])
        log_notice(log, "no port that was asked for is usable: %s. Mend it, or ask for another.",
                   reasons);
    else if (out_of_memory)
        log_notice(log, "no port is usable: %s. Other processes may hold the adapter's resources.",
                   reasons);
}

int survey_take(struct survey *survey, const struct config *config, const struct log *log)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    int error = 0;

    *survey = (struct survey){0};
    if (devices && devices[0]) {
        survey->memlock_limit = memlock_raise();
        /* Old kernels need this before any registration; on newer ones it only harms children. */
        if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
            ibv_fork_init();
    }
    for (size_t i = 0; devices && devices[i] && !error; i++)
        error = survey_device(survey, devices[i], config);
    if (devices)
        ibv_free_device_list(devices);
    if (error) {
        survey_free(survey);
        return error;
    }
    if (survey->count > 0)
        choose_rails(survey);
    report(survey, config, log);
    return 0;
}

void survey_free(struct survey *survey)
{
    free(survey->ports);
    *survey = (struct survey){0};
}
