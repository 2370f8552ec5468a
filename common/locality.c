#include "common/locality.h"

#include <hwloc.h>
#include <hwloc/linux.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include <hwloc/glibc-sched.h> /* after sched.h */

#include "common/util.h"

enum { MOST_PROCESSORS = 8192 };

/* The kernel knows each device's processors, so the rest of the machine need not be looked at. */
static void read_sysfs(const char *sysfs_path, hwloc_cpuset_t processors, int *numa_node)
{
    char path[PATH_MAX], line[16];

    snprintf(path, sizeof path, "%s/device/local_cpus", sysfs_path);
    hwloc_linux_read_path_as_cpumask(path, processors);
    snprintf(path, sizeof path, "%s/device/numa_node", sysfs_path);

    FILE *file = fopen(path, "re");
    if (file && fgets(line, sizeof line, file))
        *numa_node = (int)strtol(line, NULL, 10);
    if (file)
        fclose(file);
}

/* A site can give hwloc a saved topology, for one to correct what the firmware says. */
static void read_saved_topology(const char *name, hwloc_cpuset_t processors, int *numa_node)
{
    hwloc_topology_t topology;

    if (hwloc_topology_init(&topology) != 0)
        return;
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);

    bool is_loaded = hwloc_topology_set_xml(topology, getenv("HWLOC_XMLFILE")) == 0 &&
                     hwloc_topology_load(topology) == 0;
    for (hwloc_obj_t each = NULL; is_loaded && (each = hwloc_get_next_osdev(topology, each));) {
        if (!each->name || strcmp(each->name, name) != 0)
            continue;

        hwloc_obj_t home = hwloc_get_non_io_ancestor_obj(topology, each);
        hwloc_bitmap_copy(processors, home->cpuset);
        *numa_node =
            hwloc_bitmap_weight(home->nodeset) == 1 ? hwloc_bitmap_first(home->nodeset) : -1;
    }
    hwloc_topology_destroy(topology);
}

struct locality locality_find(const char *device, const char *sysfs_path)
{
    struct locality found = {.is_near = true, .numa_node = -1};
    hwloc_cpuset_t processors = hwloc_bitmap_alloc(), binding = hwloc_bitmap_alloc();
    cpu_set_t affinity[MOST_PROCESSORS / CPU_SETSIZE];

    if (processors && binding && sched_getaffinity(0, sizeof affinity, affinity) == 0) {
        hwloc_cpuset_from_glibc_sched_affinity(NULL, binding, affinity, sizeof affinity);
        read_sysfs(sysfs_path, processors, &found.numa_node);
        if (getenv("HWLOC_XMLFILE"))
            read_saved_topology(device, processors, &found.numa_node);
        found.is_near =
            hwloc_bitmap_iszero(processors) || hwloc_bitmap_intersects(processors, binding);
    }
    hwloc_bitmap_free(processors);
    hwloc_bitmap_free(binding);
    return found;
}

/* Slow is under half of the fastest. A far rail yields to a near one with 3/4 of its speed. */
enum rail_role rail_role_among(struct rail_traits rail, const struct rail_traits all[],
                               unsigned count)
{
    uint64_t speed = rail.megabits, fastest = 0, fastest_near = 0;

    for (unsigned i = 0; i < count; i++) {
        fastest = MAX(fastest, all[i].megabits);
        if (all[i].is_near)
            fastest_near = MAX(fastest_near, all[i].megabits);
    }
    if (2 * speed < fastest)
        return ROLE_SLOW_SPARE;

    bool yields = 2 * fastest_near >= fastest && 4 * fastest_near >= 3 * speed;
    return !rail.is_near && yields ? ROLE_FAR_SPARE : ROLE_MAIN;
}
