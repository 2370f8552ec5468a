/*
 * A cached registration is right only if the cache hears of all memory that is given back. Open MPI
 * patches the C library for that, but so do UCX and libfabric, and the last patch wins. UCX patches
 * on being loaded, and keeps sbrk, which Open MPI never patches. So we listen to Open MPI and to
 * UCX, prove by use that releases are heard, and prove it again when a patched function changes.
 */
#include "btl/mca/base/state.h"

#include <dlfcn.h>
#include <opal/mca/memory/base/base.h>
#include <opal/memoryhooks/memory.h>
#include <opal/runtime/opal_params.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "btl/mca/memory/hooks.h"

/*
 * From UCX's ucm/api/ucm.h. A new mapping is the only sign that UCX gives of what mremap replaced.
 * With NO_INSTALL, listening patches nothing.
 */
enum {
    UCX_MADVISE = 1 << 6,
    UCX_VM_MAPPED = 1 << 16,
    UCX_VM_UNMAPPED = 1 << 17,
    UCX_NO_INSTALL = 1 << 24,
    UCX_EVENTS = UCX_MADVISE | UCX_VM_MAPPED | UCX_VM_UNMAPPED | UCX_NO_INSTALL,
};

union ucx_event {
    struct {
        void *address;
        size_t length;
    } vm;
    struct {
        int result;
        void *address;
        size_t length;
        int advice;
    } madvise;
};

typedef void ucx_callback(int type, union ucx_event *event, void *argument);
typedef signed char ucx_subscribe(int events, int priority, ucx_callback *callback, void *argument);
typedef void ucx_unsubscribe(int events, ucx_callback *callback, void *argument);

enum reporter { NOBODY, OPEN_MPI, UCX };
enum { MUNMAP, MREMAP, MADVISE, FUNCTION_COUNT };

static struct {
    struct cache *cache;
    pid_t pid;
    bool are_wanted, has_framework, work;
    _Atomic(void *) ucx;
    /* The C library's own functions, and their code as it was when the hooks were last tried. */
    void *functions[FUNCTION_COUNT];
    char code[FUNCTION_COUNT][32];
    /* The page that a trial is giving back, and who has reported it. */
    _Atomic(void *) awaited;
    _Atomic(enum reporter) reporter;
} hooks;

static void note_release(void *address, size_t length, enum reporter reporter)
{
    uintptr_t start = (uintptr_t)address;

    /* In a forked child, the cache's lock may be held by a thread that no longer exists. */
    if (getpid() != hooks.pid)
        return;
    cache_forget(hooks.cache, start, start + MIN(length, UINTPTR_MAX - start));
    if (address && address == hooks.awaited)
        hooks.reporter = reporter;
}

static void open_mpi_released(void *address, size_t length, void *argument UNUSED,
                              bool in_malloc UNUSED)
{
    note_release(address, length, OPEN_MPI);
}

static void ucx_released(int type, union ucx_event *event, void *argument UNUSED)
{
    if (type != UCX_MADVISE)
        note_release(event->vm.address, event->vm.length, UCX);
    else if (advice_discards(event->madvise.advice))
        note_release(event->madvise.address, event->madvise.length, UCX);
}

/* UCX may be loaded at any time. Takes the loader's lock, so verbs.lock must not be held. */
static void listen_to_ucx(void)
{
    void *none = NULL, *ucx = hooks.ucx ? NULL : dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);

    if (!ucx)
        return;

    ucx_subscribe *subscribe = dlsym(ucx, "ucm_set_event_handler");
    verbs_lock();
    bool is_first = atomic_compare_exchange_strong(&hooks.ucx, &none, ucx);
    /* UCX refuses only if it is set to patch nothing. Below priority 0, we hear before the call. */
    if (is_first && subscribe)
        subscribe(UCX_EVENTS, -1, ucx_released, NULL);
    verbs_unlock();
    if (!is_first)
        dlclose(ucx);
}

static void stop_listening_to_ucx(void)
{
    if (!hooks.ucx)
        return;

    ucx_unsubscribe *unsubscribe = dlsym(hooks.ucx, "ucm_unset_event_handler");
    if (unsubscribe)
        unsubscribe(UCX_EVENTS, ucx_released, NULL);
    dlclose(hooks.ucx);
    hooks.ucx = NULL;
}

enum trial { UNMAP_AS_PROGRAM, UNMAP, DISCARD, DISCARD_LOCKED, REMAP, REMAP_ONTO };

/*
 * Gives back the first of two pages. Most trials call the C library's code directly, as malloc
 * does. A program's call may instead end in a library that has a munmap of its own. sbrk cannot be
 * tried: another thread may be growing the heap.
 */
