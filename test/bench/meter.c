#include "meter.h"

#include <time.h>

bool meter_is_on;
static int64_t started, total, readings;

static int64_t nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

NOINLINE void meter_start_clock(void)
{
    meter_is_on = true;
    started = nanoseconds();
}

NOINLINE void meter_stop_clock(void)
{
    total += nanoseconds() - started;
    readings++;
    meter_is_on = false;
}

double meter_take_nanoseconds(void)
{
    int64_t measured = total;

    total = 0;
    for (int64_t left = readings; left > 0; left--) {
        meter_on();
        meter_off();
    }
    measured -= total;
    total = readings = 0;
    return (double)measured;
}
