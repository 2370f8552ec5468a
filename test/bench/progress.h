/* Changes to how Open MPI and the component make progress, for the length of a measurement. */
#ifndef TEST_BENCH_PROGRESS_H
#define TEST_BENCH_PROGRESS_H

#include <stdbool.h>

/* Whether a progress call that finds nothing ends in sched_yield(). */
void yield_when_idle(bool yields);

/*
 * Under callgrind, keeps both from looking at their events and timers. That work comes with time
 * and not with messages, so its share of a count would grow with the machine's load.
 */
void hold_timers(void);
void release_timers(void);

#endif
