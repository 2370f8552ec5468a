/*
 * Doorbells. A client counts its new WQEs in the QP's doorbell record, and then writes to a
 * register on the QP's UAR page: the first 8 bytes of the last WQE, or all of that WQE, which is
 * BlueFlame.
 *
 * Here the page is plain shared memory that the supervisor polls. A write may be overwritten before
 * we look, or be half done when we do. So any doorbell starts all QPs of its page, and a mistake is
 * reported only where no such race can explain what we see.
 */
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <string.h>
#include <unistd.h>

#include "common/barrier.h"
#include "test/softib/model/report.h"
#include "test/softib/model/task.h"
#include "test/softib/model/transport.h"

#define CALL "doorbell"

#define SHORTEST_POLL NANOSECONDS(25)
#define LONGEST_POLL NANOSECONDS(MILLISECOND)
#define AUDIT_INTERVAL NANOSECONDS(100 * MILLISECOND)
/* How long a client, which may lose its processor, is given to finish ringing. */
#define PATIENCE NANOSECONDS(2 * SECOND)

/* A page has four registers, each with two buffers that a client uses in turn. */
enum { FIRST_REGISTER = 0x800, BUFFERS = 8, BUFFER_SIZE = BLUEFLAME_REGISTER / 2 };

struct buffer {
    uint64_t doorbell; /* we clear this once it is served */
    char rest[BUFFER_SIZE - sizeof(uint64_t)];
};

struct uar {
    struct object object;
    ref_t first_qp;
    uint64_t wrong_since; /* a BlueFlame copy has differed from its WQE */
    /* What each buffer held at a time when no copy into it can have been under way. */
    bool known[BUFFERS];
    struct buffer before[BUFFERS];
    char room_for_page[];
};

struct object *uar_new(struct object *context)
{
    uint32_t page_id = 1;
    struct uar *uar;

    /* The provider has only 16 bits for some page ids, so they are used again. */
    while (object_find(OBJECT_UAR, context->adapter, page_id))
        page_id++;
    uar = object_new_numbered(OBJECT_UAR, sizeof(*uar) + 2 * getpagesize(), context, NULL, page_id);
    memset(uar->known, true, sizeof(uar->known));
    if (!fabric->doorbells.polled)
        task_add(TASK_POLL_DOORBELLS, 0, NULL);
    fabric->doorbells.polled = true;
    return &uar->object;
}

struct object *uar_find(const struct object *context, uint32_t page_id)
{
    struct object *uar = object_find(OBJECT_UAR, context->adapter, page_id);

    return uar && uar->context == ref_of(context) ? uar : NULL;
}

size_t uar_offset(const struct object *uar)
{
    return align_up(((const struct uar *)uar)->room_for_page - (const char *)arena, getpagesize());
}

void uar_attach(struct object *uar, struct qp *qp)
{
    ref_t *first = &((struct uar *)uar)->first_qp;

    uar->users++;
    qp->client.uar = ref_of(uar);
    qp->client.next_on_uar = *first;
    commit_link(first, ref_of(qp));
}

void uar_detach(struct qp *qp)
{
    struct uar *uar = at(qp->client.uar);
    ref_t *link = &uar->first_qp;

    while (*link && *link != ref_of(qp))
        link = &((struct qp *)at(*link))->client.next_on_uar;
    if (*link)
        commit_link(link, qp->client.next_on_uar);
    uar->object.users--;
}

static struct qp *qp_at(ref_t ref)
{
    return ref ? at(ref) : NULL;
}

static struct qp *next_qp(const struct qp *qp)
{
    return qp_at(qp->client.next_on_uar);
}

/* Checks a doorbell. Returns its QP, and reads its WQE, if that WQE is still to be taken. */
static struct qp *find_rung_wqe(const struct uar *uar, uint64_t doorbell, struct send_wqe *wqe)
{
    uint16_t index = be64toh(doorbell) >> 40, ahead;
    uint32_t qpn = be64toh(doorbell) >> 8 & NUMBER_MASK;
    struct qp *qp = object_find(OBJECT_QP, uar->object.adapter, qpn);

    if (!qp || qp->client.uar != ref_of(uar)) {
        misuse(CALL, "a doorbell names QP %#x, which does not use that UAR page", qpn);
        return NULL;
    }
    if (qp->client.unreadable)
        return NULL;
    ahead = index - qp->client.taken;
    /* An earlier doorbell has had this WQE taken already. */
    if (ahead >= MAX_QUEUE_LENGTH)
        return NULL;
    if (ahead >= (uint16_t)(qp->client.announced - qp->client.taken)) {
        misuse(CALL, "QP %#x: the doorbell for WQE %u was rung before the doorbell record had it",
               qpn, index);
        return NULL;
    }
    if (!send_wqe_read(qp, index, wqe))
        return NULL;
    if (memcmp(&doorbell, wqe->bytes, sizeof(doorbell)) == 0)
        return qp;
    misuse(CALL, "QP %#x: the doorbell for WQE %u is not that WQE's first 8 bytes", qpn, index);
    return NULL;
}

