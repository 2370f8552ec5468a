/* Messages for people, handed to whoever hosts the transport. */
#ifndef COMMON_LOG_H
#define COMMON_LOG_H

#include <stdbool.h>

#include "common/util.h"

enum log_level {
    LOG_LEVEL_NOTICE,  /* always shown */
    LOG_LEVEL_VERBOSE, /* choices and their reasons */
};

enum { LOG_TEXT_SIZE = 768 };

/* The first few events, which tend to be the cause, and the latest, for btl-verbs-status. */
enum { HISTORY_FIRST = 8, HISTORY_LATEST = 24, HISTORY_TEXT_SIZE = 400 };

struct log_history {
    _Atomic uint64_t count; /* of all events, kept or not */
    struct log_event {
        uint64_t time; /* by log_time */
        char text[HISTORY_TEXT_SIZE];
    } events[HISTORY_FIRST + HISTORY_LATEST];
};

struct log {
    /* `text` has no final newline. */
    void (*write)(void *context, enum log_level level, const char *text);
    void *context;
    enum log_level level;
    /* The rest may be NULL. */
    struct log_history *history; /* gets every notice */
    /* Whether no other rank of this host has said that the condition `subject` began, or ended. */
    bool (*is_first_on_host)(const char *subject, bool begins);
};

void log_notice(const struct log *log, const char *format, ...) PRINTF_LIKE(2);
void log_verbose(const struct log *log, const char *format, ...) PRINTF_LIKE(2);

static inline bool log_is_first_on_host(const struct log *log, const char *subject, bool begins)
{
    return !log->is_first_on_host || log->is_first_on_host(subject, begins);
}

/* The time of day, in microseconds since 1970. */
uint64_t log_time(void);
/* Adds an event to the history, and shows nothing. */
void log_remember(const struct log *log, const char *text);
/* Where the event of this number, counted from 0, lies until a later one replaces it. */
struct log_event *log_history_at(struct log_history *history, uint64_t number);

/* Adds to the string in `text`, cutting what does not fit. */
void text_append(char *text, size_t size, const char *format, ...) PRINTF_LIKE(3);

#endif
