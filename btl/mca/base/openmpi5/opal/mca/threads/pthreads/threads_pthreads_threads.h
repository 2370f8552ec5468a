/* Open MPI 5's installed headers include this file, which it does not install. */
#ifndef BTL_MCA_THREADS_PTHREADS_THREADS_H
#define BTL_MCA_THREADS_PTHREADS_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
