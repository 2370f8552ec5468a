#include "common/verbs/post.h"

int chain_add(struct wr_chain *chain, struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
    int error = chain->count == LONGEST_CHAIN ? chain_post(chain, qp) : 0;

    if (error)
        return error;

    struct ibv_send_wr *copy = &chain->wrs[chain->count];
    *copy = *wr;
    chain->locals[chain->count] = *wr->sg_list;
    copy->sg_list = &chain->locals[chain->count];
    if (chain->count++ > 0)
        copy[-1].next = copy;
    return 0;
}

int chain_post(struct wr_chain *chain, struct ibv_qp *qp)
{
    bool has_any = chain->count > 0;

    chain->count = 0;
    return has_any ? post_wrs(qp, chain->wrs) : 0;
}
