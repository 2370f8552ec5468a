/*
 * A cached registration is right only if the cache hears of all memory that is given back. Open MPI
 * patches the C library for that, but so do UCX and libfabric, and the last patch wins. UCX does it
 * on being loaded, and keeps sbrk, which Open MPI never patches.
 */
#include "btl/mca/memory/memory.h"

#include <dlfcn.h>
#include <opal/memoryhooks/memory.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

/* From UCX's ucm/api/ucm.h: VM_UNMAPPED, and NO_INSTALL, so that listening patches nothing. */
#define UCX_EVENTS (1 << 17 | 1 << 24)

struct ucx_event {
    void *address;
    size_t length;
};

typedef void ucx_callback(int type, struct ucx_event *event, void *argument);
typedef signed char ucx_subscribe(int events, int priority, ucx_callback *callback, void *argument);
typedef void ucx_unsubscribe(int events, ucx_callback *callback, void *argument);

static struct {
    const void *munmap;
    char munmap_code[32]; /* as it was when the hooks were last tried */
    bool work;
    void *ucx;
    _Atomic(void *) awaited;
} hooks;

static void note_release(void *address, size_t length UNUSED, void *argument UNUSED,
                         bool in_malloc UNUSED)
{
    atomic_compare_exchange_strong(&hooks.awaited, &address, NULL);
}

static void ucx_released(int type UNUSED, struct ucx_event *event, void *argument UNUSED)
{
    if (event->length > 0)
        verbs_rcache->rcache_invalidate_range(verbs_rcache, event->address, event->length);
    note_release(event->address, event->length, NULL, true);
}

static void listen_to_ucx(void)
{
    if (hooks.ucx || !(hooks.ucx = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD)))
        return;

    ucx_subscribe *subscribe = dlsym(hooks.ucx, "ucm_set_event_handler");
    /* It refuses only if it is set to patch nothing. */
    if (subscribe)
        subscribe(UCX_EVENTS, 0, ucx_released, NULL);
}

/* sbrk cannot be tried: another thread may be growing the heap. */
static bool releases_are_heard(void)
{
    size_t size = getpagesize();
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED)
        return false;
    hooks.awaited = page;
    madvise(page, size, MADV_DONTNEED);
    bool heard_discard = !atomic_exchange(&hooks.awaited, page);
    munmap(page, size);
    return heard_discard && !hooks.awaited;
}

static void empty_cache(void)
{
    while (verbs_rcache->rcache_evict(verbs_rcache))
        continue;
}

static void try_hooks(void)
{
    listen_to_ucx();
    hooks.work = releases_are_heard();
    if (!hooks.work)
        log_verbose(&verbs_log, "registrations are not cached: Open MPI's memory hooks are off, or "
                                "another library has replaced them");
    /* Releases may have gone unheard since the code changed. */
    empty_cache();
    memcpy(hooks.munmap_code, hooks.munmap, sizeof hooks.munmap_code);
}

void verbs_hooks_start(void)
{
    /* For as long as the cache: another thread may be walking the list of callbacks. */
    opal_mem_hooks_register_release(note_release, NULL);
    hooks.munmap = dlsym(RTLD_NEXT, "munmap");
    try_hooks();
}

void verbs_hooks_check(void)
{
    verbs_lock();
    if (memcmp(hooks.munmap_code, hooks.munmap, sizeof hooks.munmap_code) != 0)
        try_hooks();
    else if (!hooks.work)
        empty_cache();
    verbs_unlock();
}

void verbs_hooks_stop(void)
{
    opal_mem_hooks_unregister_release(note_release);
    if (!hooks.ucx)
        return;

    ucx_unsubscribe *unsubscribe = dlsym(hooks.ucx, "ucm_unset_event_handler");
    if (unsubscribe)
        unsubscribe(UCX_EVENTS, ucx_released, NULL);
    dlclose(hooks.ucx);
    hooks.ucx = NULL;
}
