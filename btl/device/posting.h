/* Choosing between the direct path and plain verbs for an adapter, and opening its CQ for that. */
#ifndef BTL_DEVICE_POSTING_H
#define BTL_DEVICE_POSTING_H

#include "common/verbs/cq.h"

struct adapter;

struct posting {
    bool is_chosen;
    enum cq_kind kind;
};

/*
 * When the adapter is opened. The choice waits if no port works. One that fell on the direct path
 * lasts, and any other is made again, as the fault that closed the adapter may have caused it.
 */
void posting_choose(struct adapter *adapter);
/* Does nothing if the CQ is open. Returns false with errno set. */
bool posting_open_cq(struct adapter *adapter);

#endif
