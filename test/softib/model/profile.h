/* The kinds of adapter that softib can be. */
#ifndef SOFTIB_MODEL_PROFILE_H
#define SOFTIB_MODEL_PROFILE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum { MAX_SGE = 30, MAX_RD_ATOMIC = 16, MANY = 1 << 23 };

struct profile {
    uint32_t vendor_id, part_id;
    uint8_t speed, width;
    int adapters, ports; /* unless the user says otherwise */
    enum ibv_mtu mtu;
    uint32_t max_qp, max_qp_wr, max_sge, max_inline, max_cqe, max_rd_atomic, max_message, max_mr;
    uint32_t max_srq_wr; /* 0 without SRQs */
    bool roce, xrc;
    bool promises_order; /* the answer of ibv_query_qp_data_in_order() */
    bool places_tail_first;
    bool atomics, swaps_atomic_replies;
    bool lists_locked_device;
    bool connectx; /* clients use the real libmlx5, and keep their queues in their own memory */

    /* The habits of real drivers */
    bool own_provider;                      /* it cannot be put below libmlx5 */
    bool reset_is_final;                    /* a QP that was moved to RESET cannot enter INIT */
    uint8_t fixed_timeout, fixed_rnr_timer; /* unless 0, these replace a QP's own */
    bool loses_shared_receives;             /* one for each RC QP that enters error */
    bool ignores_inline;
    bool bonded;
    bool needs_relaxed_ordering; /* other registrations get EOPNOTSUPP */
    bool first_is_weak;          /* of each host's adapters */
};

struct profile_maker {
    const char *name;
    void (*adjust)(struct profile *profile);
};

/* driver.c */

/* It ends with an empty entry. */
extern const struct profile_maker driver_profiles[];
void profile_weaken(struct profile *profile);

/* profile.c */

/* Returns false for an unknown name. NULL names the default. */
bool profile_find(const char *name, struct profile *profile);

void profile_make_roce(struct profile *profile);
void profile_make_connectx(struct profile *profile);

#endif
