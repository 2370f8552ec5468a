#include "ways.h"

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s: %s", __func__, #condition))

/* Linux 5.18 and 6.13 */
enum { DONTNEED_LOCKED = 24, GUARD_INSTALL = 102, GUARD_REMOVE = 103 };

static char *map(void *address, int flags, int fd)
{
    char *memory = mmap(address, AREA_SIZE, PROT_READ | PROT_WRITE, flags, fd, 0);

    MUST(memory != MAP_FAILED);
    return memory;
}

static void open_anonymous(struct area *area)
{
    area->memory = map(NULL, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void open_shared_anonymous(struct area *area)
{
    area->memory = map(NULL, MAP_SHARED | MAP_ANONYMOUS, -1);
}

static void open_file(struct area *area, int sharing)
{
    char path[32];

    /* The file keeps its name, by which softib maps it again. */
    snprintf(path, sizeof path, "mapped.%d", getpid());
    area->fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    MUST(area->fd >= 0 && ftruncate(area->fd, AREA_SIZE) == 0);
    area->memory = map(NULL, sharing, area->fd);
}

static void open_shared_file(struct area *area)
{
    open_file(area, MAP_SHARED);
}

static void open_private_file(struct area *area)
{
    open_file(area, MAP_PRIVATE);
}

static void open_memfd(struct area *area)
{
    area->fd = memfd_create("area", 0);
    MUST(area->fd >= 0 && ftruncate(area->fd, AREA_SIZE) == 0);
    area->memory = map(NULL, MAP_SHARED, area->fd);
}

static void open_plugin_in(struct area *area, Lmid_t namespace)
{
    area->library = dlmopen(namespace, PLUGIN_PATH, RTLD_NOW);
    if (!area->library || !(area->memory = dlsym(area->library, "plugin_table")))
        errx(1, "%s", dlerror());
}

static void open_plugin(struct area *area)
{
    open_plugin_in(area, LM_ID_BASE);
}

static void open_isolated_plugin(struct area *area)
{
    open_plugin_in(area, LM_ID_NEWLM);
}

static bool unmap(struct area *area)
{
    MUST(munmap(area->memory, AREA_SIZE) == 0);
    map(area->memory, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
    return true;
}

static bool map_over(struct area *area)
{
    map(area->memory, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
    return true;
}

static bool remap_onto(struct area *area)
{
    char *other = map(NULL, MAP_PRIVATE | MAP_ANONYMOUS, -1);

    MUST(mremap(other, AREA_SIZE, AREA_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, area->memory) ==
         area->memory);
    return true;
}

static bool discard_locked(struct area *area)
{
    return madvise(area->memory, AREA_SIZE, DONTNEED_LOCKED) == 0;
}

static bool guard_briefly(struct area *area)
{
    return madvise(area->memory, AREA_SIZE, GUARD_INSTALL) == 0 &&
           madvise(area->memory, AREA_SIZE, GUARD_REMOVE) == 0;
}

static bool truncate_and_regrow(struct area *area)
{
    MUST(ftruncate(area->fd, 0) == 0 && ftruncate(area->fd, AREA_SIZE) == 0);
    return true;
}

static bool punch_hole(struct area *area)
{
    MUST(fallocate(area->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, AREA_SIZE) == 0);
    return true;
}

static bool remove_in_child(struct area *area)
{
    pid_t child = fork();
    int status;

    if (child == 0)
        _exit(madvise(area->memory, AREA_SIZE, MADV_REMOVE) != 0);
    MUST(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    return true;
}

static bool reload(struct area *area)
{
    MUST(dlclose(area->library) == 0);
    open_plugin(area);
    return true;
}

/* What is there afterwards looks like any memory from malloc. */
static bool unload_and_map(struct area *area)
{
    MUST(dlclose(area->library) == 0);
    area->library = NULL;
    map(area->memory, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
    return true;
}

const struct way ways[] = {
    {"unmapped", open_anonymous, unmap, true},
    {"mapped-over", open_anonymous, map_over, true},
    {"remapped-onto", open_anonymous, remap_onto, true},
    {"discarded-locked", open_anonymous, discard_locked, true},
    {"guarded", open_anonymous, guard_briefly, true},
    {"file-truncated", open_shared_file, truncate_and_regrow, false},
    {"private-file-truncated", open_private_file, truncate_and_regrow, false},
    {"memfd-truncated", open_memfd, truncate_and_regrow, false},
    {"hole-punched", open_memfd, punch_hole, false},
    {"removed-by-child", open_shared_anonymous, remove_in_child, false},
    {"plugin-reloaded", open_plugin, reload, false},
    {"plugin-replaced", open_plugin, unload_and_map, false},
    {"isolated-plugin-replaced", open_isolated_plugin, unload_and_map, false},
};
const size_t way_count = ARRAY_LENGTH(ways);

struct area area_open(const struct way *way)
{
    struct area area = {.fd = -1};

    way->open(&area);
    return area;
}

void area_close(struct area *area)
{
    char path[32];

    MUST((area->library ? dlclose(area->library) : munmap(area->memory, AREA_SIZE)) == 0);
    if (area->fd < 0)
        return;
    close(area->fd);
    snprintf(path, sizeof path, "mapped.%d", getpid());
    unlink(path);
}
