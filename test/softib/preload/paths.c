/* The little that clients of softib's own verbs look for in /dev and /sys. */
#include <string.h>

#include "common/util.h"
#include "files.h"

#define DEVICE_FILES "/dev/infiniband/softib"

const char *path_stand_in(const char *path, UNUSED char room[PATH_MAX])
{
    if (!path)
        return path;
    /* UCX wants a character device that it may write to. */
    if (strncmp(path, DEVICE_FILES, strlen(DEVICE_FILES)) == 0)
        return "/dev/null";
    /* Open MPI wants a directory. */
    return strcmp(path, "/sys/class/infiniband") == 0 ? "/" : path;
}
