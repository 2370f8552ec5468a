/* Which adapters are near this process, and so which rails are only spares. */
#ifndef COMMON_LOCALITY_H
#define COMMON_LOCALITY_H

#include <stdbool.h>
#include <stdint.h>

struct locality {
    bool is_near;  /* to the processors that this thread is bound to; also where nothing is known */
    int numa_node; /* -1: unknown, or several */
};

/* `sysfs_path` is the device's ibdev_path. This never discovers the machine. */
struct locality locality_find(const char *device, const char *sysfs_path);

/* A spare carries traffic only while no better rail does. */
enum rail_role { ROLE_MAIN, ROLE_FAR_SPARE, ROLE_SLOW_SPARE };

struct rail_traits {
    uint32_t megabits; /* 0 if the port has never worked */
    bool is_near;
};

enum rail_role rail_role_among(struct rail_traits rail, const struct rail_traits all[],
                               unsigned count);

#endif
