/*
 * Releases that Open MPI's hooks miss, in 4.1 and 5.0: the pages that mremap moves others onto, and
 * the newer ways in which madvise discards. A patch overwrites the start of the C library's
 * function, so the replacement makes the system call itself.
 */
#include "btl/mca/base/compat.h"

#include <opal/mca/patcher/patcher.h>
#include <opal/memoryhooks/memory.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "btl/mca/memory/hooks.h"

bool advice_discards(int advice)
{
    return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
           advice == ADVICE_DONTNEED_LOCKED || advice == ADVICE_GUARD_INSTALL;
}

static NOINLINE void *remap(void *from, size_t old_length, size_t length, int flags, void *to)
{
    if (old_length > 0)
        opal_mem_hooks_release_hook(from, old_length, true);
    if (flags & MREMAP_FIXED)
        opal_mem_hooks_release_hook(to, length, true);
    else
        to = NULL; /* the caller may have passed only four arguments */
    return (void *)syscall(SYS_mremap, from, old_length, length, (long)flags, to);
}

static NOINLINE int advise(void *address, size_t length, int advice)
{
    if (advice_discards(advice))
        opal_mem_hooks_release_hook(address, length, true);
    return syscall(SYS_madvise, address, length, (long)advice);
}

/* On POWER, an entry point may touch nothing global before OPAL_PATCHER_BEGIN has set the TOC. */
static void *enter_remap(void *from, size_t old_length, size_t length, int flags, void *to)
{
    OPAL_PATCHER_BEGIN;
    void *result = remap(from, old_length, length, flags, to);
    OPAL_PATCHER_END;
    return result;
}

static int enter_advise(void *address, size_t length, int advice)
{
    OPAL_PATCHER_BEGIN;
    int result = advise(address, length, advice);
    OPAL_PATCHER_END;
    return result;
}

/*
 * By address, since 5.0 will not patch a symbol again, even over its own patch. The status says
 * little, so the caller tries the function instead.
 */
static void patch(void *function, uintptr_t replacement)
{
    if (opal_patcher->patch_address)
        opal_patcher->patch_address((uintptr_t)function, replacement);
}

void patch_mremap(void *function)
{
    patch(function, (uintptr_t)enter_remap);
}

void patch_madvise(void *function)
{
    patch(function, (uintptr_t)enter_advise);
}
