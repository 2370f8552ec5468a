/* Protection domains and memory registration. */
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

static int check_registration(const void *start, size_t length, unsigned access)
{
    if (access & ~KNOWN_ACCESS)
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
    int error = check_registration(verbs->addr, verbs->length, access);

    if (error)
        return error;
    /* Asked first too, so that a refused registration touches no page. */
    if (!fits_lock_limit(pd, pinned, limit))
        return ENOMEM;
    error = site_pin_pages((char *)verbs->addr - (uintptr_t)verbs->addr % getpagesize(), pinned,
                           access & WRITING_ACCESS);
    return error ? error : create_region(verbs, iova, access, limit);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned access)
{
    struct ibv_mr *verbs = handle_new(sizeof(*verbs));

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
    return handle_destroy(VERB_DEREG_MR, mr, mr->handle);
}
