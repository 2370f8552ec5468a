#include "btl/pingpong/base/host.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "btl/pingpong/base/text.h"

struct host_name port_name(const struct surveyed_port *port)
{
    struct host_name name = {""};

    text_append(name.text, sizeof name.text, "%s", port->device);
    if (port->number)
        text_append(name.text, sizeof name.text, ":%u", port->number);
    return name;
}

unsigned port_mtu(const struct surveyed_port *port)
{
    enum ibv_mtu code = port->port.attributes.active_mtu;

    return code >= IBV_MTU_256 && code <= IBV_MTU_4096 ? 128u << code : 0;
}

static size_t count_paths(const char *pattern)
{
    glob_t paths;
    size_t count = glob(pattern, 0, NULL, &paths) == 0 ? paths.gl_pathc : 0;

    globfree(&paths);
    return count;
}

/* libibverbs does not say why its device list is empty, so look in sysfs and /dev. */
static enum cause explain_empty_list(const char **state)
{
    if (!count_paths("/sys/class/infiniband/*")) {
        *state = "the kernel lists no RDMA device";
        return CAUSE_NO_DEVICE;
    }
    if (!count_paths("/sys/class/infiniband_verbs/uverbs*")) {
        *state = "the kernel has an RDMA device, but ib_uverbs is not loaded";
        return CAUSE_NO_DEVICE;
    }
    if (!count_paths("/dev/infiniband/uverbs*")) {
        *state = "the kernel has an RDMA device, but /dev/infiniband does not show it";
        return CAUSE_NO_PERMISSION;
    }
    *state = "/sys/class/infiniband lists a device, and libibverbs lists none";
    return CAUSE_NO_PROVIDER;
}

static enum cause cause_of_failed_probe(const struct surveyed_port *port, uint64_t lock_limit)
{
    if (cause_refine(CAUSE_DEVICE_ERROR, port->reason) == CAUSE_NO_RDMA_CM)
        return CAUSE_NO_RDMA_CM;
    /* The kernel refuses to pin memory with EPERM, not ENOMEM, when the lock limit is 0. */
    if (port->number && lock_limit < MEMLOCK_NEEDED &&
        (port->error == ENOMEM || port->error == EPERM))
        return CAUSE_LOCK_LIMIT;
    return port->error == EACCES || port->error == EPERM ? CAUSE_NO_PERMISSION : CAUSE_DEVICE_ERROR;
}

/*
 * When the device file cannot be opened, libibverbs tries a second path, and reports only that
 * path's ENOENT. So look at the device file for the real error.
 */
static void check_device_file(struct host_port *port, const char *device)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    for (size_t i = 0; devices && devices[i]; i++) {
        char path[32 + IBV_SYSFS_NAME_MAX];

        snprintf(path, sizeof path, "/dev/infiniband/%s", devices[i]->dev_name);
        if (strcmp(ibv_get_device_name(devices[i]), device) != 0 || access(path, R_OK | W_OK) == 0)
            continue;
        port->cause = CAUSE_NO_PERMISSION;
        snprintf(port->state, sizeof port->state, "%s: %s", path, strerror(errno));
    }
    if (devices)
        ibv_free_device_list(devices);
}

static enum cause cause_of_standby(const struct port *port)
{
    enum ibv_port_state state = port->attributes.state;

    if (state <= IBV_PORT_DOWN)
        return CAUSE_PORT_DOWN;
    if (state < IBV_PORT_ACTIVE || (!port->is_ethernet && !port->attributes.lid))
        return CAUSE_NO_SUBNET_MANAGER;
    return port->has_pkey ? CAUSE_NO_ADDRESS : CAUSE_PKEY_MISMATCH;
}

static void describe_state(char *text, size_t size, const struct port *port)
{
    char address[INET6_ADDRSTRLEN];

    text_append(text, size, "%s", ibv_port_state_str(port->attributes.state));
    if (!port->is_ethernet) {
        text_append(text, size, ", LID %u, ", port->attributes.lid);
        if (port->has_pkey)
            text_append(text, size, "P_Key 0x%04x", port->pkey);
        else
            text_append(text, size, "without the P_Key asked for");
    } else if (port->gid_count) {
        const struct gid *best = &port->gids[0].gid;

        text_append(text, size, ", %s %s", gid_kind_name(best->kind),
                    gid_format(&best->value, address));
        if (best->kind != GID_V1)
            text_append(text, size, "/%u",
                        best->prefix_length -
                            (best->kind == GID_V2_IPV4 || best->kind == GID_IWARP_IPV4 ? 96 : 0));
    }
}

