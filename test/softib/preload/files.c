/* Clients that look for the kernel's files before they ask libibverbs are shown stand-ins. */

/* With this set, the headers would rename stat() to stat64(), and both are defined here. */
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int stat(const char *file, struct stat *buf)
{
    char room[PATH_MAX];

    return fstatat(AT_FDCWD, path_stand_in(file, room), buf, 0);
}

EXPORTED int stat64(const char *file, struct stat64 *buf)
{
    char room[PATH_MAX];

    return fstatat64(AT_FDCWD, path_stand_in(file, room), buf, 0);
}

/* What stat() is in a program built for a C library older than 2.33, as conda-forge's are. */
int __xstat(int version, const char *file, struct stat *buf);
EXPORTED int __xstat(int version __attribute__((unused)), const char *file, struct stat *buf)
{
    return stat(file, buf);
}

EXPORTED int access(const char *name, int type)
{
    char room[PATH_MAX];

    return faccessat(AT_FDCWD, path_stand_in(name, room), type, 0);
}
