/* The operations, as the client drives them and the server answers. False means stopped. */
#ifndef BTL_PINGPONG_MEASURE_WORKLOAD_H
#define BTL_PINGPONG_MEASURE_WORKLOAD_H

#include "btl/pingpong/measure/traffic.h"

/* Once, with new data, checked wherever it lands. A send goes both ways. */
bool workload_check(struct traffic *traffic, enum operation operation, size_t size);
/* Checks, times one at a time, times many at once, and checks what those left behind. */
bool workload_measure(struct traffic *traffic, enum operation operation, size_t size,
                      struct result *result);
/* Answers until the traffic stops. */
void workload_serve(struct traffic *traffic);

/* Calls `visit` for each operation and size that the options ask for, until it returns false. */
bool workload_each(const struct options *options,
                   bool (*visit)(void *context, enum operation operation, size_t size),
                   void *context);

#endif