static void describe_port(struct host_port *to, const struct surveyed_port *from,
                          uint64_t lock_limit)
{
    memcpy(to->name, port_name(from).text, sizeof to->name);
    if (from->verdict == PORT_BROKEN) {
        to->cause = cause_of_failed_probe(from, lock_limit);
        memcpy(to->state, from->reason, sizeof to->state);
        if (!from->number && from->error == ENOENT)
            check_device_file(to, from->device);
        return;
    }
    to->cause = from->verdict == PORT_USED ? CAUSE_NONE : cause_of_standby(&from->port);
    describe_state(to->state, sizeof to->state, &from->port);
    to->mtu = port_mtu(from);
    /* For a port that reports no speed or width, the survey's rate is only a guess. */
    if (from->port.attributes.active_speed && from->port.attributes.active_width)
        to->megabits = from->port.megabits;
    to->pkey = from->port.is_ethernet ? UINT16_MAX : from->port.pkey;
    to->gid_count = from->port.gid_count;
    for (unsigned i = 0; i < to->gid_count; i++)
        to->gids[i] = from->port.gids[i].gid;
}

void host_describe(struct host *host, const struct survey *survey)
{
    *host = (struct host){.lock_limit = memlock_raise()};
    gethostname(host->name, sizeof host->name - 1);

    for (unsigned i = 0; i < survey->count && host->port_count < HOST_MAX_PORTS; i++)
        if (survey->ports[i].verdict != PORT_UNWANTED)
            describe_port(&host->ports[host->port_count++], &survey->ports[i], host->lock_limit);
    if (host->port_count)
        return;

    struct host_port *fault = &host->ports[host->port_count++];
    const char *state = survey->count ? survey->ports[0].reason : NULL;
    fault->cause = state ? CAUSE_NO_PORT_SELECTED : explain_empty_list(&state);
    text_append(fault->state, sizeof fault->state, "%s%s", survey->count ? "every port is " : "",
                state);
}

unsigned host_working_ports(const struct host *host)
{
    unsigned count = 0;

    while (count < MIN(host->port_count, (unsigned)MAX_RAILS) && !host->ports[count].cause)
        count++;
    return count;
}

void host_judge(const struct host *host, enum side side, struct verdict *verdict)
{
    for (unsigned i = 0; i < host->port_count; i++) {
        const struct host_port *port = &host->ports[i];
        struct finding finding = {.cause = port->cause};

        if (!port->cause)
            continue;
        text_append(finding.step, sizeof finding.step, "looking at %s on %s",
                    port->name[0] ? port->name : "the devices", host->name);
        finding_note(&finding, side, "%s", port->state);
        if (port->cause == CAUSE_LOCK_LIMIT)
            finding_note(&finding, side, "; the lock limit is %s",
                         bytes_word(host->lock_limit).text);
        verdict_add(verdict, host_working_ports(host) ? STATUS_DEGRADED : STATUS_FAILED, &finding);
    }
}

static uint32_t measure_of(const struct host_port *port, enum port_measure measure)
{
    return measure == MEASURE_MTU ? port->mtu : port->megabits;
}

unsigned host_find_weak_ports(const struct host *host, struct weak_port *weak)
{
    const struct host_port *end = host->ports + host_working_ports(host);
    unsigned count = 0;

    for (enum port_measure measure = 0; measure < MEASURE_COUNT; measure++) {
        const struct host_port *best = host->ports;

        for (const struct host_port *port = host->ports; port < end; port++)
            if (measure_of(port, measure) > measure_of(best, measure))
                best = port;
        for (const struct host_port *port = host->ports; port < end; port++) {
            struct weak_port found = {.measure = measure,
                                      .value = measure_of(port, measure),
                                      .best_value = measure_of(best, measure)};

            if (found.value == 0 || found.value == found.best_value)
                continue;
            memcpy(found.host, host->name, HOST_NAME_SIZE);
            memcpy(found.port, port->name, HOST_NAME_SIZE);
            memcpy(found.best_port, best->name, HOST_NAME_SIZE);
            weak[count++] = found;
        }
    }
    return count;
}
