/* The sending end of RC and XRC: acknowledgements, retries, and migration when they run out. */
#include "task.h"
#include "transport.h"

enum { UNLIMITED_RNR_RETRIES = 7, TIMEOUT_UNIT = 4096 };

/* How often a starved sender looks whether its path and its peer are still there. */
#define STARVED_CHECK NANOSECONDS(20 * MILLISECOND)
/* How long the start of an unordered write lags behind its end. */
#define PLACING_DELAY NANOSECONDS(1)

/* What came of sending a request once. */
struct attempt {
    struct qp *responder; /* NULL if the request did not reach one */
    enum verdict verdict;
    bool answered;
};

/* The codes go 10, 20, 30, 40, 60, 80, 120 us and so on; 0 stands for the longest. */
static uint64_t rnr_delay(unsigned code)
{
    if (code == 0)
        code = 32;
    if (code == 1)
        return NANOSECONDS(10);
    return NANOSECONDS(code % 2 ? 15 : 10) << code / 2;
}

static uint8_t timer_in_force(uint8_t asked, uint8_t fixed)
{
    return fixed ? fixed : asked;
}

static void stall(struct qp *qp, enum stall reason, uint64_t delay)
{
    qp->connection.stall = reason;
    qp->timer = delay == NEVER ? 0 : ref_of(task_add(TASK_RESUME_QP, delay, qp));
}

/* Makes the packet that `qp` would send now, and says whether it arrives. */
static bool launch(const struct qp *qp, uint64_t payload, struct packet *packet)
{
    const struct connection *connection = &qp->connection;

    packet->source_qpn = qp->object.number;
    packet->dest_qpn = connection->dest_qpn;
    packet->dest_type = qp->peer_type;
    packet->qkey = 0;
    packet->mtu = connection->mtu;
    packet->migration_request = connection->migration == IBV_MIG_MIGRATED;
    packet->late = false;
    /* For all that the client can know, a read is in flight until its completion is polled. */
    packet->reads_in_flight = MIN(qp->posted.reads - qp->retired.reads, connection->max_rd_atomic);
    return path_carry(&connection->primary, qp->object.adapter,
                      MIN(payload, mtu_bytes(connection->mtu)), &packet->header);
}

static struct port *port_of(const struct qp *qp)
{
    return adapter_port(qp->object.adapter, qp->connection.primary.address.port_num);
}

static struct attempt send_once(struct qp *qp, struct request *request, const struct span *data)
{
    struct attempt attempt = {.verdict = VERDICT_DROPPED};
    bool fetches = is_fetch(request->opcode);
    enum softib_loss loss = port_of(qp)->loss;
    struct packet packet, reply;
    struct qp *responder;

    if (loss == SOFTIB_LOSE_REQUESTS || !launch(qp, fetches ? 0 : request->length, &packet))
        return attempt;
    responder = rc_find_destination(&packet);
    if (!responder || !rc_admit(responder, &packet))
        return attempt;
    attempt.responder = responder;
    attempt.answered = loss != SOFTIB_LOSE_REPLIES &&
                       launch(responder, fetches ? request->length : 0, &reply) &&
                       rc_find_destination(&reply) == qp && rc_admit(qp, &reply);
    attempt.verdict =
        rc_respond(responder, &packet, request, fetches && !attempt.answered ? NULL : data);
    if (attempt.verdict == VERDICT_DROPPED)
        attempt.answered = false;
    return attempt;
}

void rc_hold_undelivered(struct qp *qp)
{
    for (struct request *request = queue_first(&qp->sends); request;
         request = queue_next(request)) {
        struct held_packet *held;
        struct packet packet;
        struct span data;

        if (request->delivered || request->held || request->local)
            continue;
        if (request->length > fabric->profile.max_message || send_resolve(qp, request, &data))
            return;
        launch(qp, 0, &packet);
        packet.late = true;
        held = packet_hold(&packet, request, &data);
        if (!held)
            return;
        request->held = true;
        queue_push(&fabric->late_packets, held);
    }
}

static void fail(struct qp *qp, enum ibv_wc_status status)
{
    bool on_its_way = status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR;

    if (on_its_way && fabric->holds_late_packets)
        rc_hold_undelivered(qp);
    send_complete(qp, status);
    qp_enter_error(qp);
}

static void wait_for_receive(struct qp *qp, struct qp *responder)
{
    struct connection *connection = &qp->connection;
    bool unlimited = connection->rnr_retry == UNLIMITED_RNR_RETRIES;

    fabric->stats.rnrs++;
    connection->retries = 0;
    connection->rnr_delay = rnr_delay(
        timer_in_force(responder->connection.min_rnr_timer, fabric->profile.fixed_rnr_timer));
    connection->last_rnr_time = fabric_now();
    /* Nothing tells a ConnectX that a receive has been posted, so its senders keep trying. */
    if (unlimited && !fabric->profile.connectx) {
        if (!connection->awaits_receive)
            receive_queue_await(rc_empty_queue(responder, at(qp->sends.head)), qp);
        connection->awaits_receive = true;
        stall(qp, STALL_STARVED, roundup(STARVED_CHECK, connection->rnr_delay));
    } else if (unlimited || connection->rnr_retries++ < connection->rnr_retry) {
        stall(qp, STALL_RNR, connection->rnr_delay);
    } else {
        fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
    }
}

/* Counts the retries that an adapter would have made in vain meanwhile. */
static uint64_t count_skipped_rnrs(const struct connection *connection)
{
    uint64_t waited = fabric_now() - connection->last_rnr_time;

    return waited ? (waited - 1) / connection->rnr_delay : 0;
}

