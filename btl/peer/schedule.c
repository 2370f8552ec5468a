#include "btl/peer/schedule.h"

void endpoint_schedule(struct endpoint *endpoint)
{
    if (endpoint->is_runnable)
        return;
    endpoint->is_runnable = true;
    STAILQ_INSERT_TAIL(&peers_of(endpoint->transport)->runnable, endpoint, runnable_entry);
    transport_mark_work(endpoint->transport);
}

void endpoint_request_tick(struct endpoint *endpoint)
{
    if (endpoint->is_on_tick_list)
        return;
    endpoint->is_on_tick_list = true;
    STAILQ_INSERT_TAIL(&peers_of(endpoint->transport)->tick_list, endpoint, tick_entry);
}

struct endpoint *schedule_take_runnable(struct transport *transport)
{
    struct peer_table *table = peers_of(transport);
    struct endpoint *endpoint = STAILQ_FIRST(&table->runnable);

    if (endpoint) {
        STAILQ_REMOVE_HEAD(&table->runnable, runnable_entry);
        endpoint->is_runnable = false;
    }
    return endpoint;
}

void schedule_begin_tick(struct transport *transport, struct endpoint_queue *due)
{
    STAILQ_INIT(due);
    STAILQ_CONCAT(due, &peers_of(transport)->tick_list);
}

struct endpoint *schedule_take_due(struct endpoint_queue *due)
{
    struct endpoint *endpoint = STAILQ_FIRST(due);

    if (endpoint) {
        STAILQ_REMOVE_HEAD(due, tick_entry);
        endpoint->is_on_tick_list = false;
    }
    return endpoint;
}
