#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

uint64_t log_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec / 1000;
}

struct log_event *log_history_at(struct log_history *history, uint64_t number)
{
    if (number >= HISTORY_FIRST)
        number = HISTORY_FIRST + (number - HISTORY_FIRST) % HISTORY_LATEST;
    return &history->events[number];
}

void log_remember(const struct log *log, const char *text)
{
    if (!log->history)
        return;

    struct log_event *event = log_history_at(log->history, log->history->count++);
    event->time = log_time();
    /* The last byte stays 0, so a reader on another thread always finds an end. */
    snprintf(event->text, sizeof event->text - 1, "%s", text);
}

static void log_write(const struct log *log, enum log_level level, const char *format,
                      va_list arguments)
{
    char text[LOG_TEXT_SIZE];

    if (!log->write || level > log->level)
        return;
    vsnprintf(text, sizeof text, format, arguments);
    if (level == LOG_LEVEL_NOTICE)
        log_remember(log, text);
    log->write(log->context, level, text);
}

void log_notice(const struct log *log, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_write(log, LOG_LEVEL_NOTICE, format, arguments);
    va_end(arguments);
}

void log_verbose(const struct log *log, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_write(log, LOG_LEVEL_VERBOSE, format, arguments);
    va_end(arguments);
}

void text_append(char *text, size_t size, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
}
