/*
 * softib cannot pin pages, so it has the kernel report them to the supervisor when they go. That
 * sees what no interposer does, such as free() and an MPI library's own system calls. The thread
 * that gives pages up sleeps until the supervisor, under the fabric's lock, has read the report:
 * this is why nothing may allocate or free under that lock.
 */
#include "pages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/softib/verbs/site.h"

/* Linux 6.7: lets any kind of mapping be watched, and not only anonymous memory. */
#ifndef UFFD_FEATURE_WP_ASYNC
#define UFFD_FEATURE_WP_ASYNC (1 << 15)
#endif

static int watch_fd = -1;

static int open_watch(uint64_t features)
{
    struct uffdio_api api = {
        .api = UFFD_API,
        .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | features,
    };
    int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    if (fd < 0 || ioctl(fd, UFFDIO_API, &api) == 0)
        return fd;
    close(fd);
    return -1;
}

int pages_start_watching(void)
{
    const char *preloaded = getenv("LD_PRELOAD");

    /* Valgrind does not know the system call, and says so at length. */
    if (preloaded && strstr(preloaded, "vgpreload"))
        return -1;
    watch_fd = open_watch(UFFD_FEATURE_WP_ASYNC);
    if (watch_fd < 0)
        watch_fd = open_watch(0);
    return watch_fd;
}

void pages_stop_watching(void)
{
    if (watch_fd >= 0)
        close(watch_fd);
    watch_fd = -1;
}

int site_pin_pages(char *start, size_t length, bool writable)
{
    /* No page is ever write-protected, so this mode causes no faults. */
    struct uffdio_register watch = {
        .range = {(uintptr_t)start, length},
        .mode = UFFDIO_REGISTER_MODE_WP,
    };
    struct uffdio_writeprotect probe = {.range = {(uintptr_t)start, getpagesize()}};
    int error = populate_pages(start, length, writable);

    if (error || watch_fd < 0 || ioctl(watch_fd, UFFDIO_REGISTER, &watch) != 0)
        return error;
    /* An unread report from another thread is about the pages that were here before these. */
    while (ioctl(watch_fd, UFFDIO_WRITEPROTECT, &probe) != 0 && errno == EAGAIN)
        sched_yield();
    return 0;
}
