/* What the user is told. The texts are compiled in, as Open MPI 6 seeks no help file of ours. */
#include "btl/mca/base/state.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "btl/mca/base/runtime.h"

static struct log_history history;
static bool is_holding;
static char held[8 * LOG_TEXT_SIZE];

/* Prints a line in one write. A recent glibc's fprintf makes several, and the ranks' lines get
 * mixed. */
static PRINTF_LIKE(1) void print_whole(const char *format, ...)
{
    char line[3 * LOG_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fputs(line, stderr);
}

/* The time is local, with its zone, so that it can be matched with a switch's log. */
static void print(const char *text)
{
    uint64_t now = log_time();
    char date[32] = "", zone[8] = "";
    struct tm local;

    if (localtime_r(&(time_t){now / SECOND}, &local)) {
        strftime(date, sizeof date, "%FT%T", &local);
        strftime(zone, sizeof zone, "%z", &local);
    }
    print_whole("btl_verbs on %s: %s.%03u%s %s\n", opal_process_info.nodename, date,
                (unsigned)(now % SECOND / MILLISECOND), zone, text);
}

static void write_log(void *context UNUSED, enum log_level level, const char *text)
{
    if (is_holding && level == LOG_LEVEL_NOTICE)
        text_append(held, sizeof held, "%s\n", text);
    else
        print(text);
}

/* The ranks of a host race to make or remove a folder named after the subject. The winner prints.
 */
static bool is_first_on_host(const char *subject, bool begins)
{
    char path[PATH_MAX];

    if (!opal_process_info.job_session_dir)
        return true;
    snprintf(path, sizeof path, "%s/btl_verbs.%llx", opal_process_info.job_session_dir,
             (unsigned long long)hash_text(0, subject));
    if (begins)
        return mkdir(path, 0700) == 0 || errno != EEXIST;
    return rmdir(path) == 0 || access(opal_process_info.job_session_dir, W_OK) != 0;
}

struct log verbs_log = {
    .write = write_log, .history = &history, .is_first_on_host = is_first_on_host};

void verbs_report_hold(void)
{
    is_holding = true;
    held[0] = '\0';
}

bool verbs_report_is_holding_any(void)
{
    return held[0];
}

void verbs_report_release(void)
{
    if (!is_holding)
        return;
    is_holding = false;
    for (char *rest, *line = strtok_r(held, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (is_first_on_host(line, true))
            print(line);
}

void verbs_report_stats(void)
{
    char words[2 * LOG_TEXT_SIZE];

    stats_format(verbs.transport, words, sizeof words);
    print_whole("btl_verbs stats: %s\n", words);
}

static void print_last_words(const char *reason, bool ends_job)
{
    log_remember(&verbs_log, reason);
    if (ends_job && verbs.transport)
        stats_note_giving_up(verbs.transport);
    print(reason);
}

void verbs_abort(const char *reason)
{
    print_last_words(reason, true);
    if (!verbs.runtime_is_gone)
        runtime_abort("btl_verbs ended the job");
    _exit(EXIT_FAILURE);
}

/* No peer is named to Open MPI: under ULFM, that would tell every rank that the peer is dead. */
void verbs_report_failure(void *context UNUSED, struct endpoint *peer UNUSED, const char *reason)
{
    /* At the end, ob1 ignores errors, and a peer that lacks a message would wait for ever. */
    if (verbs.finalizing ? verbs.peers_may_outlast_us : !verbs.error_callback)
        verbs_abort(reason);
    print_last_words(reason, !verbs.finalizing);
    if (verbs.finalizing)
        return;
    verbs_unlock();
    verbs.error_callback(&verbs_module, MCA_BTL_ERROR_FLAGS_FATAL, NULL, "btl_verbs ended the job");
    verbs_lock();
}
