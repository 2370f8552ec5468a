#include "common/netdev.h"

#include <glob.h>
#include <limits.h>
#include <net/ethernet.h>
#include <netpacket/packet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

enum { IPOIB_ADDRESS_LENGTH = 20, SETTING_SIZE = 256 };

/* Reads the first line of the first file in sysfs that matches a pattern. */
static PRINTF_LIKE(2) bool read_setting(char line[SETTING_SIZE], const char *format, ...)
{
    char pattern[PATH_MAX];
    va_list arguments;
    glob_t found;

    va_start(arguments, format);
    vsnprintf(pattern, sizeof pattern, format, arguments);
    va_end(arguments);

    FILE *file = glob(pattern, 0, NULL, &found) == 0 ? fopen(found.gl_pathv[0], "re") : NULL;
    bool is_read = file && fgets(line, SETTING_SIZE, file);
    if (file)
        fclose(file);
    globfree(&found);
    return is_read;
}

unsigned netdev_bond_members(const struct ibv_device *device)
{
    char line[SETTING_SIZE], *rest = line;
    unsigned count = 0;

    if (read_setting(line, "%s/device/net/*/master/bonding/slaves", device->ibdev_path))
        while (strtok_r(rest, " \n", &rest))
            count++;
    return count;
}

static int class_in(const char *text)
{
    char *end;
    long value = strtol(text, &end, 10);

    return end != text && value >= 0 && value <= UINT8_MAX ? (int)value : -1;
}

int netdev_traffic_class(const struct ibv_device *device, uint8_t port)
{
    static const char global[] = "Global tclass=";
    char line[SETTING_SIZE];

    /* NVIDIA's own driver has this file, and imposes its class on all RC QPs. */
    if (read_setting(line, "%s/tc/%u/traffic_class", device->ibdev_path, port) &&
        strncmp(line, global, strlen(global)) == 0 && class_in(line + strlen(global)) >= 0)
        return class_in(line + strlen(global));

    /* rdma_cm's default is 0 until someone sets it. The root of sysfs lies three folders up. */
    int root_length = (int)(strlen(device->ibdev_path) - strlen(device->name)) -
                      (int)strlen("/class/infiniband/");
    return read_setting(line, "%.*s/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos",
                        root_length, device->ibdev_path, device->name, port) &&
                   class_in(line) > 0
               ? class_in(line)
               : -1;
}

/* IPv4 fills the last four bytes, and `high` goes before them as the mapping requires. */
static bool read_address(const struct sockaddr *address, uint8_t high, struct in6_addr *result)
{
    if (address && address->sa_family == AF_INET6) {
        *result = ((const struct sockaddr_in6 *)address)->sin6_addr;
        return true;
    }
    if (!address || address->sa_family != AF_INET)
        return false;
    memset(result->s6_addr, high, 10);
    memset(&result->s6_addr[10], 0xff, 2);
    memcpy(&result->s6_addr[12], &((const struct sockaddr_in *)address)->sin_addr, 4);
    return true;
}

uint8_t netdev_prefix_length(const struct ifaddrs *interfaces, const union ibv_gid *gid)
{
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct in6_addr address, mask;
        uint8_t bits = 0;

        if (!read_address(each->ifa_addr, 0, &address) ||
            memcmp(&address, gid, sizeof address) != 0 ||
            !read_address(each->ifa_netmask, 0xff, &mask))
            continue;
        for (size_t i = 0; i < sizeof mask.s6_addr; i++)
            bits += __builtin_popcount(mask.s6_addr[i]);
        return bits;
    }
    return 128;
}

/* NULL unless the interface has an address of this length. */
static const uint8_t *hardware_address(const struct ifaddrs *interfaces, const char *name,
                                       uint8_t length)
{
    /* An address can carry a label, such as eth0:1. */
    size_t stem = strcspn(name, ":");

    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        const struct sockaddr_ll *hardware = (const struct sockaddr_ll *)each->ifa_addr;

        /* InfiniBand's runs past the declared size of sll_addr. */
        if (hardware && hardware->sll_family == AF_PACKET && hardware->sll_halen == length &&
            strlen(each->ifa_name) == stem && memcmp(each->ifa_name, name, stem) == 0)
            return (const uint8_t *)hardware + offsetof(struct sockaddr_ll, sll_addr);
    }
    return NULL;
}

bool netdev_is_on_port(const struct ifaddrs *interfaces, const char *name, const union ibv_gid *gid)
{
    const size_t guid_size = sizeof gid->global.interface_id;
    const uint8_t *address = hardware_address(interfaces, name, IPOIB_ADDRESS_LENGTH);

    return address && memcmp(address + IPOIB_ADDRESS_LENGTH - guid_size, &gid->global.interface_id,
                             guid_size) == 0;
}

bool netdev_has_mac(const struct ifaddrs *interfaces, const char *name, const uint8_t mac[6])
{
    const uint8_t *address = hardware_address(interfaces, name, ETH_ALEN);

    return address && memcmp(address, mac, ETH_ALEN) == 0;
}

bool netdev_routable_address(const struct ifaddrs *entry, union ibv_gid *address)
{
    struct in6_addr found;

    if (!read_address(entry->ifa_addr, 0, &found) || IN6_IS_ADDR_LINKLOCAL(&found))
        return false;
    memcpy(address, &found, sizeof found);
    return true;
}

bool subnets_contain(const struct subnet_list *subnets, const void *address)
{
    for (unsigned i = 0; i < subnets->count; i++)
        if (same_prefix(&subnets->items[i].address, address, subnets->items[i].prefix_length))
            return true;
    return false;
}

bool netdev_ipoib_address(const struct ifaddrs *interfaces, const union ibv_gid *gid,
                          const struct subnet_list *subnets, union ibv_gid *address)
{
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
        if (netdev_routable_address(each, address) &&
            (subnets->count == 0 || subnets_contain(subnets, address)) &&
            netdev_is_on_port(interfaces, each->ifa_name, gid))
            return true;
    *address = (union ibv_gid){0};
    return false;
}
