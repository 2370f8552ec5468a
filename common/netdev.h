/* The host's network interfaces, as far as they name and address verbs ports. */
#ifndef COMMON_NETDEV_H
#define COMMON_NETDEV_H

#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

#include "common/parse.h"

/* Each takes the list from getifaddrs, which may be NULL. */

/* The prefix length of the IP address that a RoCE GID holds; 128 where it is unknown. */
uint8_t netdev_prefix_length(const struct ifaddrs *interfaces, const union ibv_gid *gid);
/* Whether `name` is an IP-over-InfiniBand interface of the port with this GID. */
bool netdev_is_on_port(const struct ifaddrs *interfaces, const char *name,
                       const union ibv_gid *gid);
/* Whether one of that port's interfaces has an address in one of the subnets. */
bool netdev_port_in_subnets(const struct ifaddrs *interfaces, const union ibv_gid *gid,
                            const struct subnet_list *subnets);

bool subnets_contain(const struct subnet_list *subnets, const void *address);

#endif
