/* Ordering against an adapter's writes to memory, which C11's fences do not cover everywhere. */
#ifndef COMMON_BARRIER_H
#define COMMON_BARRIER_H

#include <stdatomic.h>

/* After seeing a flag that the adapter wrote: later reads see what it wrote before the flag. */
static inline void barrier_after_device_write(void)
{
#if defined(__x86_64__) || defined(__i386__)
    atomic_signal_fence(memory_order_acquire);
#elif defined(__aarch64__)
    __asm__ volatile("dsb ld" ::: "memory");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Before letting the adapter write to memory again: our own accesses to it are over. */
static inline void barrier_before_device_write(void)
{
#if defined(__x86_64__) || defined(__i386__)
    atomic_signal_fence(memory_order_release);
#elif defined(__aarch64__)
    __asm__ volatile("dmb osh" ::: "memory");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif
