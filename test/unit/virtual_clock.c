#include "test/unit/virtual_clock.h"

#include <time.h>

#include "common/util.h"

static uint64_t now = 1000 * SECOND;

void virtual_clock_advance(uint64_t microseconds)
{
    now += microseconds;
}

int clock_gettime(UNUSED clockid_t clock_id, struct timespec *tp)
{
    *tp = (struct timespec){.tv_sec = now / SECOND, .tv_nsec = now % SECOND * 1000};
    return 0;
}
