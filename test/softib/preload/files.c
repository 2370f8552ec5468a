/* Clients that look for the kernel's files before they ask libibverbs are shown stand-ins. */

/* With this set, the headers would rename stat() to stat64(), and both are defined here. */
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define DEVICE_FILES "/dev/infiniband/softib"

static const char *stand_in(const char *path)
{
    /* Hides that the headers promise a path, since a null one must still get EFAULT. */
    __asm__("" : "+r"(path));
    if (!path)
        return path;
    /* UCX wants a character device that it may write to. */
    if (strncmp(path, DEVICE_FILES, strlen(DEVICE_FILES)) == 0)
        return "/dev/null";
    /* Open MPI wants a directory. */
    return strcmp(path, "/sys/class/infiniband") == 0 ? "/" : path;
}

EXPORTED int stat(const char *file, struct stat *buf)
{
    return fstatat(AT_FDCWD, stand_in(file), buf, 0);
}

EXPORTED int stat64(const char *file, struct stat64 *buf)
{
    return fstatat64(AT_FDCWD, stand_in(file), buf, 0);
}

/* What stat() is in a program built for a C library older than 2.33, as conda-forge's are. */
int __xstat(int version, const char *file, struct stat *buf);
EXPORTED int __xstat(int version __attribute__((unused)), const char *file, struct stat *buf)
{
    return stat(file, buf);
}

EXPORTED int access(const char *name, int type)
{
    return faccessat(AT_FDCWD, stand_in(name), type, 0);
}
