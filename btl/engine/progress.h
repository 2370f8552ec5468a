/* What the progress call and the chores need of each other. */
#ifndef BTL_ENGINE_PROGRESS_H
#define BTL_ENGINE_PROGRESS_H

#include "btl/core/context.h"

/* Handles completions until there are none, or `most` are done. Returns how many. */
int progress_drain(struct adapter *adapter, unsigned most);
/*
 * What is due every few milliseconds. Channels, rings and endpoints are freed only here, where no
 * completion or callback is under way. Returns how many completions it handled.
 */
int transport_tick(struct transport *transport);

#endif
