#include "btl/mca/memory/mappings.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* A line of /proc/self/maps. */
struct mapping {
    uintptr_t start, end;
    char rights[5];
    unsigned major, minor;
    uint64_t inode;
    const char *name;
};

/* dl_iterate_phdr would not do: it misses the libraries that dlmopen has loaded. */
static const struct link_map *object_at(const void *address)
{
#if __GLIBC_PREREQ(2, 35)
    struct dl_find_object found;

    return _dl_find_object((void *)address, &found) == 0 ? found.dlfo_link_map : NULL;
#else
    Dl_info symbol;
    struct link_map *object;

    return dladdr1(address, &symbol, (void **)&object, RTLD_DL_LINKMAP) ? object : NULL;
#endif
}

bool mappings_in_library(const void *address)
{
    const struct link_map *object = object_at(address);

    /* The program itself has no name here, and is never unloaded. */
    return object && object->l_name[0];
}

static bool parse(const char *line, struct mapping *mapping)
{
    int name_at = 0;
    int count = sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %4s %*s %x:%x %" SCNu64 " %n",
                       &mapping->start, &mapping->end, mapping->rights, &mapping->major,
                       &mapping->minor, &mapping->inode, &name_at);

    mapping->name = line + name_at;
    return count == 6;
}

static bool is_same_file(const struct mapping *mapping, const struct mapping *other)
{
    return mapping->inode == other->inode && mapping->major == other->major &&
           mapping->minor == other->minor;
}

/*
 * Truncating a file takes even the private copies of its pages. But the kernel refuses to truncate
 * a running program, and nobody can open the file that stands behind MAP_HUGETLB.
 */
static bool is_ours_alone(const struct mapping *mapping, const struct mapping *program)
{
    static const struct mapping no_file;

    return mapping->rights[3] == 'p' &&
           (is_same_file(mapping, &no_file) || is_same_file(mapping, program) ||
            strcmp(mapping->name, "/anon_hugepage (deleted)\n") == 0);
}

/* Other threads may map and unmap meanwhile: the kernel still lists all that stays mapped. */
long mappings_survey(struct cache *cache)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    uintptr_t program_headers = getauxval(AT_PHDR);
    struct mapping mapping, program = {0};
    char *line = NULL;
    size_t size = 0;
    long count = 0;

    if (!maps)
        return -1;
    for (; getline(&line, &size, maps) > 0 && parse(line, &mapping); count++) {
        if (mapping.start <= program_headers && program_headers < mapping.end)
            program = mapping;
        if (!is_ours_alone(&mapping, &program))
            cache_forget(cache, mapping.start, mapping.end);
    }

    bool saw_all = feof(maps) && !ferror(maps);
    free(line);
    fclose(maps);
    return saw_all ? count : -1;
}
