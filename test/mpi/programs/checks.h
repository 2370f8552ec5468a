/* The checks of mpi-check. Every rank calls each; its table says what `amount` counts. */
#ifndef TEST_MPI_CHECKS_H
#define TEST_MPI_CHECKS_H

#include "support.h"

typedef void check_function(long amount);

check_function check_sizes, check_flood, check_datatypes, check_huge;        /* messages.c */
check_function check_incast, check_absent_sender, check_staggered_exit;      /* absence.c */
check_function check_collectives;                                            /* collectives.c */
check_function check_read_only, check_remap, check_fork, check_many_buffers; /* memory.c */
check_function check_windows;                                                /* windows.c */
check_function check_atomics;                                                /* atomics.c */
check_function check_threads;                                                /* threads.c */
check_function check_footprint, check_pvars;                                 /* resources.c */

#endif
