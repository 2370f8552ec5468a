/* The adapter nearest the rank, on a machine that hwloc is told has two sockets. */
#include <hwloc.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "test/transport/traffic.h"

static char topology_file[] = "/tmp/btl-verbs-topology.XXXXXX";

static void write_socket(FILE *file, int number, int processor)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    char *cpuset, sets[1024];

    hwloc_bitmap_only(set, processor);
    hwloc_bitmap_asprintf(&cpuset, set);
    snprintf(sets, sizeof sets,
             "cpuset=\"%s\" complete_cpuset=\"%s\" nodeset=\"0x%d\" complete_nodeset=\"0x%d\"",
             cpuset, cpuset, number + 1, number + 1);
    fprintf(file,
            "<object type=\"Package\" os_index=\"%d\" %s>\n"
            "<object type=\"NUMANode\" os_index=\"%d\" %s/>\n"
            "<object type=\"PU\" os_index=\"%d\" %s/>\n"
            "<object type=\"OSDev\" name=\"softib%d\" osdev_type=\"3\"/>\n</object>\n",
            number, sets, number, sets, processor, sets, !number);
    free(cpuset);
    hwloc_bitmap_free(set);
}

/* Binds this process to one processor, which lies beside softib1. */
static int describe_machine(void **state UNUSED)
{
    FILE *file = fdopen(mkstemp(topology_file), "w");
    int processor = sched_getcpu();
    hwloc_bitmap_t both = hwloc_bitmap_alloc();
    cpu_set_t binding;
    char *cpuset;

    if (!file)
        return -1;
    hwloc_bitmap_set_range(both, processor, processor + 1);
    hwloc_bitmap_asprintf(&cpuset, both);
    fprintf(
        file,
        "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n"
        "<object type=\"Machine\" os_index=\"0\" cpuset=\"%s\" complete_cpuset=\"%s\" "
        "allowed_cpuset=\"%s\" nodeset=\"0x3\" complete_nodeset=\"0x3\" allowed_nodeset=\"0x3\">\n",
        cpuset, cpuset, cpuset);
    write_socket(file, 0, processor);
    write_socket(file, 1, processor + 1);
    fprintf(file, "</object>\n</topology>\n");
    free(cpuset);
    hwloc_bitmap_free(both);
    CPU_ZERO(&binding);
    CPU_SET(processor, &binding);
    return fclose(file) || sched_setaffinity(0, sizeof binding, &binding) ||
           setenv("HWLOC_XMLFILE", topology_file, 1) || setenv("HWLOC_THISSYSTEM", "1", 1);
}

static int forget_machine(void **state UNUSED)
{
    return unlink(topology_file);
}

static void the_far_adapter_is_kept_for_a_fault(void **state UNUSED)
{
    struct rail_stats near = {0}, far = {0};

    simulation_connect((struct softib_config){.adapters = 2});
    simulation_get(4 * MIB);
    assert_true(stats_rail(nodes[0].transport, 0, &near) &&
                stats_rail(nodes[0].transport, 1, &far));
    assert_string_equal(near.name, "softib1:1");
    assert_true(near.bytes >= 4 * MIB);
    assert_int_equal(far.bytes, 0);

    softib_set_port_up(port_at(0, 1, 1), false);
    simulation_exchange();
    simulation_get(4 * MIB);
    assert_true(node_rail_bytes(&nodes[0], 1) >= 4 * MIB);
    assert_int_equal(node_counter(&nodes[0], COUNTER_COPIED), 0);

    softib_set_port_up(port_at(0, 1, 1), true);
    simulation_run_for(5 * SECOND);

    uint64_t far_bytes = node_rail_bytes(&nodes[0], 1);
    simulation_exchange();
    simulation_get(4 * MIB);
    assert_int_equal(node_rail_bytes(&nodes[0], 1), far_bytes);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_far_adapter_is_kept_for_a_fault)};

    return cmocka_run_group_tests(tests, describe_machine, forget_machine);
}
