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

    /* The transport's messages quote names that the peer sent, which may hold any byte. */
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
    *tool = (struct tool){.log = {on_log, tool, .level = LOG_LEVEL_VERBOSE}, .shows_notices = true};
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
    /* SIGPIPE is ignored, so a reader of our output that has exited shows as an error on stdout. */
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
