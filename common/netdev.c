#include "common/netdev.h"

#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <string.h>

#include "common/util.h"

enum { IPOIB_ADDRESS_LENGTH = 20 };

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

bool netdev_is_on_port(const struct ifaddrs *interfaces, const char *name, const union ibv_gid *gid)
{
    const size_t guid_size = sizeof gid->global.interface_id;

    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        const struct sockaddr_ll *hardware = (const struct sockaddr_ll *)each->ifa_addr;

        if (!hardware || hardware->sll_family != AF_PACKET || strcmp(each->ifa_name, name) != 0)
            continue;
        /* The hardware address ends in the port's GUID, and runs past sll_addr's declared size. */
        const char *address = (const char *)hardware + offsetof(struct sockaddr_ll, sll_addr);
        return hardware->sll_hatype == ARPHRD_INFINIBAND &&
               hardware->sll_halen == IPOIB_ADDRESS_LENGTH &&
               memcmp(address + IPOIB_ADDRESS_LENGTH - guid_size, &gid->global.interface_id,
                      guid_size) == 0;
    }
    return false;
}

bool subnets_contain(const struct subnet_list *subnets, const void *address)
{
    for (unsigned i = 0; i < subnets->count; i++)
        if (same_prefix(&subnets->items[i].address, address, subnets->items[i].prefix_length))
            return true;
    return false;
}

bool netdev_port_in_subnets(const struct ifaddrs *interfaces, const union ibv_gid *gid,
                            const struct subnet_list *subnets)
{
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        struct in6_addr address;

        if (read_address(each->ifa_addr, 0, &address) && subnets_contain(subnets, &address) &&
            netdev_is_on_port(interfaces, each->ifa_name, gid))
            return true;
    }
    return false;
}
