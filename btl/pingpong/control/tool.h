/* The state of one end, client or server, that all parts of the pingpong share. */
#ifndef BTL_PINGPONG_CONTROL_TOOL_H
#define BTL_PINGPONG_CONTROL_TOOL_H

#include "btl/pingpong/control/side_channel.h"
#include "btl/pingpong/output/report.h"

struct tool {
    struct options options;
    struct async_base base;
    enum side side;
    struct survey survey;
    struct host hosts[SIDE_COUNT];
    struct side_channel channel;
    struct report report;
    struct verdict verdict;

    struct log log;
    bool shows_notices;         /* on standard error */
    char notice[LOG_TEXT_SIZE]; /* the last notice logged */
    void (*on_notice)(void *argument, const char *text);
    void *notice_argument;
};

void tool_init(struct tool *tool);
/* After this call, SIGINT and SIGTERM only make tool_is_interrupted return true. */
void tool_catch_signals(void);
bool tool_is_interrupted(void);
void tool_forget_interruption(void);

/* Runs the base once, and sleeps for some milliseconds. Not for use while an operation is timed. */
void tool_poll_and_sleep(struct tool *tool);
/* How long the other end may be silent on the side channel, in microseconds. */
uint64_t tool_side_channel_timeout(const struct tool *tool);

/* On failure, the next two add the reason to the verdict. */

/* Queries this host's ports again, and describes them in `hosts`. */
bool tool_survey(struct tool *tool);
/* Resolves a name, with the side channel's TCP port. A NULL name gives the wildcard addresses. */
bool tool_resolve(struct tool *tool, const char *name, const char *step,
                  struct addrinfo **addresses);

#endif
