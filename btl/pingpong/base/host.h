/* What one end tells the other about its host: the ports that it may use, and their faults. */
#ifndef BTL_PINGPONG_BASE_HOST_H
#define BTL_PINGPONG_BASE_HOST_H

#include "btl/pingpong/base/finding.h"
#include "common/verbs/survey.h"

enum { HOST_MAX_PORTS = 32, HOST_NAME_SIZE = 72 };

struct host_port {
    char name[HOST_NAME_SIZE]; /* device:port; empty for a fault of the whole host */
    enum cause cause;          /* CAUSE_NONE if the host sees no fault in the port */
    char state[SURVEY_REASON_SIZE];
    uint32_t mtu, pkey, gid_count;
    uint32_t megabits; /* the link's rate; 0 if unknown */
    struct gid gids[PORT_MAX_GIDS];
};

struct host {
    char name[HOST_NAME_SIZE];
    uint64_t lock_limit;
    unsigned port_count;
    /* The working ports come first, each at the same index as in the survey. */
    struct host_port ports[HOST_MAX_PORTS];
};

void host_describe(struct host *host, const struct survey *survey);
unsigned host_working_ports(const struct host *host);
/* Adds a finding for each fault that the host sees in itself. */
void host_judge(const struct host *host, enum side side, struct verdict *verdict);

enum port_measure { MEASURE_MTU, MEASURE_MEGABITS, MEASURE_COUNT };

/* A working port that has a smaller MTU or a lower rate than another of its host's. */
struct weak_port {
    enum port_measure measure;
    char host[HOST_NAME_SIZE], port[HOST_NAME_SIZE], best_port[HOST_NAME_SIZE];
    uint32_t value, best_value;
};
enum { HOST_MAX_WEAK_PORTS = MEASURE_COUNT * MAX_RAILS };

/* Fills `weak`, which has room for HOST_MAX_WEAK_PORTS, and returns how many entries it wrote. */
unsigned host_find_weak_ports(const struct host *host, struct weak_port *weak);

struct host_name {
    char text[HOST_NAME_SIZE];
};
struct host_name port_name(const struct surveyed_port *port);
unsigned port_mtu(const struct surveyed_port *port);

#endif
