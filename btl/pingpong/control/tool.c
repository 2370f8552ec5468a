#include "btl/pingpong/control/tool.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "btl/pingpong/base/text.h"

static volatile sig_atomic_t interrupted;

static void on_log(void *context, enum log_level level, const char *text)
{
    struct tool *tool = context;
    char escaped[LOG_TEXT_SIZE];

    /* The transport's messages quote the peer's names. */
    copy_escaped(escaped, sizeof escaped, text, strlen(text));
    if (level == LOG_LEVEL_NOTICE)
        memcpy(tool->notice, escaped, sizeof escaped);
    if (level == LOG_LEVEL_NOTICE && tool->on_notice)
        tool->on_notice(tool->notice_argument, escaped);
    if (tool->options.verbose || (level == LOG_LEVEL_NOTICE && tool->shows_notices))
        print_folded(stderr, "btl-verbs-pingpong: ", "%s", escaped);
}

void tool_init(struct tool *tool)
{
    *tool = (struct tool){.log = {on_log, tool, LOG_LEVEL_VERBOSE}, .shows_notices = true};
}

static void on_signal(UNUSED int number)
{
    interrupted = true;
}

void tool_catch_signals(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

bool tool_is_interrupted(void)
{
    /* With SIGPIPE ignored, this is how a reader that has gone away ends the run. */
    return interrupted || ferror_unlocked(stdout);
}

void tool_forget_interruption(void)
{
    interrupted = false;
}

void tool_poll_and_sleep(struct tool *tool)
{
    async_run(&tool->base);
    if (!tool->channel.has_message)
        usleep(tool->channel.stream ? MILLISECOND : 10 * MILLISECOND);
}

uint64_t tool_side_channel_timeout(const struct tool *tool)
{
    return 4 * SECOND * tool->options.timeout;
}

bool tool_survey(struct tool *tool)
{
    survey_free(&tool->survey);

    int error = survey_take(&tool->survey, &tool->options.config, &tool->log);
    if (error)
        verdict_fail(&tool->verdict, CAUSE_SYSTEM_ERROR, "looking at the devices", tool->side, "%s",
                     strerror(error));
    else
        host_describe(&tool->hosts[tool->side], &tool->survey);
    return !error;
}

bool tool_resolve(struct tool *tool, const char *name, const char *step,
                  struct addrinfo **addresses)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    char service[16];

    snprintf(service, sizeof service, "%u", tool->options.port);
    int error = getaddrinfo(name, service, &hints, addresses);
    if (error)
        verdict_fail(&tool->verdict,
                     tool->side == SIDE_CLIENT ? CAUSE_NOBODY_LISTENING : CAUSE_SYSTEM_ERROR, step,
                     tool->side, "%s", gai_strerror(error));
    return !error;
}

struct control_msg *tool_await(struct tool *tool, const char *step)
{
    /* Heartbeats alone must not keep us here. */
    uint64_t deadline = async_now(&tool->base) + 2 * tool_side_channel_timeout(tool);
    struct side_channel *channel = &tool->channel;

    while (!channel->has_message && channel->stream && !tool_is_interrupted() &&
           async_now(&tool->base) < deadline)
        tool_poll_and_sleep(tool);
    if (channel->has_message)
        return side_channel_take(channel);

    if (tool_is_interrupted())
        verdict_fail(&tool->verdict, CAUSE_INTERRUPTED, step, tool->side, "a signal");
    else if (!channel->stream)
        side_channel_judge(channel, step, tool->side, &tool->verdict);
    else
        verdict_fail(&tool->verdict, CAUSE_BAD_PEER, step, tool->side,
                     "the %s sends only heartbeats", side_name(!tool->side));
    side_channel_fini(channel);
    return NULL;
}

bool tool_check(struct tool *tool, const struct control_msg *msg, enum control_msg_type type,
                const char *step)
{
    if (msg->type == type && codec_is_complete(&msg->codec))
        return true;
    verdict_fail(&tool->verdict, CAUSE_BAD_PEER, step, tool->side,
                 "the %s sent a message that is %s (type %u, %zu bytes)", side_name(!tool->side),
                 msg->type == type ? "malformed" : "out of place", msg->type, msg->codec.size);
    side_channel_fini(&tool->channel);
    return false;
}

void tool_send_hello(struct tool *tool)
{
    struct control_msg msg;

    control_msg_start(&msg, CONTROL_MSG_HELLO);
    control_msg_versions(&msg, &OUR_VERSIONS);
    control_msg_host(&msg, &tool->hosts[tool->side]);
    side_channel_send(&tool->channel, &msg);
}

bool tool_read_hello(struct tool *tool, struct control_msg *msg)
{
    static const char step[] = "exchanging greetings";
    struct versions versions[SIDE_COUNT] = {OUR_VERSIONS, OUR_VERSIONS};

    control_msg_versions(msg, &versions[!tool->side]);
    if (msg->type == CONTROL_MSG_HELLO && !msg->codec.failed &&
        memcmp(&versions[0], &versions[1], sizeof *versions) != 0) {
        struct finding finding = {.cause = CAUSE_WIRE_VERSION};

        memcpy(finding.step, step, sizeof step);
        for (enum side side = 0; side < SIDE_COUNT; side++)
            finding_note(&finding, side, "the %s has wire version %u and side channel version %u",
                         side_name(side), versions[side].wire, versions[side].side_channel);
        verdict_add(&tool->verdict, STATUS_FAILED, &finding);
        tool_disconnect(tool);
        return false;
    }
    control_msg_host(msg, &tool->hosts[!tool->side]);
    if (!tool_check(tool, msg, CONTROL_MSG_HELLO, step))
        return false;
    report_hosts(&tool->report, tool->hosts[SIDE_CLIENT].name, tool->hosts[SIDE_SERVER].name);
    return true;
}

void tool_disconnect(struct tool *tool)
{
    uint64_t deadline = async_now(&tool->base) + SECOND;

    while (tool->channel.stream && !tool->channel.flushed && async_now(&tool->base) < deadline)
        tool_poll_and_sleep(tool);
    side_channel_fini(&tool->channel);
}
