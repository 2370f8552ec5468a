#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "common/netdev.h"
#include "common/parse.h"
#include "test/unit/unit.h"

static void numbers(UNUSED void **state)
{
    static const struct {
        const char *text;
        uint32_t value;
    } right[] = {
        {"0", 0}, {" 12\t", 12}, {"010", 10}, {"0X8100", 0x8100}, {"4294967295", UINT32_MAX}};
    static const char *const wrong[] = {"",    " ",  "-1", "+1",         "1.5",
                                        "1 2", "0x", "7k", "4294967296", "99999999999999999999999"};
    uint32_t value;

    for (size_t i = 0; i < ARRAY_LENGTH(right); i++) {
        assert_null(parse_number(right[i].text, &value));
        assert_int_equal(value, right[i].value);
    }
    value = 77;
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_non_null(parse_number(wrong[i], &value));
    assert_int_equal(value, 77);
}

static void booleans_and_choices(UNUSED void **state)
{
    static const char *const alternating[] = {"0",   "1",   "False", "TRUE",     " no ",
                                              "yes", "off", "100",   "disabled", "enabled"};
    uint32_t position;
    bool value;

    for (size_t i = 0; i < ARRAY_LENGTH(alternating); i++) {
        assert_null(parse_boolean(alternating[i], &value));
        assert_int_equal(value, i % 2);
    }
    assert_non_null(parse_boolean("maybe", &value));

    assert_null(parse_choice(" RC", "auto|rcx|rc", &position));
    assert_int_equal(position, 2);
    assert_non_null(parse_choice("r", "auto|rc", &position));
    assert_non_null(parse_choice("auto|rc", "auto|rc", &position));
    assert_non_null(parse_choice("", "auto|rc", &position));
}

static void interfaces(UNUSED void **state)
{
    static const char *const wrong[] = {",",     "mlx5_0:",       "mlx5_0:0", "mlx5_0:256", ":1",
                                        "a:1:2", "mlx5_0 mlx5_1", "a;b",      "^mlx5_0"};
    struct interface_list list;

    assert_null(parse_interfaces(",mthca0, mlx5_10:2 ,,ib0.8109,", &list));
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_non_null(parse_interfaces(wrong[i], &list));
    assert_int_equal(list.count, 3);
    assert_string_equal(list.items[0].name, "mthca0");
    assert_int_equal(list.items[0].port, 0);
    assert_string_equal(list.items[1].name, "mlx5_10");
    assert_int_equal(list.items[1].port, 2);
    assert_string_equal(list.items[2].name, "ib0.8109");
}

static void limits_are_exact(UNUSED void **state)
{
    char items[PARSE_MAX_TEXT + 2] = "", name[PARSE_MAX_ITEM + 1] = "";
    struct interface_list list;

    for (int i = 0; i < PARSE_MAX_ITEMS; i++)
        memcpy(items + 2 * i, "a,", 3);
    assert_null(parse_interfaces(items, &list));
    items[2 * PARSE_MAX_ITEMS] = 'a';
    assert_non_null(parse_interfaces(items, &list));

    memset(items + 1, ',', PARSE_MAX_TEXT - 1);
    assert_null(parse_interfaces(items, &list));
    items[PARSE_MAX_TEXT] = ',';
    assert_non_null(parse_interfaces(items, &list));

    memset(name, 'a', PARSE_MAX_ITEM - 1);
    assert_null(parse_interfaces(name, &list));
    name[PARSE_MAX_ITEM - 1] = 'a';
    assert_non_null(parse_interfaces(name, &list));
}

static bool holds(const struct subnet_list *list, const char *text)
{
    struct in6_addr address;

    assert_int_equal(inet_pton(AF_INET6, text, &address), 1);
    return subnets_contain(list, &address);
}

static void subnets(UNUSED void **state)
{
    static const char *const wrong[] = {"192.0.2",    "192.0.2.0/33", "192.0.2.0/",
                                        "fd00::/129", "/8",           "eth0"};
    struct subnet_list list;

    assert_null(parse_subnets("192.0.2.16/28; 2001:db8::/33,198.51.100.7", &list));
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_non_null(parse_subnets(wrong[i], &list));
    assert_true(holds(&list, "::ffff:192.0.2.31"));
    assert_false(holds(&list, "::ffff:192.0.2.32"));
    assert_true(holds(&list, "2001:db8:7fff::1"));
    assert_false(holds(&list, "2001:db8:8000::1"));
    assert_true(holds(&list, "::ffff:198.51.100.7"));
    assert_false(holds(&list, "::ffff:198.51.100.6"));

    assert_null(parse_subnets("0.0.0.0/0", &list));
    assert_true(holds(&list, "::ffff:203.0.113.1"));
    assert_false(holds(&list, "fe80::1"));
}

static void random_text_yields_an_error_or_a_sound_list(UNUSED void **state)
{
    static const char alphabet[] = "a0119::,,./ ;x\xff";
    unsigned accepted = 0;

    srandom(1);
    for (int round = 0; round < 20000; round++) {
        struct interface_list names = {0};
        struct subnet_list list = {0};
        char text[16] = "";

        for (size_t i = random() % sizeof(text); i-- > 0;)
            text[i] = alphabet[random() % strlen(alphabet)];
        assert_true(parse_interfaces(text, &names) ? names.count == 0 : names.count > 0);
        assert_true(parse_subnets(text, &list) ? list.count == 0 : list.count > 0);
        for (unsigned i = 0; i < names.count; i++)
            assert_true(names.items[i].name[0] && !strpbrk(names.items[i].name, ":, "));
        for (unsigned i = 0; i < list.count; i++)
            assert_in_range(list.items[i].prefix_length, 0, 128);
        accepted += list.count > 0;
    }
    assert_int_not_equal(accepted, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers),    cmocka_unit_test(booleans_and_choices),
        cmocka_unit_test(interfaces), cmocka_unit_test(limits_are_exact),
        cmocka_unit_test(subnets),    cmocka_unit_test(random_text_yields_an_error_or_a_sound_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
