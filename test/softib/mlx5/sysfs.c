/*
 * The paths by which clients find a ConnectX. command/sysfs.c has made a tree of what is the same
 * on every host and at all times. The device files, GUIDs and P_Keys come from the model, here.
 */
#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"
#include "test/softib/control.h"
#include "test/softib/preload/files.h"

#define DEVICE_FILES "/dev/infiniband/uverbs"

/* Returns what follows `prefix`, or NULL. */
static const char *after(const char *text, const char *prefix)
{
    return text && prefix && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix)
                                                                        : NULL;
}

/* Reads `prefix` and a number from `*text`. Without them, it gives -1 and sets `*text` to NULL. */
static int take_number(const char **text, const char *prefix)
{
    const char *digits = after(*text, prefix);
    char *end = NULL;
    long number = digits ? strtol(digits, &end, 10) : -1;

    *text = end != digits ? end : NULL;
    return *text ? number : -1;
}

/* The adapter's index in the fabric, or -1 if this process's host does not have it now. */
static int find_adapter(int number)
{
    const struct process *process = site_process();
    int adapter = process ? adapter_find(process->host, number) : -1;

    return adapter >= 0 && !adapter_at(adapter)->lost ? adapter : -1;
}

/* The number on its host of the adapter behind a device file, or -1. */
static int adapter_behind(const char *device_file)
{
    char path[PATH_MAX], name[32] = "";
    const char *rest = name;
    int fd, number;

    snprintf(path, sizeof(path), "%s/class/infiniband_verbs/uverbs%s/ibdev", getenv(SYSFS_VARIABLE),
             after(device_file, DEVICE_FILES));
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    if (read(fd, name, sizeof(name) - 1) < 0)
        name[0] = '\0';
    close(fd);
    if (after(name, CONNECTX_LOCKED_NAME))
        return LOCKED_DEVICE;
    number = take_number(&rest, CONNECTX_NAME);
    return find_adapter(number) < 0 ? -1 : number;
}

const char *path_stand_in(const char *path, char room[PATH_MAX])
{
    const char *tree;

    if (after(path, DEVICE_FILES) && getenv(SYSFS_VARIABLE))
        return adapter_behind(path) < 0 ? "" : "/dev/null";
    /* UCX and Open MPI spell these out, and ignore the variable. */
    if (!after(path, "/sys/class/infiniband") || !(tree = getenv(SYSFS_VARIABLE)))
        return path;
    snprintf(room, PATH_MAX, "%s%s", tree, after(path, "/sys"));
    return room;
}

/* `name` is the file's path below the adapter's folder. Returns false for any other file. */
static bool print_attribute(int adapter, const char *name, char *text, size_t size)
{
    LOCK_UNTIL_RETURN();
    uint64_t guid = be64toh(adapter_guid(adapter));
    int port, index;

    if (strcmp(name, "/node_guid") == 0) {
        snprintf(text, size, "%04x:%04x:%04x:%04x\n", (uint16_t)(guid >> 48),
                 (uint16_t)(guid >> 32), (uint16_t)(guid >> 16), (uint16_t)guid);
        return true;
    }
    port = take_number(&name, "/ports/");
    index = take_number(&name, "/pkeys/");
    if (!port_exists(port) || index < 0 || index >= PKEY_TABLE_LENGTH)
        return false;
    snprintf(text, size, "0x%04x\n", adapter_port(adapter, port)->pkeys[index]);
    return true;
}

static int open_text(const char *text)
{
    int fd = memfd_create("sysfs", MFD_CLOEXEC);

    if (fd < 0 || pwrite(fd, text, strlen(text), 0) >= 0)
        return fd;
    close(fd);
    return -1;
}

bool sysfs_open(const char *path, int *fd)
{
    const char *name = path ? strstr(path, "/class/infiniband/" CONNECTX_NAME) : NULL;
    char text[32];
    int adapter;

    if (after(path, DEVICE_FILES) && getenv(SYSFS_VARIABLE)) {
        *fd = file_open_device(adapter_behind(path));
        return true;
    }
    if (!name || !(after(path, "/sys/") || after(path, getenv(SYSFS_VARIABLE))))
        return false;
    adapter = find_adapter(take_number(&name, "/class/infiniband/" CONNECTX_NAME));
    if (adapter < 0 || !name || !print_attribute(adapter, name, text, sizeof(text)))
        return false;
    *fd = open_text(text);
    return true;
}
