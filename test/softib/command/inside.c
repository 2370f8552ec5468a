/* The commands that act on the surrounding run: its faults and its counters. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "test/softib/model/qp.h"

/* Reads `prefix` and a number from `*text`; -1 if they are not there. */
static int take_number(const char **text, const char *prefix)
{
    const char *digits;
    size_t count;

    if (strncmp(*text, prefix, strlen(prefix)) != 0)
        return -1;
    digits = *text + strlen(prefix);
    count = strspn(digits, "0123456789");
    *text = digits + count;
    return count && count < 9 ? strtol(digits, NULL, 10) : -1;
}

static struct softib_port parse_place(const char *text, bool with_port)
{
    const char *rest = text, *name = fabric->profile.connectx ? CONNECTX_NAME : "softib";
    struct softib_port place;

    place.host = take_number(&rest, "");
    place.adapter = take_number(&rest, "/softib");
    if (place.adapter < 0 && fabric->profile.connectx)
        place.adapter = take_number(&rest, "/" CONNECTX_NAME);
    place.port = with_port ? take_number(&rest, ":") : 1;
    if (place.host < 0 || place.adapter < 0 || place.port < 0 || *rest)
        usage_error("'%s' is not %s", text,
                    with_port ? "a port; write HOST/DEVICE:PORT, as in 0/softib0:1"
                              : "an adapter; write HOST/DEVICE, as in 0/softib0");
    if (!port_find(place))
        usage_error("there is no %s: this run has hosts 0 to %d, adapters %s0 to %s%d "
                    "and ports 1 to %d",
                    text, fabric->hosts - 1, name, name, fabric->adapters_per_host - 1,
                    fabric->ports_per_adapter);
    return place;
}

static struct softib_port parse_port(const char *text)
{
    return parse_place(text, true);
}

static int set_port(char **words)
{
    return softib_set_port_up(parse_port(words[0]), choose(words[1], "down|up"));
}

static int set_cable(char **words)
{
    return softib_set_cable(parse_port(words[0]), choose(words[1], "mend|cut-in|cut-out|cut"));
}

static int set_route(char **words)
{
    return softib_set_route_cut(parse_port(words[0]),
                                parse_number("the LID offset", words[1], 0, (1 << fabric->lmc) - 1),
                                choose(words[2], "mend|cut"));
}

static int set_adapter(char **words)
{
    struct softib_port place = parse_place(words[0], false);

    return softib_set_adapter_lost(place.host, place.adapter, choose(words[1], "restore|lose"));
}

static int set_lid(char **words)
{
    struct softib_port port = parse_port(words[0]);

    if (fabric->profile.roce)
        usage_error("RoCE has no LIDs");
    return choose(words[1], "change|restore") ? softib_restore_lid(port) : softib_change_lid(port);
}

static int set_gid(char **words)
{
    static int (*const actions[])(struct softib_port) = {softib_change_gids, softib_remove_gids,
                                                         softib_restore_gids};

    return actions[choose(words[1], "change|remove|restore")](parse_port(words[0]));
}

static int set_pkey(char **words)
{
    return softib_set_pkey(parse_port(words[0]),
                           parse_number("the index", words[1], 0, PKEY_TABLE_LENGTH - 1),
                           parse_number("a P_Key", words[2], 0, UINT16_MAX));
}

static int set_mtu(char **words)
{
    return softib_set_mtu(parse_port(words[0]),
                          IBV_MTU_256 + choose(words[1], "256|512|1024|2048|4096"));
}

static int set_subnet(char **words)
{
    return softib_set_subnet(parse_port(words[0]),
                             parse_number("the subnet", words[1], 0, INT_MAX));
}

static int set_prefix(char **words)
{
    return softib_set_prefix(parse_port(words[0]),
                             parse_number("the prefix", words[1], 0, UINT16_MAX));
}

static int break_object(char **words)
{
    struct softib_port place = parse_place(words[0], false);

    return softib_fail_object(place.host, place.adapter,
                              choose(words[1], "rc|ud|cq|srq|xrc-send|xrc-recv"),
                              parse_number("the index", words[2], 0, UINT_MAX));
}

static int break_qp(char **words)
{
    struct softib_port place = parse_place(words[0], false);

    choose(words[2], "error");
    return softib_fail_qp(place.host, place.adapter,
                          parse_number("a QP number", words[1], 0, NUMBER_MASK));
}

static int trap_request(char **words)
{
    static int (*const actions[])(struct softib_port) = {
        softib_fail_after_delivery, softib_fail_before_delivery, softib_spare_next_request};

    return actions[choose(words[1], "delivered|late|spare")](parse_port(words[0]));
}

static int set_loss(char **words)
{
    return softib_set_loss(parse_port(words[0]), choose(words[1], "nothing|requests|replies"));
}

static int set_late(char **words)
{
    bool hold = choose(words[0], "release|hold");

    softib_hold_late_packets(hold);
    if (!hold)
        printf("delivered=%u\n", softib_release_late_packets());
    return 0;
}

static unsigned parse_percentage(const char *text)
{
    return parse_number("a percentage", text, 0, 100);
}

static int disturb_datagrams(char **words)
{
    return softib_disturb_datagrams(parse_percentage(words[0]), parse_percentage(words[1]),
                                    parse_percentage(words[2]));
}

