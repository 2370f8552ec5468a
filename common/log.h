/* Messages for people, handed to whoever hosts the transport. */
#ifndef COMMON_LOG_H
#define COMMON_LOG_H

#include "common/util.h"

enum log_level {
    LOG_LEVEL_NOTICE,  /* always shown */
    LOG_LEVEL_VERBOSE, /* choices and their reasons */
};

enum { LOG_TEXT_SIZE = 768 };

struct log {
    /* `text` has no final newline. */
    void (*write)(void *context, enum log_level level, const char *text);
    void *context;
    enum log_level level;
};

void log_notice(const struct log *log, const char *format, ...) PRINTF_LIKE(2);
void log_verbose(const struct log *log, const char *format, ...) PRINTF_LIKE(2);

/* Adds to the string in `text`, cutting what does not fit. */
void text_append(char *text, size_t size, const char *format, ...) PRINTF_LIKE(3);

#endif
