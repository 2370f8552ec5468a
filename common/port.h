/* What a port is at this moment, and which of its addresses the user's settings allow. */
#ifndef COMMON_PORT_H
#define COMMON_PORT_H

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>

#include "common/config.h"

enum { PORT_MAX_GIDS = 4 };

/* In order of preference. Only GIDs of one kind can reach each other. */
enum gid_kind {
    GID_INFINIBAND,
    GID_V2_IPV4,
    GID_V2_IPV6,
    GID_IWARP_IPV4, /* an IP address in the form of a GID */
    GID_IWARP_IPV6,
    GID_V2_LINK_LOCAL,
    GID_V1,
    GID_KINDS,
};

struct gid {
    union ibv_gid value;
    uint8_t kind;
    uint8_t prefix_length;
};

struct port_gid {
    struct gid gid;
    uint8_t index; /* changes when addresses come and go: look it up by value */
    char netdev[IF_NAMESIZE];
};

/* What trying a feature on a port has shown. */
enum proof { PROOF_NONE, PROOF_NO, PROOF_YES };

struct port {
    uint8_t number;
    struct ibv_port_attr attributes;
    bool is_ethernet, is_iwarp;
    uint32_t megabits; /* a guess where the speed is unknown: it only weighs the rails */
    bool has_pkey;
    uint16_t pkey, pkey_index;
    bool selected;          /* by if_include and if_exclude */
    uint32_t names_seen;    /* bit n: item n of that list names this port */
    uint8_t bond_members;   /* 0 unless the port is a bond of Ethernet links */
    int site_traffic_class; /* for RoCE; -1 if the site has set none */
    unsigned gid_count;
    struct port_gid gids[PORT_MAX_GIDS]; /* the best first */
    union ibv_gid ipoib_address;         /* sought only where the settings need one */
};

/* Returns 0 or an errno. */
int port_query(struct ibv_context *context, uint8_t number, const struct config *config,
               struct port *port);
/* Whether a port that was not active has the same state still. This reads no address. */
bool port_is_still_down(struct ibv_context *context, const struct port *port);
/* Why the port can carry nothing now, or NULL if it can. */
const char *port_problem(const struct port *port);
bool port_is_limited_member(const struct port *port);
/* For packets with a GRH. `of_route` is the class that rdma_cm has chosen, or 0. */
uint8_t port_traffic_class(const struct port *port, const struct config *config, uint8_t of_route);
/* The entry that holds this GID, or NULL. */
const struct port_gid *port_find_gid(const struct port *port, const union ibv_gid *value,
                                     uint8_t kind);

/* Why the settings rule out an entry of the GID table, or NULL if they allow it. */
const char *port_gid_problem(const char *device, const struct ibv_gid_entry *entry,
                             const struct config *config);
bool gid_equal(const struct gid *gid, const struct gid *other);
enum gid_kind gid_kind_of(const struct ibv_gid_entry *entry);
const char *gid_kind_name(enum gid_kind kind);
const char *gid_format(const union ibv_gid *value, char text[INET6_ADDRSTRLEN]);

#endif
