/*
 * The operations that the client drives and the server answers. Each function that returns a bool
 * returns false if the traffic has stopped.
 */
#ifndef BTL_PINGPONG_MEASURE_WORKLOAD_H
#define BTL_PINGPONG_MEASURE_WORKLOAD_H

#include "btl/pingpong/measure/traffic.h"

/* Does the operation once with new data, and checks the data at both ends. A send is echoed. */
bool workload_check(struct traffic *traffic, enum operation operation, size_t size);
/* Checks the operation, measures its latency and then its rate, and checks the buffers again. */
bool workload_measure(struct traffic *traffic, enum operation operation, size_t size,
                      struct result *result);
/* The server's side: answers the client until the traffic stops. */
void workload_serve(struct traffic *traffic);

/* Calls `visit` for each operation and size that the options ask for, until it returns false. */
bool workload_each(const struct options *options,
                   bool (*visit)(void *context, enum operation operation, size_t size),
                   void *context);

#endif
