/* The cheapest clock that the processor has, for deciding when the base is due to run. */
#ifndef ASYNC_TICKS_H
#define ASYNC_TICKS_H

#include <stdint.h>
#include <time.h>

#if defined(__x86_64__)

static inline uint64_t async_ticks(void)
{
    return __builtin_ia32_rdtsc();
}

/* 4 ms at 2 GHz, and within 10 ms down to 0.8 GHz: close enough to need no calibration. */
static inline uint64_t async_ticks_per_period(void)
{
    return 8000000;
}

#elif defined(__aarch64__)

static inline uint64_t async_ticks(void)
{
    uint64_t ticks;

    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

static inline uint64_t async_ticks_per_period(void)
{
    uint64_t hertz;

    __asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
    return hertz / 250;
}

#else

static inline uint64_t async_ticks(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Just under the kernel's usual step of 4 ms, so that no step is skipped. */
static inline uint64_t async_ticks_per_period(void)
{
    return 3000000;
}

#endif

#endif
