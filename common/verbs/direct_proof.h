/* Proving by use that the direct path works on an adapter. */
#ifndef COMMON_VERBS_DIRECT_PROOF_H
#define COMMON_VERBS_DIRECT_PROOF_H

#include "common/verbs/device.h"

/*
 * Sends, writes and reads through a QP that is connected to itself, until each queue has wrapped.
 * Waits for a second at most. Returns NULL, or what went wrong.
 */
const char *direct_prove(struct ibv_pd *pd, const struct port *port,
                         const struct device_abilities *abilities, unsigned cqe_size);

#endif
