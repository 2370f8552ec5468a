#include "report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fabric.h"

/* A client that repeats a mistake in a loop must not fill the disk. */
enum { PRINTED_MISUSES = 100 };

void complain(const char *format, ...)
{
    char line[512] = "softib: ";
    size_t length = strlen(line);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line + length, sizeof(line) - length - 1, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length++] = '\n';
    /* Unlike write(), this cannot cancel a thread that holds the lock. */
    syscall(SYS_write, STDERR_FILENO, line, length);
}

int misuse(const char *call, const char *format, ...)
{
    LOCK_UNTIL_RETURN();
    uint64_t index = fabric->stats.misuses++;
    char text[MISUSE_LENGTH];
    int length = snprintf(text, sizeof(text), "%s: ", call);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + length, sizeof(text) - length, format, arguments);
    va_end(arguments);
    if (index < KEPT_MISUSES)
        memcpy(fabric->misuses[index], text, sizeof(text));
    if (!fabric->quiet && index < PRINTED_MISUSES)
        complain("misuse: %s", text);
    return EINVAL;
}

const char *softib_misuse(unsigned index)
{
    LOCK_UNTIL_RETURN();

    return index < MIN(fabric->stats.misuses, KEPT_MISUSES) ? fabric->misuses[index] : NULL;
}

struct softib_stats softib_stats(void)
{
    LOCK_UNTIL_RETURN();
    struct softib_stats stats = fabric->stats;

    for (int i = 0; i < fabric->hosts * fabric->adapters_per_host; i++) {
        const uint32_t *live = adapter_at(i)->live;

        stats.contexts += live[OBJECT_CONTEXT];
        stats.pds += live[OBJECT_PD];
        stats.mrs += live[OBJECT_MR];
        stats.cqs += live[OBJECT_CQ];
        stats.channels += live[OBJECT_CHANNEL];
        stats.srqs += live[OBJECT_SRQ];
        stats.qps += live[OBJECT_QP];
        stats.xrcds += live[OBJECT_XRCD];
        stats.xrc_handles += live[OBJECT_HOLD];
        stats.ahs += live[OBJECT_AH];
    }
    return stats;
}
