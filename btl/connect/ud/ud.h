/* A rail's unreliable queue pair, which carries probes and handshakes. */
#ifndef BTL_CONNECT_UD_UD_H
#define BTL_CONNECT_UD_UD_H

#include <sys/queue.h>

#include "btl/device/qp.h"

struct adapter;
struct rail;

struct ud_queue {
    struct ibv_qp *qp;
    struct qp_owner owner;
    struct region *slots; /* the receives, then the sends */
    uint32_t generation;  /* rises with each reset, to tell old completions from new */
    uint32_t posted, completed;
    bool is_broken;
    uint64_t reset_at;
    SLIST_HEAD(, ah_entry) retired_handles; /* a posted send may still use them */
};

/* Half of the send queue is kept for answers. */
bool ud_is_crowded(const struct rail *rail);
void ud_complete(struct adapter *adapter, const struct ibv_wc *wc);

#endif