static enum reporter who_reports(enum trial trial)
{
    __typeof__(munmap) *unmap = hooks.functions[MUNMAP];
    __typeof__(mremap) *remap = hooks.functions[MREMAP];
    __typeof__(madvise) *advise = hooks.functions[MADVISE];
    size_t page = getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t left = 2 * page;

    if (pages == MAP_FAILED)
        return NOBODY;
    hooks.reporter = NOBODY;
    hooks.awaited = pages;
    switch (trial) {
    case UNMAP_AS_PROGRAM:
    case UNMAP:
        (trial == UNMAP ? unmap : munmap)(pages, left);
        left = 0;
        break;
    case DISCARD:
    case DISCARD_LOCKED:
        advise(pages, page, trial == DISCARD ? MADV_DONTNEED : ADVICE_DONTNEED_LOCKED);
        break;
    case REMAP:
        remap(pages, page, page, 0);
        break;
    case REMAP_ONTO:
        if (remap(pages + page, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == pages)
            left = page;
        break;
    }
    hooks.awaited = NULL;
    if (left > 0)
        munmap(pages, left);
    return hooks.reporter;
}

/*
 * UCX's patch is left in place, since UCX needs it, and is not given the harder trial: older
 * versions lose the last argument of mremap.
 */
static bool is_heard(enum trial plain, enum trial missed_by_open_mpi, void (*patch)(void *),
                     void *function)
{
    enum reporter reporter = who_reports(plain);

    if (reporter != OPEN_MPI)
        return reporter == UCX;
    if (who_reports(missed_by_open_mpi) == NOBODY)
        patch(function);
    return who_reports(missed_by_open_mpi) != NOBODY;
}

static void try_hooks(void)
{
    hooks.work = who_reports(UNMAP) != NOBODY && who_reports(UNMAP_AS_PROGRAM) != NOBODY &&
                 is_heard(DISCARD, DISCARD_LOCKED, patch_madvise, hooks.functions[MADVISE]) &&
                 is_heard(REMAP, REMAP_ONTO, patch_mremap, hooks.functions[MREMAP]);
    if (!hooks.work)
        log_verbose(&verbs_log, "registrations are not cached: Open MPI's memory hooks are off, or "
                                "another library has replaced them");
    /* Releases may have gone unheard since the code changed. */
    cache_forget(hooks.cache, 0, UINTPTR_MAX);
    for (int i = 0; i < FUNCTION_COUNT; i++)
        memcpy(hooks.code[i], hooks.functions[i], sizeof hooks.code[i]);
}

void hooks_start(struct cache *cache)
{
    hooks.are_wanted = opal_leave_pinned != 0 || opal_leave_pinned_pipeline;
    if (!hooks.are_wanted) {
        log_verbose(&verbs_log, "registrations are not cached: mpi_leave_pinned is 0");
        return;
    }
    hooks.cache = cache;
    hooks.pid = getpid();
    hooks.functions[MUNMAP] = dlsym(RTLD_NEXT, "munmap");
    hooks.functions[MREMAP] = dlsym(RTLD_NEXT, "mremap");
    hooks.functions[MADVISE] = dlsym(RTLD_NEXT, "madvise");
    /* Without Open MPI's hooks, UCX's may still be heard. */
    hooks.has_framework = mca_base_framework_open(&opal_memory_base_framework, 0) == OPAL_SUCCESS;
    opal_mem_hooks_register_release(open_mpi_released, NULL);
    listen_to_ucx();
    try_hooks();
    if (!hooks.work && (opal_leave_pinned > 0 || opal_leave_pinned_pipeline))
        log_notice(&verbs_log,
                   "%s is set, but registrations are not cached: Open MPI's memory hooks are off, "
                   "or another library has replaced them.",
                   opal_leave_pinned > 0 ? "mpi_leave_pinned" : "mpi_leave_pinned_pipeline");
    /* ob1 chooses its protocol by this variable, and leaves the default to whoever has a cache. */
    if (hooks.work && opal_leave_pinned < 0)
        opal_leave_pinned = !opal_leave_pinned_pipeline;
}

bool hooks_work(void)
{
    for (int i = 0; hooks.are_wanted && i < FUNCTION_COUNT; i++)
        if (unlikely(memcmp(hooks.code[i], hooks.functions[i], sizeof hooks.code[i]) != 0)) {
            verbs_unlock();
            listen_to_ucx();
            verbs_lock();
            try_hooks();
        }
    return hooks.work;
}

void hooks_stop(void)
{
    if (!hooks.are_wanted)
        return;
    stop_listening_to_ucx();
    opal_mem_hooks_unregister_release(open_mpi_released);
    if (hooks.has_framework)
        mca_base_framework_close(&opal_memory_base_framework);
    hooks.are_wanted = hooks.work = false;
}
