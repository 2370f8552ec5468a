/* What sysfs and hwloc tell of a host: near and far adapters, bonds, and the site's traffic class.
 */
#include <hwloc.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/transport/traffic.h"

#define DEVICES "class/infiniband/"

static char sysfs[] = "/tmp/btl-verbs-sysfs.XXXXXX";
static int processor; /* the one that this process is bound to */

static FILE *create_in_sysfs(const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", sysfs, name);
    for (char *slash = path + strlen(sysfs); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }

    FILE *file = fopen(path, "we");
    assert_non_null(file);
    return file;
}

static void write_sysfs(const char *name, const char *line)
{
    FILE *file = create_in_sysfs(name);

    fprintf(file, "%s\n", line);
    assert_int_equal(fclose(file), 0);
}

/* The kernel writes a mask in words of 32 bits, the highest first. */
static void place_device(const char *device, bool is_near)
{
    int own = processor + !is_near;
    char name[64], mask[1024] = "";

    text_append(mask, sizeof mask, "%08x", 1u << own % 32);
    for (int word = 0; word < own / 32; word++)
        text_append(mask, sizeof mask, ",00000000");
    snprintf(name, sizeof name, DEVICES "%s/device/local_cpus", device);
    write_sysfs(name, mask);
    snprintf(name, sizeof name, DEVICES "%s/device/numa_node", device);
    write_sysfs(name, is_near ? "0" : "1");
}

static void write_socket(FILE *file, int number)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    char *cpuset, sets[1024];

    hwloc_bitmap_only(set, processor + number);
    hwloc_bitmap_asprintf(&cpuset, set);
    snprintf(sets, sizeof sets,
             "cpuset=\"%s\" complete_cpuset=\"%s\" nodeset=\"0x%d\" complete_nodeset=\"0x%d\"",
             cpuset, cpuset, number + 1, number + 1);
    fprintf(file,
            "<object type=\"Package\" os_index=\"%d\" %s>\n"
            "<object type=\"NUMANode\" os_index=\"%d\" %s/>\n"
            "<object type=\"PU\" os_index=\"%d\" %s/>\n"
            "<object type=\"OSDev\" name=\"softib%d\" osdev_type=\"3\"/>\n</object>\n",
            number, sets, number, sets, processor + number, sets, !number);
    free(cpuset);
    hwloc_bitmap_free(set);
}

/* Two sockets, of which this process's has softib1. */
static void save_topology(void)
{
    FILE *file = create_in_sysfs("topology.xml");
    hwloc_bitmap_t both = hwloc_bitmap_alloc();
    char *cpuset, path[PATH_MAX];

    hwloc_bitmap_set_range(both, processor, processor + 1);
    hwloc_bitmap_asprintf(&cpuset, both);
    fprintf(
        file,
        "<?xml version=\"1.0\"?>\n<topology version=\"2.0\">\n"
        "<object type=\"Machine\" os_index=\"0\" cpuset=\"%s\" complete_cpuset=\"%s\" "
        "allowed_cpuset=\"%s\" nodeset=\"0x3\" complete_nodeset=\"0x3\" allowed_nodeset=\"0x3\">\n",
        cpuset, cpuset, cpuset);
    write_socket(file, 0);
    write_socket(file, 1);
    fprintf(file, "</object>\n</topology>\n");
    assert_int_equal(fclose(file), 0);
    free(cpuset);
    hwloc_bitmap_free(both);
    snprintf(path, sizeof path, "%s/topology.xml", sysfs);
    setenv("HWLOC_XMLFILE", path, 1);
}

static int bind_to_one_processor(void **state UNUSED)
{
    cpu_set_t binding;

    processor = sched_getcpu();
    CPU_ZERO(&binding);
    CPU_SET(processor, &binding);
    return !mkdtemp(sysfs) || setenv("SYSFS_PATH", sysfs, 1) ||
           sched_setaffinity(0, sizeof binding, &binding);
}

static int forget_the_host(void **state UNUSED)
{
    remove_tree(sysfs);
    return unsetenv("HWLOC_XMLFILE");
}

static int make_sysfs(void **state UNUSED)
{
    return mkdir(sysfs, S_IRWXU) != 0 && access(sysfs, W_OK) != 0;
}

