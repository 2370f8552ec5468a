/* Scattered bytes in some process, and the copies between them that stand in for DMA. */
#ifndef SOFTIB_MODEL_SPAN_H
#define SOFTIB_MODEL_SPAN_H

#include <sys/uio.h>

#include "fabric.h"

struct span {
    pid_t pid;
    int count;
    size_t length;
    struct iovec parts[MAX_SGE + 2]; /* two to spare, for a copy to split the last */
};

static inline void span_init(struct span *span, pid_t pid)
{
    span->pid = pid;
    span->count = 0;
    span->length = 0;
}

static inline void span_append(struct span *span, void *start, size_t length)
{
    span->parts[span->count++] = (struct iovec){start, length};
    span->length += length;
}

/* Makes a span of our own memory. */
static inline void span_wrap(struct span *span, void *start, size_t length)
{
    span_init(span, own_pid);
    span_append(span, start, length);
}

/*
 * Copies in order of address. Returns 0, ESRCH if either process has died, EFAULT for memory that
 * is no longer there, or the error with which the system refused access.
 */
int span_copy(const struct span *to, size_t to_offset, const struct span *from, size_t from_offset,
              size_t length);

/* Says why the system refused, with `error`, to let us into a process's memory. */
void explain_refused_access(pid_t pid, int error);

#endif
