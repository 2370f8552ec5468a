/* The checks of mpi-check. Every rank calls each; its table says what `amount` counts. */
#ifndef TEST_MPI_CHECKS_H
#define TEST_MPI_CHECKS_H

#include "support.h"

typedef void check_function(long amount);

check_function check_sizes, check_flood, check_datatypes, check_huge;
check_function check_incast, check_late_receiver, check_absent_sender, check_staggered_exit;
check_function check_events, check_backlog;
check_function check_read_only, check_remap, check_fork, check_many_buffers, check_freed_buffers;
check_function check_trim, check_half_released, check_late_ucx, check_lost_hook;
check_function check_collectives, check_windows, check_atomics, check_threads;
check_function check_accumulates, check_misaligned, check_lookalike, check_reattach, check_turns;
check_function check_footprint, check_pvars, check_connected, check_cached;
check_function check_modes, check_truncation, check_matching, check_rivals, check_pile;
check_function check_requests, check_overlap, check_groups, check_file, check_partitions;

#endif
