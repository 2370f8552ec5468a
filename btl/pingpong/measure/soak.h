#ifndef BTL_PINGPONG_MEASURE_SOAK_H
#define BTL_PINGPONG_MEASURE_SOAK_H

#include "btl/pingpong/measure/run.h"

/* The side channel may run over the very cable that is pulled. TCP gives up about then. */
#define SOAK_SIDE_CHANNEL_TIMEOUT (900 * SECOND)

/* Keeps checked traffic flowing, and reports what happens, until its time is up or a signal. */
void soak_run(struct run *run);

#endif
