#include "common/locality.h"

#include <hwloc.h>

#include "common/util.h"

static hwloc_topology_t load_topology(void)
{
    /*
     * x86 would move this thread over every core; pci only adds names to what sysfs tells, slowly
     * and with a leak; the others would start GPU runtimes.
     */
    static const char *const unwanted[] = {"x86",    "pci",  "cuda",      "nvml",
                                           "opencl", "rsmi", "levelzero", "gl"};
    hwloc_topology_t topology;

    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(unwanted); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

static void locate(hwloc_topology_t topology, hwloc_const_cpuset_t binding, const char *name,
                   struct locality *found)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device));) {
        if (!device->name || strcmp(device->name, name) != 0)
            continue;

        hwloc_obj_t home = hwloc_get_non_io_ancestor_obj(topology, device);
        found->is_near = hwloc_bitmap_intersects(home->cpuset, binding);
        if (hwloc_bitmap_weight(home->nodeset) == 1)
            found->numa_node = hwloc_bitmap_first(home->nodeset);
    }
}

void locality_find(unsigned count, const char *const devices[], struct locality found[])
{
    hwloc_topology_t topology = load_topology();
    hwloc_cpuset_t binding = hwloc_bitmap_alloc();
    bool known =
        topology && binding && hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_THREAD) == 0;

    for (unsigned i = 0; i < count; i++) {
        found[i] = (struct locality){.is_near = true, .numa_node = -1};
        if (known)
            locate(topology, binding, devices[i], &found[i]);
    }
    hwloc_bitmap_free(binding);
    if (topology)
        hwloc_topology_destroy(topology);
}
