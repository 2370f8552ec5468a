#include "btl/pingpong/base/finding.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/assert.h"

/* The names are published in docs/pingpong.md, and scripts depend on them. */
static const struct cause_text causes[CAUSE_COUNT] = {
    [CAUSE_NONE] = {"ok", "", ""},
    [CAUSE_NO_DEVICE] =
        {"no-device", "The host has no RDMA device that a program can use.",
         "Load the adapter's driver and ib_uverbs; \"rdma link\" should then list it."},
    [CAUSE_NO_PROVIDER] =
        {"no-provider", "The kernel has an RDMA device, but libibverbs has no library for it.",
         "Install the provider libraries: ibverbs-providers on Debian, libibverbs on Red Hat."},
    [CAUSE_NO_PERMISSION] = {"no-permission", "This user may not open the RDMA device.",
                             "Make /dev/infiniband/uverbs* readable and writable, as rdma-core's "
                             "udev rules do. In a container, pass those devices in."},
    [CAUSE_DEVICE_ERROR] = {"device-error",
                            "The adapter refused something that the transport needs.",
                            "Look in dmesg, and check the driver and firmware; or leave the "
                            "adapter out with btl_verbs_if_exclude."},
    [CAUSE_NO_PORT_SELECTED] =
        {"no-port-selected", "The settings rule out every port.",
         "Correct --device, btl_verbs_if_include or btl_verbs_if_exclude; --list shows the ports."},
    [CAUSE_PORT_DOWN] = {"port-down", "The port has no link.",
                         "Check its cable, its switch port and its interface. If it is not meant "
                         "to be used, name it in btl_verbs_if_exclude."},
    [CAUSE_NO_SUBNET_MANAGER] = {"no-subnet-manager",
                                 "The port has a link, but no subnet manager has configured it.",
                                 "Start one on this fabric, such as opensm or the switch's own."},
    [CAUSE_NO_ADDRESS] = {"no-address", "The port has no address that the settings allow.",
                          "Give its interface an IP address, or correct btl_verbs_ipaddr_include "
                          "and btl_verbs_gid_index; --list shows the addresses."},
    [CAUSE_LOCK_LIMIT] =
        {"lock-limit", "The limit on locked memory is too low.",
         "Raise it: \"ulimit -l unlimited\", memlock in /etc/security/limits.conf, or "
         "LimitMEMLOCK=infinity in the systemd unit of the batch daemon."},
    [CAUSE_NO_COMMON_GID] = {"no-common-gid", "The two ports have no type of address in common.",
                             "Give both the same link layer, RoCE version and IP family, and check "
                             "btl_verbs_gid_index and btl_verbs_ipaddr_include on both hosts."},
    [CAUSE_NO_COMMON_SUBNET] =
        {"no-common-subnet",
         "The two ports are in different subnets, and nothing routes between them.",
         "Put them in one subnet or add routes; btl_verbs_ipaddr_include chooses among several "
         "addresses."},
    [CAUSE_PKEY_MISMATCH] =
        {"pkey-mismatch", "The ports share no partition in which one of them is a full member.",
         "Set btl_verbs_pkey alike on both hosts, and check the subnet manager's partitions."},
    [CAUSE_DEAD_PATH] = {"dead-path",
                         "The ports are up, but packets do not get from one to the other.",
                         "Check the cables, switches and VLANs between them. For RoCE v2, "
                         "firewalls must pass UDP port 4791."},
    [CAUSE_PATH_MTU] =
        {"path-mtu",
         "Small packets pass and large ones do not: something on the way has a smaller MTU than "
         "the ports.",
         "Raise the MTU of the switches and routers between them, or lower that of both ports."},
    [CAUSE_BAD_RAIL] =
        {"bad-rail", "This rail carries nothing, although others between the hosts do.",
         "Check its cables, switches and VLANs. Until then, name it in btl_verbs_if_exclude."},
    [CAUSE_UNSTABLE_PATH] = {"unstable-path",
                             "A connection failed during the run, and was migrated or repaired.",
                             "Look for a flapping link in the ports' error counters. On a "
                             "congested fabric, raise btl_verbs_timeout."},
    [CAUSE_WRONG_DATA] = {"wrong-data", "Data arrived changed, and the adapter reported no error.",
                          "Run no jobs here. If btl_verbs_rings is on, set it to auto; otherwise "
                          "suspect the adapter, its firmware or the host's memory."},
    [CAUSE_WIRE_VERSION] =
        {"wire-version", "The two hosts have releases of btl-verbs that cannot talk to each other.",
         "Install the same release on both."},
    [CAUSE_NOBODY_LISTENING] =
        {"nobody-listening",
         "No server answered on the TCP side channel; the fabric was not tried.",
         "Start btl-verbs-pingpong on the other host. Check its name, --port, --bind and "
         "firewalls."},
    [CAUSE_SERVER_BUSY] =
        {"server-busy", "The server is serving another client; the fabric was not tried.",
         "Try again later, or start another server with its own --port. A server with "
         "--keep-serving lets clients wait their turn, for as long as their --wait."},
    [CAUSE_PEER_LOST] = {"peer-lost",
                         "The other end exited, was stopped, or can no longer be reached over TCP.",
                         "See what it printed, and run again."},
    [CAUSE_BAD_PEER] = {"bad-peer", "The other end does not behave like btl-verbs-pingpong.",
                        "Check the host and --port: another program may be using that port."},
    [CAUSE_OVER_LIMIT] = {"over-limit", "The client asked for more than the server allows.",
                          "Lower --sizes, or raise the server's --max-size."},
    [CAUSE_SYSTEM_ERROR] = {"system-error", "The host refused something that the tool needs.",
                            "Mend what the message names. For an address in use choose another "
                            "--port; for lack of memory lower --sizes."},
    [CAUSE_INTERRUPTED] = {"interrupted", "The run was interrupted before it had a result.",
                           "Run it again."},
    [CAUSE_USAGE] = {"usage", "An option or a parameter is wrong.",
                     "See btl-verbs-pingpong --help."},
    [CAUSE_NO_RDMA_CM] =
        {"no-rdma-cm",
         "The port needs rdma_cm to connect, and /dev/infiniband/rdma_cm cannot be opened.",
         "Load the rdma_ucm module, and make that file readable and writable. In a container, pass "
         "it in. If the adapter has UD, btl_verbs_connect=ud needs no rdma_cm."},
};

