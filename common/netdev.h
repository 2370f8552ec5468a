/* The host's network interfaces, as far as they name, address and configure verbs ports. */
#ifndef COMMON_NETDEV_H
#define COMMON_NETDEV_H

#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

#include "common/parse.h"

/* How many links the bond has that the device's interface belongs to; 0 if there is no bond. */
unsigned netdev_bond_members(const struct ibv_device *device);
/* The class that the site has set for a RoCE port, in the driver or for rdma_cm; -1 if none. */
int netdev_traffic_class(const struct ibv_device *device, uint8_t port);

/* Each of the rest takes the list from getifaddrs, which may be NULL. */

/* The prefix length of the IP address that a RoCE GID holds; 128 where it is unknown. */
uint8_t netdev_prefix_length(const struct ifaddrs *interfaces, const union ibv_gid *gid);
/* Whether `name` is an IP-over-InfiniBand interface of the port with this GID. */
bool netdev_is_on_port(const struct ifaddrs *interfaces, const char *name,
                       const union ibv_gid *gid);
/* Finds an address on that port's interfaces, in one of the subnets if any are given. */
bool netdev_ipoib_address(const struct ifaddrs *interfaces, const union ibv_gid *gid,
                          const struct subnet_list *subnets, union ibv_gid *address);
bool netdev_has_mac(const struct ifaddrs *interfaces, const char *name, const uint8_t mac[6]);
/* Returns false for an entry that has no IP address, or a link-local one. */
bool netdev_routable_address(const struct ifaddrs *entry, union ibv_gid *address);

bool subnets_contain(const struct subnet_list *subnets, const void *address);

#endif
