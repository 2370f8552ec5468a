/* Proving by use that the direct path works on an adapter. */
#ifndef COMMON_VERBS_DIRECT_PROOF_H
#define COMMON_VERBS_DIRECT_PROOF_H

#include "common/verbs/device.h"

/*
 * Sends, writes and reads through QPs that talk to themselves, until the queues have wrapped. Gives
 * up on an operation after five seconds. Returns NULL, or what went wrong.
 */
const char *direct_prove(struct ibv_pd *pd, const struct port *port,
                         const struct device_abilities *abilities, unsigned cqe_size);

#endif
