/* Prints the cache's own time for each buffer, with 5,000 and 50,000 of them, and the ratio. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "btl/mca/memory/mappings.h"
#include "common/util.h"

enum phase { ADD, HIT, FORGET, EVICT, PHASES };
enum { FEW = 5000, MANY = 50000, ROUNDS = 5, SIZE = 64 * KIB };

static void retire(void *region UNUSED)
{
}

static struct cache cache = CACHE_INITIALIZER(cache, retire, mappings_survey);

static double processor_nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void step(enum phase phase, long index)
{
    /* Where nothing is mapped, so that a survey takes none of them. */
    uintptr_t start = ((uintptr_t)1 << 36) + index * 2 * SIZE;
    struct cache_request request = {start, start + SIZE, 0};

    if (phase == FORGET) {
        cache_forget(&cache, request.start, request.end);
    } else if (phase == EVICT) {
        if (!cache_evict(&cache))
            abort();
    } else {
        struct cache_entry *entry = cache_find(&cache, &request);

        if ((entry != NULL) != (phase == HIT) ||
            !(entry || (entry = cache_add(&cache, &request, NULL, true))))
            abort();
        cache_put(&cache, entry);
    }
}

/* Keeps the best of its rounds. Half of the buffers are forgotten, and the rest evicted. */
static void measure(long count, double best[PHASES])
{
    for (enum phase phase = 0; phase < PHASES; phase++) {
        long steps = phase >= FORGET ? count / 2 : count;
        double start = processor_nanoseconds();

        for (long i = 0; i < steps; i++)
            step(phase, i * 7919 % count);

        double each = (processor_nanoseconds() - start) / steps;
        if (best[phase] == 0 || each < best[phase])
            best[phase] = each;
    }
    cache_clear(&cache);
}

int main(void)
{
    static const char *const names[] = {"add", "hit", "forget", "evict"};
    double few[PHASES] = {0}, many[PHASES] = {0};

    for (int round = 0; round < ROUNDS; round++) {
        measure(FEW, few);
        measure(MANY, many);
    }
    printf("ns for each buffer %8d %8d    ratio\n", FEW, MANY);
    for (enum phase phase = 0; phase < PHASES; phase++)
        printf("%-18s %8.0f %8.0f %8.2f\n", names[phase], few[phase], many[phase],
               many[phase] / few[phase]);
    return 0;
}
