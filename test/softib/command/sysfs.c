/*
 * The tree in which the real libibverbs finds a ConnectX, and any client a bond. mlx5/sysfs.c adds
 * what can change.
 */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"

#define VERBS_CLASS "class/infiniband_verbs"

static char *tree;
static pid_t owner;

/* Gives a path in the tree, until the next call, and makes the folders that lead to it. */
static PRINTF_LIKE(1) const char *place(const char *format, ...)
{
    static char path[PATH_MAX];
    int start = snprintf(path, sizeof(path), "%s/", tree);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path + start, sizeof(path) - start, format, arguments);
    va_end(arguments);
    for (char *slash = path + start; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        require(mkdir(path, S_IRWXU) == 0 || errno == EEXIST, "make a folder for the devices");
    }
    return path;
}

static void write_line(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    require(file && fprintf(file, "%s\n", text) >= 0 && fclose(file) == 0, "describe a device");
}

/* libibverbs chooses the provider by the PCI numbers, and UCX follows the links to find them. */
static void describe_adapter(const char *verbs_name, const char *name, int bus)
{
    char pci[64], target[PATH_MAX];

    snprintf(pci, sizeof(pci), "devices/pci0000:00/0000:%02x:00.0", bus);
    write_line(place("%s/vendor", pci), "0x15b3");
    write_line(place("%s/device", pci), "0x101b");
    write_line(place("%s/modalias", pci), "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00");
    if (fabric->profile.bonded)
        write_line(place("%s/net/eth0/master/bonding/slaves", pci), "eth0 eth1");
    write_line(place("%s/infiniband/%s/node_type", pci, name), "1: CA");
    require(symlink("../..", place("%s/infiniband/%s/device", pci, name)) == 0, "link a device");
    snprintf(target, sizeof(target), "../../%s/infiniband/%s", pci, name);
    require(symlink(target, place("class/infiniband/%s", name)) == 0, "link a device");

    write_line(place(VERBS_CLASS "/%s/ibdev", verbs_name), name);
    write_line(place(VERBS_CLASS "/%s/abi_version", verbs_name), "1");
    /* Given a number, the library would look in /dev/char too, and might find a real adapter. */
    write_line(place(VERBS_CLASS "/%s/dev", verbs_name), "0:0");
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *position)
{
    return remove(path);
}

static void remove_tree(void)
{
    if (getpid() == owner)
        nftw(tree, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void sysfs_create(void)
{
    const char *temporary = getenv("TMPDIR");
    int locked = fabric->profile.lists_locked_device, adapter = -locked;
    DIR *folder;

    /* libibverbs has little room for its paths. */
    if (!temporary || temporary[0] != '/' || strlen(temporary) > 128)
        temporary = "/tmp";
    require(asprintf(&tree, "%s/softib-XXXXXX", temporary) >= 0 && mkdtemp(tree),
            "make a temporary folder for the devices");
    owner = getpid();
    atexit(remove_tree);
    setenv(SYSFS_VARIABLE, tree, 1);
    write_line(place(VERBS_CLASS "/abi_version"), "6");
    for (int i = 0; i < locked + fabric->adapters_per_host; i++)
        place(VERBS_CLASS "/uverbs%d/", i);

    /* The library lists devices in the folder's order, which is not that of their making. */
    folder = opendir(place(VERBS_CLASS));
    require(folder, "list the devices");
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char name[32];

        if (entry->d_name[0] != 'u')
            continue;
        snprintf(name, sizeof(name), "%s%d", fabric->profile.connectx ? CONNECTX_NAME : "softib",
                 adapter);
        describe_adapter(entry->d_name, adapter < 0 ? CONNECTX_LOCKED_NAME : name, adapter + 2);
        adapter++;
    }
    closedir(folder);
}
