#ifndef BTL_PINGPONG_MEASURE_SOAK_H
#define BTL_PINGPONG_MEASURE_SOAK_H

#include "btl/pingpong/measure/run.h"

/*
 * The side channel may run over the cable that is pulled. TCP itself gives up after about so long.
 */
#define SOAK_SIDE_CHANNEL_TIMEOUT (900 * SECOND)

/* Keeps checked traffic flowing and reports each event, until --duration has passed or a signal. */
void soak_run(struct run *run);

#endif