/* Says whether the page's only new WQE must wait, as its BlueFlame copy may be half done. */
static bool awaits_blueflame(struct uar *uar, int which, const struct buffer *now, struct qp *qp,
                             const struct send_wqe *wqe)
{
    if (!uar->known[which] || memcmp(now->rest, uar->before[which].rest, sizeof(now->rest)) == 0)
        return false;
    if (wqe->size <= sizeof(*now) && memcmp(now, wqe->bytes, wqe->size) == 0) {
        fabric->stats.blueflames++;
        return false;
    }
    if (!uar->wrong_since)
        uar->wrong_since = fabric_now();
    if (fabric_now() - uar->wrong_since < PATIENCE)
        return true;
    misuse(CALL, "QP %#x: the BlueFlame copy of WQE %u differs from the send queue",
           qp->object.number, wqe->index);
    qp_fail(qp, IBV_EVENT_QP_FATAL);
    return false;
}

static bool serve_send_doorbells(struct uar *uar, struct buffer *buffers)
{
    struct buffer seen[BUFFERS];
    struct qp *rung_qp = NULL;
    struct send_wqe wqe;
    unsigned blocks = 0;
    int rung = 0, which = 0;

    /* The client writes the record first, so we read it last. */
    for (int i = 0; i < BUFFERS; i++) {
        seen[i].doorbell = __atomic_load_n(&buffers[i].doorbell, __ATOMIC_ACQUIRE);
        rung += seen[i].doorbell != 0;
    }
    if (!rung)
        return false;
    for (int i = 0; i < BUFFERS; i++)
        memcpy(seen[i].rest, buffers[i].rest, sizeof(seen[i].rest));
    barrier_after_device_write();
    for (struct qp *qp = qp_at(uar->first_qp); qp; qp = next_qp(qp))
        blocks += send_wqes_count(qp);
    for (int i = 0; i < BUFFERS; i++)
        if (seen[i].doorbell)
            rung_qp = find_rung_wqe(uar, seen[which = i].doorbell, &wqe);

    if (rung == 1 && rung_qp && wqe.blocks == blocks) {
        if (awaits_blueflame(uar, which, &seen[which], rung_qp, &wqe))
            return false;
        /* A client finishes with one buffer of a register before it starts on the other. */
        uar->before[which ^ 1] = seen[which ^ 1];
        uar->known[which ^ 1] = true;
        uar->known[which] = false;
    } else {
        memset(uar->known, false, sizeof(uar->known));
    }
    uar->wrong_since = 0;
    for (struct qp *qp = qp_at(uar->first_qp); qp; qp = next_qp(qp))
        send_wqes_take(qp);
    /* A doorbell that has come meanwhile stays. */
    for (int i = 0; i < BUFFERS; i++)
        if (seen[i].doorbell)
            __atomic_compare_exchange_n(&buffers[i].doorbell, &seen[i].doorbell, 0, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
    fabric->stats.doorbells += rung;
    return true;
}

/* All CQs of a context share one register, so their records say which of them were armed. */
static bool serve_cq_doorbell(const struct uar *uar, char *page)
{
    uint64_t *doorbell = (uint64_t *)(page + MLX5_CQ_DOORBELL);

    if (!__atomic_load_n(doorbell, __ATOMIC_RELAXED))
        return false;
    __atomic_exchange_n(doorbell, 0, __ATOMIC_SEQ_CST);
    for (struct cq *cq = object_first(OBJECT_CQ); cq; cq = object_next(cq))
        if (cq->object.context == uar->object.context)
            cqe_notify(cq);
    return true;
}

void doorbells_serve(const struct process *process)
{
    bool served = false;

    for (struct uar *uar = object_first(OBJECT_UAR); uar; uar = object_next(uar)) {
        char *page = (char *)arena + uar_offset(&uar->object);

        if (process && uar->object.process != ref_of(process))
            continue;
        served |= serve_send_doorbells(uar, (struct buffer *)(page + FIRST_REGISTER));
        served |= serve_cq_doorbell(uar, page);
    }
    if (served)
        fabric->doorbells.last_rung = fabric_now();
}

/* Looks for what no doorbell announces: receives to flush, and WQEs that will never be sent. */
static void audit(const struct uar *uar, struct qp *qp, uint64_t now)
{
    uint64_t *since = &qp->client.unrung_since;

    if (qp->state == IBV_QPS_ERR)
        receive_flush(qp);
    if (uar->wrong_since || !send_wqes_count(qp)) {
        *since = 0;
    } else if (!*since) {
        *since = now;
    } else if (*since != NEVER && now - *since >= PATIENCE) {
        misuse(CALL, "QP %#x: the doorbell record has WQE %u, but no doorbell was rung",
               qp->object.number, qp->client.taken);
        *since = NEVER;
    }
}

void doorbells_poll(void)
{
    uint64_t now, idle;

    if (!fabric->doorbells.held)
        doorbells_serve(NULL);
    now = fabric_now();
    if (!fabric->doorbells.held && now - fabric->doorbells.last_audit >= AUDIT_INTERVAL) {
        fabric->doorbells.last_audit = now;
        for (struct uar *uar = object_first(OBJECT_UAR); uar; uar = object_next(uar))
            for (struct qp *qp = qp_at(uar->first_qp); qp; qp = next_qp(qp))
                audit(uar, qp, now);
    }
    idle = fabric->doorbells.held ? NEVER : now - fabric->doorbells.last_rung;
    fabric->doorbells.polled = object_first(OBJECT_UAR);
    if (fabric->doorbells.polled)
        task_add(TASK_POLL_DOORBELLS, MIN(MAX(idle / 4, SHORTEST_POLL), LONGEST_POLL), NULL);
}
