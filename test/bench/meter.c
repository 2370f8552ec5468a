#include "meter.h"

#include <time.h>

#include "async/base.h"

enum { EMPTY_READINGS = 1000 };

bool meter_is_on;
static double started, total;
static long readings;
static struct async_base *component_base;
static uint64_t usual_period;

static double nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)(now.tv_sec % 100000) * 1e9 + (double)now.tv_nsec;
}

void meter_start_clock(void)
{
    meter_is_on = true;
    started = nanoseconds();
}

void meter_stop_clock(void)
{
    total += nanoseconds() - started;
    readings++;
    meter_is_on = false;
}

double meter_take_nanoseconds(void)
{
    double measured = total;

    total = 0, readings = 0;
    return measured;
}

/* valgrind calls this in place of async_run(), in whichever library has that function. */
void I_WRAP_SONAME_FNNAME_ZU(Za, async_run)(struct async_base *base);
void I_WRAP_SONAME_FNNAME_ZU(Za, async_run)(struct async_base *base)
{
    OrigFn original;

    VALGRIND_GET_ORIG_FN(original);
    component_base = base;
    CALL_FN_v_W(original, base);
}

void hold_timers(void)
{
    if (component_base) {
        usual_period = component_base->period;
        component_base->period = UINT64_MAX;
    }
}

void release_timers(void)
{
    if (component_base)
        component_base->period = usual_period;
}
