/* The state of one end, and its dealings with the other over the side channel. */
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
    char notice[LOG_TEXT_SIZE]; /* the last one */
    void (*on_notice)(void *argument, const char *text);
    void *notice_argument;
};

void tool_init(struct tool *tool);
/* From here on SIGINT and SIGTERM only set what tool_is_interrupted returns. */
void tool_catch_signals(void);
bool tool_is_interrupted(void);
void tool_forget_interruption(void);

/* Runs the base once, and sleeps a moment: for when nothing is being timed. */
void tool_poll_and_sleep(struct tool *tool);
/* How long the other end may be silent on the side channel. */
uint64_t tool_side_channel_timeout(const struct tool *tool);

/* These return false, or NULL, after adding the reason to the verdict. */

/* Looks at this host's ports afresh. */
bool tool_survey(struct tool *tool);
/* With the side channel's port. A NULL name gives the wildcards. */
bool tool_resolve(struct tool *tool, const char *name, const char *step,
                  struct addrinfo **addresses);

#endif
