/*
 * A ConnectX, as its clients see it: queues in their own memory, in the adapter's format, and pages
 * of doorbell registers. This is part of the model, so it runs under the lock in any process of the
 * run. mlx5/ is the kernel driver that sets the queues up.
 */
#ifndef SOFTIB_CONNECTX_CONNECTX_H
#define SOFTIB_CONNECTX_CONNECTX_H

#include "test/softib/model/span.h"

enum {
    WQE_SEGMENT = 16,
    WQE_BLOCK = 64,
    MAX_SEND_WQE = 1024,
    MAX_RECEIVE_WQE = 512,
    MAX_QUEUE_LENGTH = 32768, /* half of what a doorbell record can count */
    BLUEFLAME_REGISTER = 512,
    MAX_CQE_PAYLOAD = 64,
};

struct client_queue {
    pid_t pid;
    char *buffer; /* NULL unless the queue is a ConnectX's */
    char *record; /* the doorbell record */
    uint32_t count, stride;
    uint32_t user_index; /* by which a CQE names the QP, or the XRC SRQ */
};

struct client_sq {
    struct client_queue queue;
    uint16_t taken, announced; /* running counts of blocks: ours, and the doorbell record's */
    ref_t uar, next_on_uar;
    uint64_t unrung_since;
    bool unreadable; /* the client has died */
};

struct client_rq {
    struct client_queue queue;
    uint16_t taken, announced; /* running counts of WQEs */
    uint16_t next_slot;
    bool linked;   /* an SRQ is a linked list, and not a ring */
    bool scatters; /* a short message goes into its CQE, and not into the receive's buffer */
};

struct client_cq {
    struct client_queue queue;
    uint32_t produced;
    uint32_t solicited; /* `produced` as it was after the last solicited CQE */
    uint32_t notices;
    bool ignores_overrun;
    uint32_t payload_length; /* of the message for the next CQE */
    char payload[MAX_CQE_PAYLOAD];
};

struct cq;
struct qp;
struct receive_queue;
struct srq;

/* A queue in our own memory. */
static inline struct client_queue client_queue_at(uint64_t buffer, uint64_t record, uint32_t count,
                                                  uint32_t stride, uint32_t user_index)
{
    return (struct client_queue){
        own_pid, (char *)(uintptr_t)buffer, (char *)(uintptr_t)record, count, stride, user_index,
    };
}

/* Fails once the client has died. */
static inline bool client_read(const struct client_queue *queue, void *to, char *from, size_t size)
{
    struct span ours, theirs;

    span_wrap(&ours, to, size);
    span_init(&theirs, queue->pid);
    span_append(&theirs, from, size);
    return span_copy(&ours, 0, &theirs, 0, size) == 0;
}

/* doorbell.c */

/* Makes a page of doorbell registers, whose number is its page id. */
struct object *uar_new(struct object *context);
struct object *uar_find(const struct object *context, uint32_t page_id);
/* Where the page lies in the fabric's memory. */
size_t uar_offset(const struct object *uar);
void uar_attach(struct object *uar, struct qp *qp);
void uar_detach(struct qp *qp);
/* Acts on the doorbells that a process has rung, or on all for NULL. */
void doorbells_serve(const struct process *process);
/* The supervisor's task, for as long as there is a UAR. */
void doorbells_poll(void);

/* send_wqe.c */

struct send_wqe {
    uint16_t index;
    size_t size;     /* as its control segment says */
    unsigned blocks; /* 0 if that size is impossible */
    _Alignas(8) char bytes[MAX_SEND_WQE];
};

/* Reads the doorbell record. Returns how many blocks it announces that are not yet taken. */
unsigned send_wqes_count(struct qp *qp);
/* Copies out the announced WQE that starts at block `index`. */
bool send_wqe_read(const struct qp *qp, uint16_t index, struct send_wqe *wqe);
/* Posts all that is announced. */
void send_wqes_take(struct qp *qp);

/* receive_wqe.c */

/* Reads the doorbell record, and makes sure that the next receive, if there is one, is posted. */
void receive_wqe_take(struct receive_queue *queue);

/* cqe.c */

/* A CQ's doorbell record: how many CQEs the client has consumed, and its last arming. */
enum { CQ_RECORD_CONSUMED, CQ_RECORD_ARMING };

/* What a CQ's record of arming holds at first, as a first arming may store zero. */
#define NEVER_ARMED UINT32_MAX

bool cqe_would_overrun(const struct cq *cq);
/* Redirects `buffer` if a message of that length goes into the CQE. */
void cqe_offer_room(const struct qp *qp, uint64_t length, struct span *buffer);
/* `srq` is NULL but for XRC. */
void cqe_write(struct cq *cq, const struct qp *qp, const struct srq *srq, const struct ibv_wc *wc,
               bool is_receive, bool solicited);
/* Ends the old buffer with the CQE that the provider looks for. Fails if the CQEs do not fit. */
bool cqe_switch_buffer(struct cq *cq, char *buffer, uint32_t count);
/* Raises a completion event if the CQ is armed, and has a CQE beyond the index it was armed at. */
void cqe_notify(struct cq *cq);

#endif
