/*
 * stale [--uncached] [--load LIBRARY] [WAY | ^WAY]...: buffers get new pages between messages, in
 * every way, or in those named, or in all but those. With --uncached, no buffer may be found in the
 * cache. The library, which may patch the C library, is loaded after MPI has started.
 */
#include <dlfcn.h>
#include <string.h>

#include "exchange.h"
#include "ways.h"

static bool is_cache_on = true;

/* The cache treats a buffer's first, second and later uses differently. */
static void try_way(const struct way *way, int uses)
{
    static uint64_t sequence;
    unsigned long long hits = read_counter("cache_hits");
    struct area area = area_open(way);

    for (int i = 0; i < uses; i++)
        exchange(area.memory, AREA_SIZE, 0, sequence++, way->name);
    if (!way->replace(&area))
        print_line("stale: this kernel has no way to be %s", way->name);
    /* softib refuses stale pages too, but the kernel does not tell it of every way. */
    exchange(area.memory, AREA_SIZE, 0, sequence++, way->name);
    hits = read_counter("cache_hits") - hits;
    REQUIRE(hits == (is_cache_on && way->is_heard ? 2 * (uses - 1u) : 0),
            "%s: %d uses of two buffers, and one of their new pages, were %llu hits", way->name,
            uses, hits);
    area_close(&area);
}

static bool is_chosen(const char *name, char **words)
{
    bool is_default = true;

    for (; *words; words++) {
        bool excludes = **words == '^';

        if (strcmp(*words + excludes, name) == 0)
            return !excludes;
        is_default &= excludes;
    }
    return is_default;
}

int main(int argc UNUSED, char **argv)
{
    int tried = 0;

    start_mpi(MPI_THREAD_SINGLE);
    if (*++argv && strcmp(*argv, "--uncached") == 0) {
        is_cache_on = false;
        argv++;
    }
    if (*argv && strcmp(*argv, "--load") == 0) {
        REQUIRE(argv[1] && dlopen(argv[1], RTLD_NOW), "cannot load the library: %s", dlerror());
        argv += 2;
    }
    /* A new connection maps memory, which could take the place of an unloaded library. */
    converse(partner(), rank < partner(), 0, MPI_COMM_WORLD);
    for (const struct way *way = ways; way < ways + way_count; way++)
        for (int uses = 1; uses <= 3 && is_chosen(way->name, argv); uses++, tried++)
            try_way(way, uses);
    REQUIRE(tried > 0, "no way has such a name");
    return finish_mpi();
}
