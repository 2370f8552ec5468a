/* Measures what lies between meter_on() and meter_off(): by callgrind, and by the clock. */
#ifndef TEST_BENCH_METER_H
#define TEST_BENCH_METER_H

#include <valgrind/callgrind.h>

#include "support.h"

extern bool meter_is_on;

void meter_start_clock(void);
void meter_stop_clock(void);

static ALWAYS_INLINE void meter_on(void)
{
    meter_start_clock();
    CALLGRIND_TOGGLE_COLLECT;
}

static ALWAYS_INLINE void meter_off(void)
{
    CALLGRIND_TOGGLE_COLLECT;
    meter_stop_clock();
}

/* Returns the time measured since the last call, less what as many empty readings take. */
double meter_take_nanoseconds(void);

#endif