const struct cause_text *cause_text(enum cause cause)
{
    ASSERT(cause < CAUSE_COUNT);
    return &causes[cause];
}

enum cause cause_refine(enum cause cause, const char *text)
{
    return cause == CAUSE_DEVICE_ERROR && strstr(text, "open rdma_cm") ? CAUSE_NO_RDMA_CM : cause;
}

const char *status_name(enum status status)
{
    return (const char *[]){"healthy", "degraded", "failed", "misuse"}[status];
}

const char *side_name(enum side side)
{
    return side == SIDE_CLIENT ? "client" : "server";
}

void finding_note(struct finding *finding, enum side side, const char *format, ...)
{
    size_t used = strlen(finding->saw[side]);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(finding->saw[side] + used, SAW_SIZE - used, format, arguments);
    va_end(arguments);
}

/* When both ends run on one host, both report that host's faults. One finding shows both. */
static struct finding *find_duplicate(struct verdict *verdict, const struct finding *finding)
{
    for (struct finding *duplicate = verdict->findings;
         duplicate < verdict->findings + verdict->count; duplicate++)
        if (duplicate->cause == finding->cause && strcmp(duplicate->step, finding->step) == 0 &&
            !duplicate->saw[SIDE_SERVER][0] && !finding->saw[SIDE_CLIENT][0])
            return duplicate;
    return NULL;
}

void verdict_add(struct verdict *verdict, enum status status, const struct finding *finding)
{
    struct finding *duplicate = find_duplicate(verdict, finding);

    if (duplicate)
        memcpy(duplicate->saw[SIDE_SERVER], finding->saw[SIDE_SERVER], SAW_SIZE);
    else if (verdict->count < MAX_FINDINGS)
        verdict->findings[verdict->count++] = *finding;
    /* The list is full, but the finding that decides the status must be in it. */
    else if (status > verdict->status)
        verdict->findings[MAX_FINDINGS - 1] = *finding;
    verdict->status = MAX(verdict->status, status);
}

void verdict_fail(struct verdict *verdict, enum cause cause, const char *step, enum side side,
                  const char *format, ...)
{
    struct finding finding = {.cause = cause};
    va_list arguments;

    snprintf(finding.step, sizeof finding.step, "%s", step);
    va_start(arguments, format);
    vsnprintf(finding.saw[side], SAW_SIZE, format, arguments);
    va_end(arguments);
    verdict_add(verdict,
                cause == CAUSE_USAGE || cause == CAUSE_OVER_LIMIT ? STATUS_MISUSE : STATUS_FAILED,
                &finding);
}
