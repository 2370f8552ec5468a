/* The engine is the only part that knows every layer. It holds their state, and drives them. */
#ifndef BTL_ENGINE_ENGINE_H
#define BTL_ENGINE_ENGINE_H

#include "btl/connect/path_search.h"
#include "btl/connect/ud/ah_cache.h"
#include "btl/message/eager_ring.h"
#include "btl/rma/transfer.h"

struct engine {
    struct transport transport; /* first, so that the two have one address */
    bool in_progress;
    bool has_busy_rail;     /* as of the last tick: see ud_has_busy_rail */
    int calls_before_sweep; /* that may return at once with a message from a ring */
    async_id tick_timer;
    uint64_t steps_due_at; /* the next of the slower periodic steps */
    unsigned step;
    bool has_seen_windows;

    struct ring_set rings;
    struct device_set devices;
    struct peer_table peers;
    struct transfer_set transfers;
    struct search_queue searches;
    struct ah_cache ah_cache;
    struct conn_table conns;
    struct recorder *recorder; /* NULL if no state file is kept */
};

static inline struct engine *engine_of(struct transport *transport)
{
    return (struct engine *)transport;
}

/* progress.c: handles CQEs until there are none, or `most` are done. Returns how many. */
int progress_drain(struct adapter *adapter, unsigned most);

/*
 * tick.c: what is due every few milliseconds. Connections, rings and endpoints are freed only here,
 * where no CQE or callback is under way. Returns how many CQEs it handled.
 */
int transport_tick(struct engine *engine);

/* recorder.c: the state files. Nothing that goes wrong with them is a fault of the job. */
void recorder_open(struct engine *engine);
void recorder_step(struct engine *engine);
void recorder_note_shutdown(struct engine *engine);
void recorder_close(struct engine *engine);

/* adapters.c: an adapter together with its rails' connectors. Opening gives false and errno. */
bool engine_open_adapter(struct adapter *adapter);
void engine_close_adapter(struct adapter *adapter);
/* Queries the port, and tells every endpoint what has changed. */
void engine_query_rail(struct rail *rail);

/* device_events.c: an async_event_handler, whose argument is the adapter. */
void engine_handle_event(void *argument, const struct async_event *event);

/* endpoint_run.c: an endpoint's turn from the run queue, and from the tick, which may free it. */
void endpoint_run(struct endpoint *endpoint);
void endpoint_tick(struct endpoint *endpoint);
/* Those on that adapter, or all if it is NULL. */
void endpoint_close_atomic_qps(struct endpoint *endpoint, const struct adapter *adapter);
/* Its QPs are destroyed already. */
void endpoint_destroy(struct endpoint *endpoint);

/* control.c: the stream's next message, of any kind. A ring's reader clears `trailer->kind`. */
void receive_in_general(struct endpoint *endpoint, struct trailer *trailer, uint8_t kind,
                        size_t length);
void receive_unsequenced(struct conn *conn, struct trailer *trailer, size_t length);

#endif