/* softib1 is the main rail. */
static void expect_softib0_kept_for_a_fault(struct softib_config fabric)
{
    struct rail_stats near = {0}, far = {0};

    simulation_connect(fabric);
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

static void the_far_adapter_is_kept_for_a_fault(void **state UNUSED)
{
    place_device("softib0", false);
    place_device("softib1", true);
    expect_softib0_kept_for_a_fault((struct softib_config){.adapters = 2});
}

static void a_saved_topology_overrides_sysfs(void **state UNUSED)
{
    place_device("softib0", true);
    place_device("softib1", false);
    save_topology();
    expect_softib0_kept_for_a_fault((struct softib_config){.adapters = 2});
}

static void a_much_slower_adapter_is_kept_for_a_fault_though_near(void **state UNUSED)
{
    place_device("softib0", true);
    place_device("softib1", false);
    expect_softib0_kept_for_a_fault((struct softib_config){.profile = "unlike"});
}

static void a_fast_port_that_comes_up_late_takes_over(void **state UNUSED)
{
    simulation_create((struct softib_config){.profile = "unlike"});
    for (int host = 0; host < 2; host++)
        softib_set_port_up(port_at(host, 1, 1), false);
    simulation_start();
    simulation_exchange();
    for (int host = 0; host < 2; host++)
        softib_set_port_up(port_at(host, 1, 1), true);
    simulation_run_for(SECOND);

    uint64_t slow_bytes = node_rail_bytes(&nodes[0], 0);
    simulation_exchange();
    simulation_get(4 * MIB);
    assert_int_equal(node_rail_bytes(&nodes[0], 0), slow_bytes);
    simulation_end();
}

static void nearness_decides_only_between_rails_of_about_one_speed(void **state UNUSED)
{
    static const struct {
        uint32_t near, far;
        enum rail_role near_role, far_role;
    } cases[] = {
        {100, 100, ROLE_MAIN, ROLE_FAR_SPARE}, {100, 56, ROLE_MAIN, ROLE_FAR_SPARE},
        {100, 25, ROLE_MAIN, ROLE_SLOW_SPARE}, {100, 112, ROLE_MAIN, ROLE_FAR_SPARE},
        {100, 200, ROLE_MAIN, ROLE_MAIN},      {25, 200, ROLE_SLOW_SPARE, ROLE_MAIN},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const struct rail_traits rails[] = {{cases[i].near, true}, {cases[i].far, false}};

        assert_int_equal(rail_role_among(rails[0], rails, 2), cases[i].near_role);
        assert_int_equal(rail_role_among(rails[1], rails, 2), cases[i].far_role);
    }
}

static void expect_both_members_to_share_a_get(void)
{
    struct softib_stats before = softib_stats();

    simulation_get(2 * MIB);
    for (int member = 0; member < 2; member++)
        assert_int_equal(softib_stats().member_bytes[member] - before.member_bytes[member], MIB);
}

static void large_transfers_fill_a_bond(void **state UNUSED)
{
    write_sysfs(DEVICES "softib0/device/net/eth0/master/bonding/slaves", "eth0 eth1");
    simulation_create((struct softib_config){.profile = "bond"});
    simulation_start();
    simulation_exchange();
    softib_fail_object(0, 0, SOFTIB_RC_QP, 0);
    simulation_exchange();
    simulation_run_for(5 * SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 1);

    simulation_get(STRIPE_FROM);
    simulation_run_for(SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 3);
    expect_both_members_to_share_a_get();

    softib_set_port_up(port_at(0, 0, 1), false);
    node_send(&nodes[0], 1, 8);
    simulation_run_for(5 * SECOND);
    softib_set_port_up(port_at(0, 0, 1), true);
    simulation_get(2 * MIB);
    simulation_run_for(5 * SECOND);
    assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), 3);
    expect_both_members_to_share_a_get();
    simulation_end();
}

static void stripe_qps_follow_the_speed_and_the_setting(void **state UNUSED)
{
    static const struct {
        const char *profile;
        uint32_t setting, qps;
    } cases[] = {
        {"modern", CONFIG_AUTO, 1}, {"ndr", CONFIG_AUTO, 3}, {"ndr", 0, 1}, {"modern", 4, 5}};

    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        simulation_create((struct softib_config){.profile = cases[i].profile});
        nodes[0].config.stripe_qps = cases[i].setting;
        simulation_start();
        simulation_get(MIB);
        simulation_run_for(SECOND);

        uint64_t gets = node_counter(&nodes[0], COUNTER_GETS);
        simulation_get(MIB);
        assert_int_equal(node_counter(&nodes[0], COUNTER_QUEUE_PAIRS), cases[i].qps);
        assert_int_equal(node_counter(&nodes[0], COUNTER_GETS) - gets, MAX(cases[i].qps - 1, 1));
        simulation_end();
    }
}

