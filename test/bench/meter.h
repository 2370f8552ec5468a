/* Measures what lies between meter_on() and meter_off(): under callgrind, or else by the clock. */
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

/* Returns the time since the last call, less the meter's own. */
double meter_take_nanoseconds(void);

/*
 * Under callgrind, keeps the component from looking at its events and timers. That work comes with
 * time and not with messages, so its share of a count would grow with the machine's load.
 */
void hold_timers(void);
void release_timers(void);

#endif