void rc_wake(struct qp *qp)
{
    struct connection *connection = &qp->connection;
    uint64_t skipped, next_retry, now;

    connection->awaits_receive = false;
    if (connection->stall != STALL_STARVED)
        return;
    skipped = count_skipped_rnrs(connection);
    fabric->stats.rnrs += skipped;
    next_retry = connection->last_rnr_time + (skipped + 1) * connection->rnr_delay;
    now = fabric_now();
    stall(qp, STALL_RNR, next_retry > now ? next_retry - now : 0);
}

/* Whether a request may leave while that many reads and atomics before it are unanswered. */
static bool may_follow(const struct qp *qp, const struct request *request, unsigned fetches)
{
    if (request->local || request->length > fabric->profile.max_message ||
        (is_atomic(request->opcode) && request->length != ATOMIC_SIZE))
        return false;
    if (fetches && (request->flags & IBV_SEND_FENCE))
        return false;
    return !is_fetch(request->opcode) || fetches < qp->connection.max_rd_atomic;
}

/* An adapter does not wait for one acknowledgement before it sends the next request. */
static void wait_for_acknowledgement(struct qp *qp, struct request *request, struct attempt attempt)
{
    uint8_t timeout = timer_in_force(qp->connection.primary.timeout, fabric->profile.fixed_timeout);
    unsigned fetches = is_fetch(request->opcode);
    struct span data;

    while (attempt.verdict == VERDICT_DONE && (request = queue_next(request)) &&
           may_follow(qp, request, fetches) && !send_resolve(qp, request, &data)) {
        attempt = send_once(qp, request, &data);
        fetches += is_fetch(request->opcode);
    }
    stall(qp, STALL_TIMEOUT, timeout ? (uint64_t)TIMEOUT_UNIT << timeout : NEVER);
    if (attempt.responder)
        rc_fail_responder(attempt.responder, attempt.verdict);
}

static enum ibv_wc_status status_of(enum verdict verdict)
{
    switch (verdict) {
    case VERDICT_LOCAL_FAULT:
        return IBV_WC_LOC_PROT_ERR;
    case VERDICT_ACCESS_VIOLATION:
        return IBV_WC_REM_ACCESS_ERR;
    case VERDICT_RECEIVE_UNUSABLE:
        return IBV_WC_REM_OP_ERR;
    default:
        return IBV_WC_REM_INV_REQ_ERR;
    }
}

static bool springs_trap(const struct qp *qp, enum request_trap trap)
{
    struct port *port = port_of(qp);

    if (likely(port->trap != trap))
        return false;
    port->trap = TRAP_NONE;
    return true;
}

static void transmit_first(struct qp *qp, struct request *request)
{
    struct span data;
    enum ibv_wc_status status = request->local ? request->status : send_prepare(qp, request, &data);
    struct attempt attempt;

    if (status != IBV_WC_SUCCESS) {
        fail(qp, status);
        return;
    }
    if (request->local) {
        send_complete(qp, IBV_WC_SUCCESS);
        return;
    }
    if (springs_trap(qp, TRAP_BEFORE_DELIVERY)) {
        rc_hold_undelivered(qp);
        fail(qp, IBV_WC_RETRY_EXC_ERR);
        return;
    }
    attempt = send_once(qp, request, &data);
    if (attempt.verdict == VERDICT_HALF_PLACED) {
        stall(qp, STALL_PLACING, PLACING_DELAY);
    } else if (!attempt.answered) {
        wait_for_acknowledgement(qp, request, attempt);
    } else if (attempt.verdict == VERDICT_NOT_READY) {
        wait_for_receive(qp, attempt.responder);
    } else if (attempt.verdict != VERDICT_DONE) {
        fail(qp, status_of(attempt.verdict));
        rc_fail_responder(attempt.responder, attempt.verdict);
    } else if (springs_trap(qp, TRAP_AFTER_DELIVERY)) {
        fail(qp, IBV_WC_RETRY_EXC_ERR);
    } else {
        qp->connection.retries = qp->connection.rnr_retries = 0;
        if (fabric->profile.bonded)
            fabric->stats.member_bytes[qp->member] += request->length;
        send_complete(qp, IBV_WC_SUCCESS);
    }
}

void rc_transmit(struct qp *qp)
{
    qp->timer = 0;
    qp->connection.stall = STALL_NONE;
    while (qp->sends.length && qp->connection.stall == STALL_NONE)
        transmit_first(qp, at(qp->sends.head));
}

void rc_retry_now(struct qp *qp)
{
    if (qp->connection.stall == STALL_TIMEOUT)
        rc_transmit(qp);
}

/*
 * The new request goes out at once. If it gets through, the responder sees the gap in the PSNs, and
 * its NAK has the lost ones sent again without a timeout. If not, the timer runs on as it was.
 */
void rc_send_past_loss(struct qp *qp)
{
    ref_t timer = qp->timer;
    size_t waiting = qp->sends.length;

    if (qp->connection.stall != STALL_TIMEOUT)
        return;
    rc_transmit(qp);
    if (qp->connection.stall == STALL_TIMEOUT && qp->sends.length == waiting)
        qp->timer = timer;
}

void rc_resume(struct qp *qp)
{
    struct connection *connection = &qp->connection;

    if (connection->stall == STALL_STARVED)
        fabric->stats.rnrs += count_skipped_rnrs(connection);
    if (connection->stall == STALL_TIMEOUT) {
        if (connection->retries < connection->retry_cnt) {
            connection->retries++;
        } else if (connection->migration == IBV_MIG_ARMED) {
            qp_migrate(qp);
        } else {
            fail(qp, IBV_WC_RETRY_EXC_ERR);
            return;
        }
        fabric->stats.retries++;
    }
    rc_transmit(qp);
}
