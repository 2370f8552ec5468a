/* Requests on their way: the send queue, the two ends of RC and XRC, and UD. */
#ifndef SOFTIB_MODEL_TRANSPORT_H
#define SOFTIB_MODEL_TRANSPORT_H

#include "qp.h"

enum { PSN_MASK = 0xffffff, ATOMIC_SIZE = 8 };

/* Marks a scatter entry that lies in a ConnectX's send queue. No region has this key. */
enum { SEND_QUEUE_LKEY = 0x100 };

struct request {
    struct block block;
    enum ibv_wr_opcode opcode;
    unsigned flags;
    struct send_position position;
    uint32_t psn;
    __be32 immediate;
    uint32_t rkey;
    uint32_t srq_number; /* for XRC */
    bool tail_placed;
    bool delivered; /* carried out by the responder, perhaps without the requester's knowledge */
    bool held;      /* copied into a late packet */
    bool local;     /* sends nothing, and completes with `status` in its turn */
    enum ibv_wc_status status;
    int count;
    uint64_t wr_id, length, remote_address;
    uint64_t compare_add, swap;
    struct ibv_sge entries[]; /* or the data itself, with IBV_SEND_INLINE */
};

/* A whole message stands for all of its packets. */
struct packet {
    struct header header;
    uint32_t source_qpn, dest_qpn, qkey;
    uint32_t reads_in_flight;
    enum ibv_qp_type dest_type;
    enum ibv_mtu mtu;
    bool migration_request;
    bool late; /* its sender has given it up, and nobody is to blame for it */
};

/* A packet that the fabric keeps for later, with a copy of its request and data. */
struct held_packet {
    struct block block;
    struct packet packet;
    ref_t request;
};

enum verdict {
    VERDICT_DONE,
    VERDICT_DROPPED,
    VERDICT_NOT_READY,
    VERDICT_HALF_PLACED,
    /* The rest are errors. */
    VERDICT_LOCAL_FAULT,
    VERDICT_ACCESS_VIOLATION,
    VERDICT_INVALID_REQUEST,
    VERDICT_INVALID_SRQ,
    VERDICT_RECEIVE_TOO_SHORT,
    VERDICT_RECEIVE_UNUSABLE,
};

static inline bool is_atomic(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Whether data comes back to the requester. */
static inline bool is_fetch(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_RDMA_READ || is_atomic(opcode);
}

static inline bool is_send(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}

static inline bool has_immediate(enum ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* A request takes one PSN for each of its packets, and a read one for each of its response. */
static inline uint32_t packet_count(const struct request *request, enum ibv_mtu mtu)
{
    return MAX(1, howmany(request->length, mtu_bytes(mtu)));
}

static inline uint32_t psn_after(const struct request *request, enum ibv_mtu mtu)
{
    return (request->psn + packet_count(request, mtu)) & PSN_MASK;
}

/* send.c */

/* `ah` is NULL but for UD. */
int send_post(struct qp *qp, const struct ibv_send_wr *wr, const struct address_handle *ah);
/* Posts a request that only completes: a ConnectX's NOP, or a WQE that it cannot execute. */
void send_post_local(struct qp *qp, const struct ibv_send_wr *wr, enum ibv_wc_status status);
/* Finds a request's own memory. Returns NULL, or the rule that was broken. */
const char *send_resolve(const struct qp *qp, struct request *request, struct span *data);
/* The same with the checks of length, reporting a misuse and returning its status. */
enum ibv_wc_status send_prepare(const struct qp *qp, struct request *request, struct span *data);
/* Completes the first request. */
void send_complete(struct qp *qp, enum ibv_wc_status status);
void send_flush(struct qp *qp);
/* Returns NULL if the data cannot be read. */
struct held_packet *packet_hold(const struct packet *packet, const struct request *request,
                                const struct span *data);
struct request *held_packet_open(const struct held_packet *held, struct span *data);
void held_packet_free(struct held_packet *held);

/* requester.c */

/* Works through the send queue until it is empty or stalls. */
void rc_transmit(struct qp *qp);
void rc_resume(struct qp *qp);
/* A receive was posted where the QP found none. */
void rc_wake(struct qp *qp);
/* Stops waiting for an acknowledgement over a path that has been left. */
void rc_retry_now(struct qp *qp);
/* A request was posted while an earlier one waits for its acknowledgement. */
void rc_send_past_loss(struct qp *qp);
void rc_hold_undelivered(struct qp *qp);

/* responder.c */

/* The RC or XRC QP that a packet is addressed to, if it is listening. */
struct qp *rc_find_destination(const struct packet *packet);
/* Whether the QP takes a request or acknowledgement. This is what drives path migration. */
bool rc_admit(struct qp *qp, const struct packet *packet);
/* Carries out a request. `data` is the requester's memory; NULL if a reply would not get there. */
enum verdict rc_respond(struct qp *qp, const struct packet *packet, struct request *request,
                        const struct span *data);
/* Where a request that met VERDICT_NOT_READY found no receive. */
struct receive_queue *rc_empty_queue(struct qp *qp, const struct request *request);
/* Puts the responder in error, if the verdict calls for that. */
void rc_fail_responder(struct qp *qp, enum verdict verdict);

/* datagram.c */

void ud_transmit(struct qp *qp, const struct ibv_send_wr *wr, const struct address_handle *ah);
void ud_deliver_delayed(struct held_packet *held);

#endif
