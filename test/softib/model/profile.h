/* The kinds of adapter that softib can be. */
#ifndef SOFTIB_MODEL_PROFILE_H
#define SOFTIB_MODEL_PROFILE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum { MAX_SGE = 30, MAX_RD_ATOMIC = 16 };

struct profile {
    uint32_t vendor_id, part_id;
    uint8_t speed, width;
    int ports; /* unless the user says otherwise */
    enum ibv_mtu mtu;
    uint32_t max_qp, max_qp_wr, max_sge, max_inline, max_cqe, max_rd_atomic, max_message;
    uint32_t max_srq_wr; /* 0 without SRQs */
    bool roce, xrc;
    bool promises_order; /* the answer of ibv_query_qp_data_in_order() */
    bool places_tail_first;
    bool atomics, swaps_atomic_replies;
    bool lists_locked_device;
    bool connectx; /* clients use the real libmlx5, and keep their queues in their own memory */
};

/* Returns false for an unknown name. NULL names the default. */
bool profile_find(const char *name, struct profile *profile);

void profile_make_connectx(struct profile *profile);

#endif
