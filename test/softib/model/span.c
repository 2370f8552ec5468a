#include "span.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "report.h"

enum { LAST_WORD = 8 };

/* Defined in a process that runs under ThreadSanitizer. */
extern void __tsan_init(void) __attribute__((weak, visibility("default")));

static void slice(struct span *part, const struct span *whole, size_t offset, size_t length)
{
    span_init(part, whole->pid);
    for (int i = 0; i < whole->count && part->length < length; i++) {
        size_t size = whole->parts[i].iov_len;

        if (offset < size)
            span_append(part, (char *)whole->parts[i].iov_base + offset,
                        MIN(size - offset, length - part->length));
        offset -= MIN(offset, size);
    }
}

static void split_off(struct span *span, size_t length)
{
    struct iovec *last = &span->parts[span->count - 1];

    if (last->iov_len > length) {
        last->iov_len -= length;
        span->parts[span->count++] = (struct iovec){(char *)last->iov_base + last->iov_len, length};
    }
}

/*
 * One string move may store in any order, so the word that a receiver polls gets its own. It may
 * also store twice, as Intel's does, so the byte that a receiver clears gets its own too. A lone
 * word stays whole, since it may be an atomic's.
 */
static void split_tail(struct span *span)
{
    if (span->length > LAST_WORD) {
        split_off(span, LAST_WORD);
        split_off(span, 1);
    }
}

static void copy_directly(const struct span *to, const struct span *from)
{
    size_t to_offset = 0, from_offset = 0;

    for (int t = 0, f = 0; t < to->count && f < from->count;) {
        size_t size = MIN(to->parts[t].iov_len - to_offset, from->parts[f].iov_len - from_offset);

        memmove((char *)to->parts[t].iov_base + to_offset,
                (const char *)from->parts[f].iov_base + from_offset, size);
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        to_offset += size;
        from_offset += size;
        if (to_offset == to->parts[t].iov_len) {
            t++;
            to_offset = 0;
        }
        if (from_offset == from->parts[f].iov_len) {
            f++;
            from_offset = 0;
        }
    }
}

void explain_refused_access(pid_t pid, int error)
{
    complain("the system forbids access to the memory of process %d (process_vm_writev: %s). "
             "softib needs kernel.yama.ptrace_scope at 0 or 1, a seccomp profile that allows "
             "process_vm_readv and process_vm_writev, and a program that is dumpable, not setuid",
             pid, strerror(error));
}

static int copy_by_kernel(long call, struct span *local, const struct span *remote)
{
    long copied;
    int error;

    split_tail(local);
    copied = syscall(call, (long)remote->pid, local->parts, (long)local->count, remote->parts,
                     (long)remote->count, 0L);
    if (copied >= 0)
        return (size_t)copied == local->length ? 0 : EFAULT;
    error = errno;
    if (error != ESRCH && error != EFAULT)
        explain_refused_access(remote->pid, error);
    return error;
}

/* The supervisor is neither end of the requests that it resumes. */
static int copy_between_others(const struct span *to, const struct span *from)
{
    static char buffer[256 * KIB];
    struct span staged, part;
    int error = 0;

    for (size_t done = 0; !error && done < to->length; done += sizeof(buffer)) {
        size_t size = MIN(to->length - done, sizeof(buffer));

        span_wrap(&staged, buffer, size);
        slice(&part, from, done, size);
        error = copy_by_kernel(SYS_process_vm_readv, &staged, &part);
        slice(&part, to, done, size);
        if (!error)
            error = copy_by_kernel(SYS_process_vm_writev, &staged, &part);
    }
    return error;
}

int span_copy(const struct span *to, size_t to_offset, const struct span *from, size_t from_offset,
              size_t length)
{
    struct span target, source;

    if (!length)
        return 0;
    slice(&target, to, to_offset, length);
    slice(&source, from, from_offset, length);
    /* AddressSanitizer should see these copies. To ThreadSanitizer, polling them is a race. */
    if (fabric->in_process && !__tsan_init) {
        split_tail(&source);
        copy_directly(&target, &source);
        return 0;
    }
    if (source.pid == own_pid)
        return copy_by_kernel(SYS_process_vm_writev, &source, &target);
    if (target.pid == own_pid)
        return copy_by_kernel(SYS_process_vm_readv, &target, &source);
    return copy_between_others(&target, &source);
}
