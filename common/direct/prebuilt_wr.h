/* An inline, unsignaled send or RDMA write, built once and posted many times. It may not move. */
#ifndef COMMON_DIRECT_PREBUILT_WR_H
#define COMMON_DIRECT_PREBUILT_WR_H

#include <infiniband/verbs.h>

/* Its length is a multiple of 8, and at least this. */
enum { SHORTEST_PREBUILT = 16 };

struct prebuilt_wr {
    /* The provider's function, or one of the direct path's. Choosing here saves a branch. */
    int (*post)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
    struct direct_qp *direct;
    struct ibv_sge local;
    struct ibv_send_wr wr;
};

#endif
