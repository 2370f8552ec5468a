#include "btl/status/state_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILE_SIZE = 2 * RECORD_SIZE, NEW_FILE = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC };

static const char *folder_path(const char *status_dir, uid_t user, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/btl-verbs-%u", status_dir, (unsigned)user);
    return path;
}

int status_folder_open(const char *status_dir, uid_t user)
{
    char path[PATH_MAX];
    struct stat status;
    int folder =
        open(folder_path(status_dir, user, path), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (folder < 0 || (fstat(folder, &status) == 0 && status.st_uid == user &&
                       !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return folder;
    close(folder);
    errno = EPERM;
    return -1;
}

/* A rank locks its file before it gives it a size, so an empty file may be a rank's that starts. */
static void remove_if_abandoned(int folder, const char *name)
{
    int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return;
    if (fstat(fd, &status) == 0 && status.st_size > 0 && lockf(fd, F_TEST, 0) == 0)
        unlinkat(folder, name, 0);
    close(fd);
}

static void remove_abandoned(const char *path, const char *job_prefix)
{
    DIR *listing = opendir(path);

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch("*.state", entry->d_name, 0) == 0 &&
            strncmp(entry->d_name, job_prefix, strlen(job_prefix)) != 0)
            remove_if_abandoned(dirfd(listing), entry->d_name);
    closedir(listing);
}

/* Writing beyond `ulimit -f` would raise SIGXFSZ. */
static bool exceeds_size_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < FILE_SIZE;
}

/* The space is taken now, as a store into a hole of a full file system would raise SIGBUS. */
static int lock_and_map(struct state_file *file)
{
    int error = lockf(file->fd, F_TLOCK, 0) == 0 ? posix_fallocate(file->fd, 0, FILE_SIZE) : errno;

    if (error)
        return error;

    void *map = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
    if (map == MAP_FAILED)
        return errno;
    file->map = map;
    return 0;
}

int live_file_open(struct state_file *file, const char *status_dir, const char *name,
                   const char *job_prefix)
{
    char path[PATH_MAX];
    int error;

    *file = NO_STATE_FILE;
    if (exceeds_size_limit())
        return EFBIG;
    if (mkdir(folder_path(status_dir, geteuid(), path), 0700) != 0 && errno != EEXIST)
        return errno;
    if ((file->folder = status_folder_open(status_dir, geteuid())) < 0)
        return errno;
    remove_abandoned(path, job_prefix);
    if ((file->fd = openat(file->folder, name, NEW_FILE, 0600)) < 0) {
        error = errno;
        close(file->folder);
    } else if ((error = lock_and_map(file))) {
        live_file_close(file, name);
    }
    return error;
}

bool live_file_write(struct state_file *file, const struct record *record)
{
    struct stat status;

    if (fstat(file->fd, &status) != 0 || status.st_nlink == 0 || status.st_size != FILE_SIZE)
        return false;
    memcpy(file->map + file->next_slot * RECORD_SIZE, record->bytes, record->length);
    file->next_slot ^= 1;
    return true;
}

void live_file_close(struct state_file *file, const char *name)
{
    if (file->fd < 0)
        return;
    unlinkat(file->folder, name, 0);
    if (file->map)
        munmap(file->map, FILE_SIZE);
    close(file->fd);
    close(file->folder);
    *file = NO_STATE_FILE;
}

int kept_file_open(struct state_file *file, const char *folder, const char *name)
{
    char path[PATH_MAX];

    *file = NO_STATE_FILE;
    if (exceeds_size_limit())
        return EFBIG;
    if (mkdir(folder, 0700) != 0 && errno != EEXIST)
        return errno;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    file->fd = open(path, NEW_FILE, 0600);
    return file->fd < 0 ? errno : 0;
}

int kept_file_write(struct state_file *file, const struct record *record)
{
    ssize_t written =
        pwrite(file->fd, record->bytes, record->length, file->next_slot * RECORD_SIZE);

    /* After a failure the same slot is tried again, since the other holds the last whole record. */
    if (written != (ssize_t)record->length)
        return written < 0 ? errno : ENOSPC;
    file->next_slot ^= 1;
    return 0;
}

int kept_file_close(struct state_file *file)
{
    int error = file->fd < 0 || close(file->fd) == 0 ? 0 : errno;

    *file = NO_STATE_FILE;
    return error;
}