static void start_with_lanes(struct softib_config fabric, uint32_t stripe_qps)
{
    simulation_create(fabric);
    nodes[0].config.stripe_qps = stripe_qps;
    simulation_start();
    simulation_get(MIB);
    simulation_run_for(SECOND);
}

static void a_silent_path_costs_one_timeout_however_many_lanes_it_has(void **state UNUSED)
{
    start_with_lanes((struct softib_config){.adapters = 2}, 4);
    softib_set_cable(port_at(0, 0, 1), SOFTIB_CUT_BOTH);
    assert_in_range(simulation_exchange(), 0, 1200 * MILLISECOND);
    simulation_run_for(1200 * MILLISECOND);
    assert_int_equal(rail_at(nodes[0].transport, 0)->connections, 0);
    simulation_end();
}

static void lanes_that_time_out_together_count_as_one_congestion(void **state UNUSED)
{
    start_with_lanes((struct softib_config){.profile = "roce"}, MAX_STRIPE_QPS);

    struct conn *conn;
    SLIST_FOREACH (conn, &conn_set_of(node_endpoint(&nodes[0], 1))->ready, ready_entry)
        conn_complete_error(conn, IBV_WC_RETRY_EXC_ERR);
    simulation_wake();
    simulation_run_for(SECOND);
    assert_int_equal(rail_at(nodes[0].transport, 0)->connections, 1 + MAX_STRIPE_QPS);
    SLIST_FOREACH (conn, &conn_set_of(node_endpoint(&nodes[0], 1))->ready, ready_entry)
        assert_int_equal(conn->timeout, nodes[0].config.timeout);
    simulation_end();
}

static void expect_traffic_class(const char *profile, uint32_t setting, uint8_t expected)
{
    struct ibv_qp_init_attr unused;
    struct ibv_qp_attr attributes;

    simulation_create((struct softib_config){.profile = profile});
    nodes[0].config.traffic_class = setting;
    simulation_start();
    simulation_exchange();
    assert_int_equal(ibv_query_qp(primary_conn_of(node_endpoint(&nodes[0], 1))->queue->qp,
                                  &attributes, IBV_QP_AV, &unused),
                     0);
    assert_int_equal(attributes.ah_attr.grh.traffic_class, expected);
    simulation_end();
}

static void the_traffic_class_is_the_users_or_else_the_sites(void **state UNUSED)
{
    static const char of_rdma_cm[] = "kernel/config/rdma_cm/softib0/ports/1/default_roce_tos";
    static const char of_driver[] = DEVICES "softib0/tc/1/traffic_class";

    expect_traffic_class("modern", CONFIG_AUTO, 0);
    expect_traffic_class("roce", CONFIG_AUTO, 106);
    write_sysfs(of_rdma_cm, "0");
    write_sysfs(of_driver, "");
    expect_traffic_class("roce", CONFIG_AUTO, 106);
    write_sysfs(of_rdma_cm, "96");
    expect_traffic_class("roce", CONFIG_AUTO, 96);
    write_sysfs(of_driver, "Global tclass=162");
    expect_traffic_class("roce", CONFIG_AUTO, 162);
    expect_traffic_class("roce", 40, 40);
    expect_traffic_class("roce", 0, 0);
}

#define HOST_TEST(test) cmocka_unit_test_setup_teardown(test, make_sysfs, forget_the_host)

int main(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(the_far_adapter_is_kept_for_a_fault),
        HOST_TEST(a_saved_topology_overrides_sysfs),
        HOST_TEST(a_much_slower_adapter_is_kept_for_a_fault_though_near),
        HOST_TEST(a_fast_port_that_comes_up_late_takes_over),
        HOST_TEST(nearness_decides_only_between_rails_of_about_one_speed),
        HOST_TEST(large_transfers_fill_a_bond),
        HOST_TEST(stripe_qps_follow_the_speed_and_the_setting),
        HOST_TEST(a_silent_path_costs_one_timeout_however_many_lanes_it_has),
        HOST_TEST(lanes_that_time_out_together_count_as_one_congestion),
        HOST_TEST(the_traffic_class_is_the_users_or_else_the_sites),
    };

    return cmocka_run_group_tests(tests, bind_to_one_processor, NULL);
}
