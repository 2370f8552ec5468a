/* The system calls by which libibverbs reaches the kernel. Any other use of them passes through. */

/* With these set, the headers would rename or define the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"
#include "test/softib/preload/files.h"

/* glibc's second names for these. Unlike syscall(), they let a thread be cancelled. */
ssize_t __read(int fd, void *buf, size_t nbytes);
ssize_t __write(int fd, const void *buf, size_t n);
int __close(int fd);

static int open_file(int directory, const char *path, int flags, va_list rest)
{
    bool has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    char room[PATH_MAX];
    int fd;

    if (sysfs_open(path, &fd))
        return fd;
    return syscall(SYS_openat, (long)directory, path_stand_in(path, room), (long)flags, (long)mode);
}

EXPORTED int open(const char *file, int oflag, ...)
{
    va_list rest;
    int fd;

    va_start(rest, oflag);
    fd = open_file(AT_FDCWD, file, oflag | O_LARGEFILE, rest);
    va_end(rest);
    return fd;
}

EXPORTED int openat(int fd, const char *file, int oflag, ...)
{
    va_list rest;

    va_start(rest, oflag);
    fd = open_file(fd, file, oflag | O_LARGEFILE, rest);
    va_end(rest);
    return fd;
}

EXPORTED __typeof__(open) open64 __attribute__((alias("open")));
EXPORTED __typeof__(openat) openat64 __attribute__((alias("openat")));

static const struct file *find_device(int fd)
{
    const struct file *file = file_find(fd);

    return file && file->kind == FILE_DEVICE ? file : NULL;
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

/* libibverbs insists on a character device. */
EXPORTED int fstat(int fd, struct stat *buf)
{
    if (fd < 0)
        return fail_with(EBADF);
    return fstatat(fd, find_device(fd) ? "/dev/null" : "", buf, AT_EMPTY_PATH);
}

EXPORTED int fstat64(int fd, struct stat64 *buf)
{
    if (fd < 0)
        return fail_with(EBADF);
    return fstatat64(fd, find_device(fd) ? "/dev/null" : "", buf, AT_EMPTY_PATH);
}

/* What fstat() is in a program built for a C library older than 2.33. */
int __fxstat(int version, int fd, struct stat *buf);
EXPORTED int __fxstat(UNUSED int version, int fd, struct stat *buf)
{
    return fstat(fd, buf);
}

/* libibverbs reads sysfs only if netlink fails, and netlink would list the host's real adapters. */
EXPORTED int socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
        return fail_with(EPROTONOSUPPORT);
    return syscall(SYS_socket, (long)domain, (long)type, (long)protocol);
}

EXPORTED int ioctl(int fd, unsigned long request, ...)
{
    const struct file *file = request == RDMA_VERBS_IOCTL ? find_device(fd) : NULL;
    va_list rest;
    void *argument;
    int error;

    va_start(rest, request);
    argument = va_arg(rest, void *);
    va_end(rest);
    if (!file)
        return syscall(SYS_ioctl, (long)fd, request, argument);
    error = driver_ioctl(file->device, argument);
    return error ? fail_with(error) : 0;
}

EXPORTED ssize_t write(int fd, const void *buf, size_t n)
{
    const struct file *file = find_device(fd);
    int error;

    if (!file)
        return __write(fd, buf, n);
    error = driver_write(file->device, buf, n);
    return error ? fail_with(error) : (ssize_t)n;
}

EXPORTED ssize_t read(int fd, void *buf, size_t nbytes)
{
    const struct file *file = file_find(fd);

    return file ? file_read(file, buf, nbytes) : __read(fd, buf, nbytes);
}

EXPORTED int close(int fd)
{
    if (file_find(fd))
        file_release(fd);
    return __close(fd);
}
