/* The run queue and the tick list: how any layer has the engine attend to an endpoint later. */
#ifndef BTL_PEER_SCHEDULE_H
#define BTL_PEER_SCHEDULE_H

#include "btl/peer/endpoint.h"

/* Has the endpoint run before this progress call returns, or in the next call. */
void endpoint_schedule(struct endpoint *endpoint);
/* Has the endpoint visited by the next tick, a few milliseconds from now. That may free it. */
void endpoint_request_tick(struct endpoint *endpoint);

/* The rest is for the engine. Each `take` gives the first endpoint of its queue, or NULL. */
struct endpoint *schedule_take_runnable(struct transport *transport);
/* Moves the tick list to `due`, so that an endpoint that asks again waits for the next tick. */
void schedule_begin_tick(struct transport *transport, struct endpoint_queue *due);
struct endpoint *schedule_take_due(struct endpoint_queue *due);

#endif
