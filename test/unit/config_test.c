/* The parameters, and the btl_openib_* settings that sites still carry. */
#include <string.h>

#include "common/config.h"
#include "test/unit/unit.h"

static struct config config;
static char said[4 * LOG_TEXT_SIZE];

static void remember(UNUSED void *context, UNUSED enum log_level level, const char *text)
{
    text_append(said, sizeof(said), "%s\n", text);
}

static const char *look_up(void *context, const char *name)
{
    for (const char **setting = context; *setting; setting += 2)
        if (strcmp(*setting, name) == 0)
            return setting[1];
    return NULL;
}

static bool load(const char **settings)
{
    said[0] = '\0';
    return config_load(&config, look_up, settings, &(struct log){.write = remember});
}

/* Takes names and values in turn. */
#define LOAD(...) load((const char *[]){__VA_ARGS__, NULL})

static void defaults_are_valid_and_blank_means_unset(UNUSED void **state)
{
    assert_true(LOAD("btl_verbs_pkey", " ", "btl_verbs_if_include", ""));
    assert_string_equal(said, "");
    assert_true(config.apm && !config.stats && config.if_include.count == 0);
    assert_int_equal(config.pkey, CONFIG_AUTO);

    for (size_t i = 0; i < CONFIG_PARAMETER_COUNT; i++) {
        const struct config_parameter *parameter = &config_parameters[i];

        assert_ptr_equal(config_find(parameter->name), parameter);
        assert_true(parameter->help && parameter->form);
        if (parameter->initial)
            assert_true(config_set(&config, parameter, "", parameter->initial, &(struct log){0}));
    }
}

static void every_wrong_value_is_named_with_what_to_write(UNUSED void **state)
{
    assert_true(LOAD("btl_verbs_service_level", "15"));
    assert_false(LOAD("btl_verbs_service_level", "16", "btl_verbs_rings", "\033[2J"));
    assert_non_null(strstr(said, "btl_verbs_service_level is \"16\""));
    assert_non_null(strstr(said, "0 to 15"));
    assert_non_null(strstr(said, "btl_verbs_rings"));
    assert_null(strchr(said, '\033'));
}

static void the_direct_path_can_be_switched_off_but_not_forced(UNUSED void **state)
{
    static const char *const off[] = {"off", " OFF ", "0", "no"}, *const on[] = {"Auto", "on", "1"};

    for (size_t i = 0; i < ARRAY_LENGTH(off); i++)
        assert_true(LOAD("btl_verbs_direct", off[i]) && config.direct == DIRECT_OFF);
    for (size_t i = 0; i < ARRAY_LENGTH(on); i++)
        assert_true(LOAD("btl_verbs_direct", on[i]) && config.direct == DIRECT_AUTO);
    assert_false(LOAD("btl_verbs_direct", "mlx5"));
    assert_non_null(strstr(said, "Write auto|off."));
}

static void a_count_does_not_force_a_feature_on(UNUSED void **state)
{
    static const char *const counts[] = {"2", "16", " 0x10 ", "4294967295", "4294967296", "-1"};

    for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
        assert_false(LOAD("btl_verbs_rings", counts[i]));
        assert_int_equal(config.rings, RINGS_AUTO);
        assert_non_null(strstr(said, counts[i]));
        assert_non_null(strstr(said, "Write auto|on|off."));
    }
    assert_true(LOAD("btl_verbs_rings", "1") && config.rings == RINGS_ON);
    assert_true(LOAD("btl_verbs_rings", " On") && config.rings == RINGS_ON);
    assert_true(LOAD("btl_verbs_rings", "0") && config.rings == RINGS_OFF);
    /* Plain booleans follow Open MPI, whose users write verbose=100. */
    assert_true(LOAD("btl_verbs_verbose", "100") && config.verbose);
}

static void include_and_exclude_contradict(UNUSED void **state)
{
    assert_false(LOAD("btl_verbs_if_include", "a", "btl_verbs_if_exclude", "b"));
    assert_true(LOAD("btl_openib_if_include", "a", "btl_verbs_if_exclude", "b"));
    assert_int_equal(config.if_include.count, 0);
}

static void openib_settings_apply_unless_overridden(UNUSED void **state)
{
    assert_true(LOAD("btl_openib_pkey", "0x8100", "btl_openib_ib_timeout", "30",
                     "btl_verbs_timeout", "18", "btl_openib_allow_ib", "false",
                     "btl_openib_use_eager_rdma", "0", "btl_openib_max_inline_data", "0"));
    assert_string_equal(said, "");
    assert_int_equal(config.pkey, 0x8100);
    assert_int_equal(config.timeout, 18);
    assert_int_equal(config.rings, RINGS_OFF);
    assert_true(!config.allow_infiniband && config.max_inline == 0);

    assert_true(LOAD("btl_openib_use_eager_rdma", "1", "btl_openib_max_inline_data", "-1"));
    assert_true(config.rings == RINGS_AUTO && config.max_inline > 0);

    assert_false(LOAD("btl_openib_ib_timeout", "32"));
    assert_non_null(strstr(said, "btl_openib_ib_timeout"));
}