static int disturb_events(char **words)
{
    return softib_disturb_events(parse_percentage(words[0]),
                                 parse_number("the delay", words[1], 0, INT_MAX) * MILLISECOND);
}

static int parse_errno(const char *text)
{
    for (int error = 1; error <= EHWPOISON; error++)
        if (strerrorname_np(error) && strcmp(text, strerrorname_np(error)) == 0)
            return error;
    usage_error("'%s' is not the name of an error, such as ENOMEM", text);
}

static int fail_call(char **words)
{
    int host = strcmp(words[0], "any") == 0
                   ? SOFTIB_ANY_HOST
                   : (int)parse_number("the host, if not 'any',", words[0], 0, fabric->hosts - 1);

    if (softib_fail_call(host, words[1], parse_number("the call", words[2], 0, UINT_MAX),
                         parse_errno(words[3])) != 0)
        usage_error("'%s' is none of: %s", words[1], list_names(softib_verb_name));
    return 0;
}

static uint64_t count_armed_qps(void)
{
    LOCK_UNTIL_RETURN();
    uint64_t count = 0;

    for (const struct qp *qp = object_first(OBJECT_QP); qp; qp = object_next(qp))
        count += qp->state == IBV_QPS_RTS && qp->connection.migration == IBV_MIG_ARMED;
    return count;
}

static int print_stats(UNUSED char **words)
{
    struct softib_stats stats = softib_stats();
    const struct {
        const char *name;
        uint64_t value;
    } counters[] = {
        {"work_requests", stats.work_requests},
        {"receives", stats.receives},
        {"completions", stats.completions},
        {"bytes", stats.bytes},
        {"rnrs", stats.rnrs},
        {"retries", stats.retries},
        {"migrations", stats.migrations},
        {"faults", stats.faults},
        {"misuses", stats.misuses},
        {"orphans", stats.orphans},
        {"duplicates", stats.duplicates},
        {"doorbells", stats.doorbells},
        {"blueflames", stats.blueflames},
        {"long_wqes", stats.long_wqes},
        {"scattered", stats.scattered},
        {"member0_bytes", stats.member_bytes[0]},
        {"member1_bytes", stats.member_bytes[1]},
        {"contexts", stats.contexts},
        {"pds", stats.pds},
        {"mrs", stats.mrs},
        {"cqs", stats.cqs},
        {"channels", stats.channels},
        {"srqs", stats.srqs},
        {"qps", stats.qps},
        {"ahs", stats.ahs},
        {"xrcds", stats.xrcds},
        {"xrc_handles", stats.xrc_handles},
        {"armed_qps", count_armed_qps()},
        {"registered_bytes", stats.registered_bytes},
        {"queue_bytes", stats.queue_bytes},
        {"relaxed_mrs", stats.relaxed_mrs},
        {"port_queries", stats.port_queries},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(counters); i++)
        printf("%s%s=%" PRIu64, i ? " " : "", counters[i].name, counters[i].value);
    putchar('\n');
    return 0;
}

static const struct command {
    const char *name;
    int word_count;
    const char *synopsis;
    int (*carry_out)(char **words);
} commands[] = {
    {"stats", 0, "", print_stats},
    {"port", 2, " PORT down|up", set_port},
    {"cable", 2, " PORT cut|cut-in|cut-out|mend", set_cable},
    {"route", 3, " PORT LID_OFFSET cut|mend", set_route},
    {"adapter", 2, " ADAPTER lose|restore", set_adapter},
    {"lid", 2, " PORT change|restore", set_lid},
    {"gid", 2, " PORT change|remove|restore", set_gid},
    {"pkey", 3, " PORT INDEX VALUE", set_pkey},
    {"mtu", 2, " PORT BYTES", set_mtu},
    {"subnet", 2, " PORT NUMBER", set_subnet},
    {"prefix", 2, " PORT NUMBER", set_prefix},
    {"qp", 3, " ADAPTER QP_NUMBER error", break_qp},
    {"break", 3, " ADAPTER rc|ud|cq|srq|xrc-send|xrc-recv INDEX", break_object},
    {"lose", 2, " PORT requests|replies|nothing", set_loss},
    {"request", 2, " PORT delivered|late|spare", trap_request},
    {"late", 1, " hold|release", set_late},
    {"datagrams", 3, " LOST_PERCENT REPEATED_PERCENT REORDERED_PERCENT", disturb_datagrams},
    {"events", 2, " DROPPED_PERCENT DELAY_MS", disturb_events},
    {"fail", 4, " HOST|any VERB NTH ERRNO", fail_call},
};

void inside_print_usage(FILE *stream)
{
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        fprintf(stream, "  softib %s%s\n", commands[i].name, commands[i].synopsis);
}

int inside_main(int argc, char **argv)
{
    const struct command *command = commands;
    int error;

    while (strcmp(argv[0], command->name) != 0)
        if (++command == commands + ARRAY_LENGTH(commands))
            usage_error("there is no command '%s'; see 'softib --help'", argv[0]);
    if (argc - 1 != command->word_count)
        usage_error("usage: softib %s%s", command->name, command->synopsis);
    if (control_connect() < 0)
        return EXIT_FAILURE;
    error = command->carry_out(argv + 1);
    if (error)
        complain("%s: %s", command->name,
                 error == ENOENT ? "that adapter has no such object at work" : strerror(error));
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
