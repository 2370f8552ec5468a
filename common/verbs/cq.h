/* A CQ, and with it the way in which its QPs and its SRQ are posted to. */
#ifndef COMMON_VERBS_CQ_H
#define COMMON_VERBS_CQ_H

#include "common/direct/direct.h"

enum cq_kind {
    CQ_PLAIN,
    /* Plain verbs on mlx5, without the provider's locks: a thread domain and extended polling. */
    CQ_LOCKLESS,
    CQ_DIRECT,
};

/* A long CQE holds a message of up to 64 bytes, and a short one up to 32. */
enum { SHORT_CQE = 64, LONG_CQE = 128 };

struct cq {
    struct direct_cq *direct;   /* with CQ_DIRECT */
    struct ibv_cq_ex *extended; /* with CQ_LOCKLESS */
    struct ibv_cq *verbs;       /* NULL while the CQ is closed */
    struct ibv_pd *pd;          /* to create its QPs and its SRQ with */
    struct ibv_td *td;
    unsigned cqe_size;
};

/* The best kind that this build has for the device. */
enum cq_kind cq_best_kind(bool is_mlx5);
/*
 * Only CQ_DIRECT heeds `cqe_size`: libmlx5 would copy each message out of a long CQE again. Returns
 * false with errno set.
 */
bool cq_open(struct cq *cq, struct ibv_pd *pd, unsigned entries, enum cq_kind kind,
             unsigned cqe_size);
/* Its QPs and its SRQ are gone. It may be closed already. */
void cq_close(struct cq *cq);
/* The CQ's one SRQ, for XRC if `xrcd` is set. Returns NULL with errno set. */
struct ibv_srq *cq_create_srq(const struct cq *cq, unsigned capacity, struct ibv_xrcd *xrcd);

/* For poll_cqes. */
int cq_poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *wcs, int most);

#endif
