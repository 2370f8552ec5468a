#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void log_write(const struct log *log, enum log_level level, const char *format,
                      va_list arguments)
{
    char text[LOG_TEXT_SIZE];

    if (!log->write || level > log->level)
        return;
    vsnprintf(text, sizeof text, format, arguments);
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
