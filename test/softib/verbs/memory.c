/* Protection domains and memory registration. */
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "handle.h"
#include "test/softib/model/memory.h"

enum {
    WRITING_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
    KNOWN_ACCESS = WRITING_ACCESS | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |
                   IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE,
};

struct mr_handle {
    struct ibv_mr verbs;
    struct witness witness;
};

/* PROCMAP_QUERY of Linux 6.11, which older headers lack. */
struct mapping {
    uint64_t size, query_flags, query_address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define QUERY_MAPPING _IOWR('f', 17, struct mapping)
enum { MAPPING_IS_SHARED = 8 };

static int create_pd(struct ibv_pd *verbs, struct ibv_context *context)
{
    LOCK_UNTIL_RETURN();
    struct object *parent = &context_behind(context)->mailbox.object;
    int error = command_error(VERB_ALLOC_PD, parent);

    if (error)
        return error;
    verbs->context = context;
    verbs->handle = ref_of(object_new(OBJECT_PD, sizeof(struct object), parent, verbs));
    return 0;
}

EXPORTED struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *verbs = handle_new(sizeof(*verbs));

    return handle_result(verbs, verbs ? create_pd(verbs, context) : ENOMEM);
}

EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return handle_destroy(VERB_DEALLOC_PD, pd, pd->handle);
}

/* Through syscall(), as MPI libraries hook madvise() and may come back into the verbs. */
int populate_pages(char *start, size_t length, bool writable)
{
    long advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    if (syscall(SYS_madvise, start, length, advice) == 0)
        return 0;
    /* Before Linux 5.14, only holes can be found. */
    if (syscall(SYS_madvise, start, 0L, advice) != 0 &&
        syscall(SYS_msync, start, length, (long)MS_ASYNC) == 0)
        return 0;
    return EFAULT;
}

/* `path` may be NULL, or has room for PATH_MAX bytes. */
static bool find_file_mapping(int maps, uintptr_t address, struct mapping *mapping, char *path)
{
    *mapping = (struct mapping){.size = sizeof(*mapping),
                                .query_address = address,
                                .name_size = path ? PATH_MAX : 0,
                                .name = (uintptr_t)path};
    return ioctl(maps, QUERY_MAPPING, mapping) == 0 && mapping->inode;
}

/* A file's mapping may be in pieces, as watching part of it splits it. */
static uintptr_t end_of_file_mapping(int maps, struct mapping piece, uintptr_t limit)
{
    struct mapping next;

    while (piece.end < limit && find_file_mapping(maps, piece.end, &next, NULL) &&
           next.inode == piece.inode && next.offset - piece.offset == piece.end - piece.start)
        piece = next;
    return MIN(piece.end, limit);
}

/* Private copies of a file's pages outlive a hole, so their witness must be private copies too. */
static char *map_again(const struct mapping *mapping, const char *path, char *start, size_t length)
{
    long copy;
    int fd;

    if (mapping->flags & MAPPING_IS_SHARED)
        return (char *)syscall(SYS_mremap, start, 0L, length, (long)MREMAP_MAYMOVE);
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return MAP_FAILED;
    copy = syscall(SYS_mmap, NULL, length, (long)(PROT_READ | PROT_WRITE), (long)MAP_PRIVATE,
                   (long)fd, mapping->offset + ((uintptr_t)start - mapping->start));
    close(fd);
    return (char *)copy;
}

static void close_witness(struct witness witness)
{
    if (witness.length)
        syscall(SYS_munmap, witness.start, witness.length);
}

/* For the file, if any, that the first of these pages belongs to. */
static struct witness open_witness(char *start, size_t length)
{
    int maps = fabric->in_process ? -1 : open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    struct witness witness = {.start = MAP_FAILED};
    struct mapping mapping;
    char path[PATH_MAX];

    if (maps < 0)
        return (struct witness){0};
    if (find_file_mapping(maps, (uintptr_t)start, &mapping, path)) {
        witness.length =
            end_of_file_mapping(maps, mapping, (uintptr_t)start + length) - (uintptr_t)start;
        witness.start = map_again(&mapping, path, start, witness.length);
    }
    close(maps);
    if (witness.start == MAP_FAILED)
        return (struct witness){0};
    if (populate_pages(witness.start, witness.length, !(mapping.flags & MAPPING_IS_SHARED)) != 0) {
        close_witness(witness);
        return (struct witness){0};
    }
    return witness;
}

static int check_registration(const void *start, size_t length, unsigned access)
{
    if ((access & ~KNOWN_ACCESS) ||
        (fabric->profile.needs_relaxed_ordering && !(access & IBV_ACCESS_RELAXED_ORDERING)))
        return EOPNOTSUPP;
    if ((access & WRITING_ACCESS) && !(access & IBV_ACCESS_LOCAL_WRITE))
        return misuse("ibv_reg_mr", "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too");
    if (!length || length > UINTPTR_MAX / 2 || (uintptr_t)start > UINTPTR_MAX / 2)
        return EINVAL;
    return 0;
}

static bool fits_lock_limit(const struct object *pd, size_t pinned, uint64_t limit)
{
    LOCK_UNTIL_RETURN();

    return ((const struct process *)at(pd->process))->pinned_bytes + pinned <= limit;
}

static int create_region(struct ibv_mr *verbs, uint64_t iova, unsigned access, uint64_t limit)
{
    LOCK_UNTIL_RETURN();
    struct object *pd = OBJECT_OF(verbs->pd);
    int error = command_error(VERB_REG_MR, pd);
    struct region *region;

    if (error)
        return error;
    if (!fits_lock_limit(pd, pinned_size(verbs->addr, verbs->length), limit))
        return ENOMEM;
    region = object_new(OBJECT_MR, sizeof(*region), pd, verbs);
    region_init(region, verbs->addr, verbs->length, iova, access);
    region->witness = ((struct mr_handle *)verbs)->witness;
    verbs->handle = ref_of(region);
    verbs->lkey = region_lkey(region);
    verbs->rkey = region_rkey(region);
    return 0;
}

static int register_memory(struct ibv_mr *verbs, uint64_t iova, unsigned access)
{
    const struct object *pd = OBJECT_OF(verbs->pd);
    uint64_t limit = site_lock_limit(at(pd->process));
    size_t pinned = pinned_size(verbs->addr, verbs->length);
    char *pages = (char *)verbs->addr - (uintptr_t)verbs->addr % getpagesize();
    struct witness *witness = &((struct mr_handle *)verbs)->witness;
    int error = check_registration(verbs->addr, verbs->length, access);

    if (error)
        return error;
    /* Asked first too, so that a refused registration touches no page. */
    if (!fits_lock_limit(pd, pinned, limit))
        return ENOMEM;
    error = site_pin_pages(pages, pinned, access & WRITING_ACCESS);
    if (error)
        return error;
    *witness = open_witness(pages, pinned);
    error = create_region(verbs, iova, access, limit);
    if (error)
        close_witness(*witness);
    return error;
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned access)
{
    struct ibv_mr *verbs = handle_new(sizeof(struct mr_handle));

    if (!verbs)
        return NULL;
    *verbs = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = addr, .length = length};
    return handle_result(verbs, register_memory(verbs, iova, access));
}

EXPORTED struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *addr, size_t length,
                                          uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORTED struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

EXPORTED int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct witness witness = ((struct mr_handle *)mr)->witness;
    int error = handle_destroy(VERB_DEREG_MR, mr, mr->handle);

    if (!error)
        close_witness(witness);
    return error;
}
