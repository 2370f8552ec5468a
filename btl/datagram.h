/* A rail's unreliable queue pair, which carries probes and handshakes. */
#ifndef BTL_DATAGRAM_H
#define BTL_DATAGRAM_H

#include <sys/queue.h>

#include "btl/queue_pair.h"
#include "btl/wire.h"

struct adapter;
struct endpoint;
struct rail;

struct datagram_queue {
    struct ibv_qp *qp;
    struct queue_pair_owner owner;
    struct region *slots; /* the receives, then the sends */
    uint32_t generation;  /* rises with each reset, to tell old completions from new */
    uint32_t posted, completed;
    bool is_broken;
    uint64_t reset_at;
    SLIST_HEAD(, path_handle) retired_handles; /* a posted send may still use them */
};

/* Returns false with errno set. */
bool datagram_open(struct rail *rail);
void datagram_close(struct rail *rail);
void datagram_chores(struct rail *rail);

/* How sure we are of a path: looking up a dead Ethernet neighbour blocks for a second. */
enum path_trust { PATH_GUESSED, PATH_LIKELY, PATH_HEARD };

/* Fills in who the packet is from and for. It may be lost, so the caller repeats it. */
void datagram_send(struct endpoint *endpoint, struct packet *packet, enum path_trust trust);
void datagram_complete(struct adapter *adapter, const struct ibv_wc *completion);

#endif
