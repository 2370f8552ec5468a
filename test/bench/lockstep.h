/*
 * Ranks 0 and 1 of one machine run in lockstep: one at a time, with softib's adapter acting only
 * between their turns. So a call finds its message delivered, and every run takes the same course.
 *
 * A call that must wait all the same, as for credit, ends the rank's turn when Open MPI yields the
 * processor. It pays for the progress call that found nothing, and for no more.
 */
#ifndef TEST_BENCH_LOCKSTEP_H
#define TEST_BENCH_LOCKSTEP_H

#include "support.h"

/* Collective. A rank that spins for its turn, before it sleeps, keeps its caches warm. */
void lockstep_open(bool spins);

/* For ranks 0 and 1. Leaving returns how often a measured call had to wait. */
void lockstep_enter(void);
long lockstep_leave(void);

/* Called before each step: ranks 0 and 1 take turns to be its sender. */
void begin_sending(void);
void begin_receiving(void);

/* Returns once the adapter has acted on all that was posted. */
void rest_adapter(void);

/* MPI_Waitall that drives the adapter and sleeps, for use outside the lockstep. */
void wait_gently(int count, MPI_Request *requests);

/* Rank 2 sleeps outside MPI, until rank 0 wakes it. */
void sleep_until_woken(void);
void wake_third_rank(void);

#endif
