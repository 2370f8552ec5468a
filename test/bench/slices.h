/* A timing is the median of short slices. Other jobs take their turns at the barriers between. */
#ifndef TEST_BENCH_SLICES_H
#define TEST_BENCH_SLICES_H

#include <stdlib.h>

enum { SLICES = 9 };

static inline int compare_times(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return (a > b) - (a < b);
}

static inline double median_time(double *times, size_t count)
{
    qsort(times, count, sizeof *times, compare_times);
    return times[count / 2];
}

#endif