static void openib_numbers_are_read_as_open_mpi_reads_them(UNUSED void **state)
{
    static const struct {
        const char *text;
        uint32_t value;
    } right[] = {{"64k", 64 << 10},   {"1M # bytes", 1 << 20},
                 {"16KiB", 16 << 10}, {"0x2k\r", 2 << 10},
                 {"010", 8},          {"+12", 12}};
    static const char *const wrong[] = {"64 k", "4g", "k", "64x", "1.5k", "-2"};

    for (size_t i = 0; i < ARRAY_LENGTH(right); i++) {
        assert_true(LOAD("btl_openib_eager_limit", right[i].text));
        assert_int_equal(config.openib_eager_limit, right[i].value);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_false(LOAD("btl_openib_eager_limit", wrong[i]));

    assert_true(LOAD("btl_openib_ib_pkey_val", "0x8100", "btl_openib_ib_max_inline_data", "1k"));
    assert_true(config.pkey == 0x8100 && config.max_inline == 1024);
    assert_false(LOAD("btl_openib_ib_pkey_val", "red"));
    assert_non_null(strstr(said, "btl_openib_ib_pkey_val is"));
}

static void comments_and_quotes_are_not_part_of_a_value(UNUSED void **state)
{
    assert_true(LOAD("btl_verbs_if_include", "\"a, b\" # not c, d", "btl_verbs_apm", "'no' // yet",
                     "btl_verbs_ipaddr_include", "192.0.2.0/24 /* lab */", "btl_verbs_pkey",
                     "# none"));
    assert_int_equal(config.if_include.count, 2);
    assert_string_equal(config.if_include.items[1].name, "b");
    assert_int_equal(config.ipaddr_include.items[0].prefix_length, 96 + 24);
    assert_true(!config.apm && config.pkey == CONFIG_AUTO);

    assert_true(LOAD("btl_verbs_keep_dir", "\"//a b/c#d\" # kept"));
    assert_string_equal(config.keep_dir, "//a b/c#d");
}

static const char *check_name(const char *name, bool knows_all)
{
    static const char *const known[] = {"btl_verbs_if_include", "btl_verbs_if_exclude", NULL};

    said[0] = '\0';
    config_check_name(name, known, knows_all, &(struct log){.write = remember});
    return said;
}

static void a_wrong_name_gets_the_nearest(UNUSED void **state)
{
    assert_non_null(strstr(check_name("btl_verbs_if_exlude", false), "is btl_verbs_if_exclude."));
    assert_non_null(strstr(check_name("BTL-VERBS-IF-INCLUDE", false), "is btl_verbs_if_include."));
    assert_non_null(strstr(check_name("btl_verbs_include", true), "is btl_verbs_if_include."));
    assert_non_null(strstr(check_name("btl_openib_PKey", false), "is btl_openib_pkey."));
    assert_string_equal(check_name("btl_verbs_eager_limit", false), "");
    assert_string_equal(check_name("btl_verbs_if_exclude", true), "");
    assert_string_equal(check_name("btl_openib_anything", true), "");
    assert_string_equal(check_name("btl_tcp_if_exlude", true), "");
}

static void receive_queues_as_sites_write_them(UNUSED void **state)
{
    static const char *const right[] = {
        "P,65536,256,192,128",
        "P,128,64,32,32,32:S,2048,1024,128,32:S,12288,1024,128,32:S,65536,1024,128,32",
        "S,4096,1024:S,12288,512:S,65536,512",
        "P,65536,64",
        "X,4096,1024:X,12288,512:X,65536,512",
        "P,65536,256,192,128:S,128,256,192,128:S,2048,1024,1008,64:S,65536,1024,1008,64",
    };
    static const char *const wrong[] = {"Q,128,64", "S,128", "S,128,many", "S,1,2,3,4,5,6,7"};

    for (size_t i = 0; i < ARRAY_LENGTH(right); i++) {
        assert_true(LOAD("btl_openib_receive_queues", right[i]));
        assert_string_equal(said, "");
    }
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_false(LOAD("btl_openib_receive_queues", wrong[i]));
}

static void unsupported_requests_get_a_notice(UNUSED void **state)
{
    assert_true(LOAD("btl_openib_want_cuda_gdr", "true", "btl_openib_cpc_include", "oob"));
    assert_non_null(strstr(said, "btl_openib_want_cuda_gdr"));
    assert_non_null(strstr(said, "btl_openib_cpc_include"));
    assert_true(LOAD("btl_openib_want_cuda_gdr", "false", "btl_openib_cpc_include", "udcm"));
    assert_int_equal(config.connect, CONNECT_UD);
    assert_true(LOAD("btl_openib_cpc_exclude", "UDCM,"));
    assert_int_equal(config.connect, CONNECT_RDMACM);
    assert_string_equal(said, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_valid_and_blank_means_unset),
        cmocka_unit_test(every_wrong_value_is_named_with_what_to_write),
        cmocka_unit_test(a_count_does_not_force_a_feature_on),
        cmocka_unit_test(the_direct_path_can_be_switched_off_but_not_forced),
        cmocka_unit_test(include_and_exclude_contradict),
        cmocka_unit_test(openib_settings_apply_unless_overridden),
        cmocka_unit_test(openib_numbers_are_read_as_open_mpi_reads_them),
        cmocka_unit_test(comments_and_quotes_are_not_part_of_a_value),
        cmocka_unit_test(a_wrong_name_gets_the_nearest),
        cmocka_unit_test(receive_queues_as_sites_write_them),
        cmocka_unit_test(unsupported_requests_get_a_notice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
