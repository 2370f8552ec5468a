/* The receiving end of RC and XRC: which packets a QP takes, and what it does for each request. */
#include <byteswap.h>
#include <errno.h>

#include "event.h"
#include "memory.h"
#include "report.h"
#include "xrc.h"

struct qp *rc_find_destination(const struct packet *packet)
{
    struct qp *qp;

    if (packet->header.port < 0)
        return NULL;
    qp = object_find(OBJECT_QP, port_at(packet->header.port)->adapter, packet->dest_qpn);
    if (!qp || !qp_can_receive(qp))
        return NULL;
    if (likely(qp->type == packet->dest_type))
        return qp;
    xrc_explain_wrong_type(qp, packet);
    return NULL;
}

static bool follow_migration(struct qp *qp, const struct packet *packet)
{
    if (path_matches(&qp->connection.alternate, &packet->header)) {
        qp_migrate(qp);
        return true;
    }
    if (!qp->connection.reported_bad_migration)
        event_raise(&qp->object, IBV_EVENT_PATH_MIG_ERR);
    qp->connection.reported_bad_migration = true;
    return false;
}

bool rc_admit(struct qp *qp, const struct packet *packet)
{
    struct connection *connection = &qp->connection;

    if (connection->migration == IBV_MIG_ARMED && packet->migration_request)
        return follow_migration(qp, packet);
    if (!path_matches(&connection->primary, &packet->header))
        return false;
    if (connection->migration == IBV_MIG_REARM && !packet->migration_request)
        connection->migration = IBV_MIG_ARMED;
    if (qp->state == IBV_QPS_RTR && !connection->reported_established) {
        connection->reported_established = true;
        event_raise(&qp->object, IBV_EVENT_COMM_EST);
    }
    return true;
}

static enum verdict refuse(const struct packet *packet, enum verdict verdict, const char *rule)
{
    if (!packet->late)
        misuse("ibv_post_send", "QP %#x to QP %#x: %s", packet->source_qpn, packet->dest_qpn, rule);
    return verdict;
}

static enum verdict verdict_of_copy(const struct packet *packet, int error)
{
    if (error == EFAULT)
        return refuse(packet, VERDICT_LOCAL_FAULT,
                      "the pages at one end were unmapped or protected after they were registered");
    if (error == ESRCH)
        return VERDICT_DROPPED;
    return error ? VERDICT_LOCAL_FAULT : VERDICT_DONE;
}

static void complete_receive(struct qp *qp, struct srq *srq, const struct packet *packet,
                             const struct request *request)
{
    struct ibv_wc wc = {
        .opcode = is_send(request->opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
        .byte_len = request->length,
        .imm_data = request->immediate,
        .wc_flags = has_immediate(request->opcode) ? IBV_WC_WITH_IMM : 0,
        .src_qp = request->srq_number,
        .slid = packet->header.slid,
        .sl = packet->header.sl,
    };

    receive_complete(qp, srq, &wc, request->flags & IBV_SEND_SOLICITED);
}

static enum verdict take_send(struct qp *qp, struct srq *srq, const struct packet *packet,
                              const struct request *request, const struct span *data)
{
    struct span buffer;
    enum ibv_wc_status status = receive_prepare(qp, srq, request->length, &buffer);

    if (status != IBV_WC_SUCCESS)
        return status == IBV_WC_LOC_LEN_ERR ? VERDICT_RECEIVE_TOO_SHORT : VERDICT_RECEIVE_UNUSABLE;
    cqe_offer_room(qp, request->length, &buffer);
    return verdict_of_copy(packet, span_copy(&buffer, 0, data, 0, request->length));
}

static enum verdict take_write(const struct packet *packet, struct request *request,
                               const struct span *target, const struct span *data)
{
    size_t half = request->length / 2;
    int error;

    if (!fabric->profile.places_tail_first || !half)
        return verdict_of_copy(packet, span_copy(target, 0, data, 0, request->length));
    if (!request->tail_placed) {
        error = span_copy(target, half, data, half, request->length - half);
        if (error)
            return verdict_of_copy(packet, error);
        request->tail_placed = true;
        if (!packet->late)
            return VERDICT_HALF_PLACED;
    }
    return verdict_of_copy(packet, span_copy(target, 0, data, 0, half));
}

/* Atomic under the fabric's lock, and so not against the target's processor. */
static int update_word(const struct request *request, const struct span *target,
                       uint64_t *old_value)
{
    uint64_t word = 0;
    struct span value;
    int error;

    span_wrap(&value, &word, sizeof(word));
    error = span_copy(&value, 0, target, 0, sizeof(word));
    if (error)
        return error;
    *old_value = word;
    if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        word += request->compare_add;
    else if (word == request->compare_add)
        word = request->swap;
    else
        return 0;
    return span_copy(target, 0, &value, 0, sizeof(word));
}

static int return_old_value(uint64_t word, const struct span *data)
{
    struct span value;

    if (fabric->profile.swaps_atomic_replies)
        word = bswap_64(word);
    span_wrap(&value, &word, sizeof(word));
    return data ? span_copy(data, 0, &value, 0, sizeof(word)) : 0;
}

static const char *find_invalid_access(const struct qp *qp, const struct packet *packet,
                                       const struct request *request, unsigned access)
{
    if (!(qp->connection.access & access))
        return "the peer's qp_access_flags do not allow this operation";
    if (is_fetch(request->opcode) &&
        MAX(packet->reads_in_flight, 1) > qp->connection.max_dest_rd_atomic)
        return "more reads and atomics are in flight than the peer's max_dest_rd_atomic";
    if (is_atomic(request->opcode) && request->remote_address % ATOMIC_SIZE)
        return "the target of an atomic must be aligned to 8 bytes";
    return NULL;
}

static enum verdict access_memory(struct qp *qp, const struct srq *srq, const struct packet *packet,
                                  struct request *request, const struct span *data,
                                  uint64_t *old_value)
{
    unsigned access = is_atomic(request->opcode)            ? IBV_ACCESS_REMOTE_ATOMIC
                      : request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                                            : IBV_ACCESS_REMOTE_WRITE;
    const char *problem = find_invalid_access(qp, packet, request, access);
    /* An XRC receive QP has no protection domain, and no process, of its own. */
    const struct object *user = srq && srq->xrcd ? &srq->object : &qp->object;
    struct span target;
    int error;

    if (problem)
        return refuse(packet, VERDICT_INVALID_REQUEST, problem);
    problem = resolve_remote(&target, user, request->rkey, request->remote_address, request->length,
                             access);
    if (problem)
        return refuse(packet, VERDICT_ACCESS_VIOLATION, problem);
    if (access == IBV_ACCESS_REMOTE_WRITE)
        return take_write(packet, request, &target, data);
    if (access == IBV_ACCESS_REMOTE_READ)
        return verdict_of_copy(packet, data ? span_copy(data, 0, &target, 0, request->length) : 0);
    error = update_word(request, &target, old_value);
    return verdict_of_copy(packet, error ? error : return_old_value(*old_value, data));
}

/* Finds the SRQ, if any, that serves a request. Returns false if XRC names none that will do. */
static bool choose_srq(const struct qp *qp, const struct packet *packet,
                       const struct request *request, struct srq **srq)
{
    if (qp->type != IBV_QPT_XRC_RECV) {
        *srq = qp_srq(qp);
        return true;
    }
    *srq = xrc_find_srq(qp, packet, request->srq_number);
    return *srq;
}

struct receive_queue *rc_empty_queue(struct qp *qp, const struct request *request)
{
    if (qp->type != IBV_QPT_XRC_RECV)
        return qp_receive_queue(qp, qp_srq(qp));
    return qp_receive_queue(qp, object_find(OBJECT_SRQ, qp->object.adapter, request->srq_number));
}

/* Takes the place of the oldest resource, whether or not the requester has had that answer. */
static void save_resource(struct connection *connection, const struct request *request,
                          uint64_t old_value)
{
    connection->resources[connection->next_resource] = (struct responder_resource){
        .opcode = request->opcode,
        .psn = request->psn,
        .packets = packet_count(request, connection->mtu),
        .rkey = request->rkey,
        .address = request->remote_address,
        .length = request->length,
        .compare_add = request->compare_add,
        .swap = request->swap,
        .old_value = old_value,
    };
    connection->next_resource = (connection->next_resource + 1) % connection->max_dest_rd_atomic;
}

static const struct responder_resource *find_resource(const struct connection *connection,
                                                      uint32_t psn)
{
    for (int i = 0; i < connection->max_dest_rd_atomic; i++)
        if (((psn - connection->resources[i].psn) & PSN_MASK) < connection->resources[i].packets)
            return &connection->resources[i];
    return NULL;
}

/* Memory is read again, but only within the range that the first read asked for. */
static enum verdict repeat_read(struct qp *qp, const struct responder_resource *first,
                                const struct packet *packet, struct request *request,
                                const struct span *data)
{
    struct srq *srq;
    uint64_t unused;

    if (request->rkey != first->rkey || request->remote_address < first->address ||
        request->remote_address + request->length > first->address + first->length)
        return VERDICT_DROPPED;
    if (!choose_srq(qp, packet, request, &srq))
        return VERDICT_INVALID_SRQ;
    return access_memory(qp, srq, packet, request, data, &unused);
}

/* An adapter goes by the PSN alone, so another atomic at that PSN gets the first one's result. */
static enum verdict repeat_atomic(const struct responder_resource *first,
                                  const struct packet *packet, const struct request *request,
                                  const struct span *data)
{
    if (request->opcode != first->opcode || request->remote_address != first->address ||
        request->compare_add != first->compare_add ||
        (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP && request->swap != first->swap))
        misuse("ibv_post_send",
               "QP %#x to QP %#x: PSN %#x was used by a different atomic, whose result this one "
               "gets without being executed",
               packet->source_qpn, packet->dest_qpn, request->psn);
    return verdict_of_copy(packet, return_old_value(first->old_value, data));
}

/* Answers a request whose PSN has been used. Nothing is written to the responder's memory. */
static enum verdict answer_duplicate(struct qp *qp, const struct packet *packet,
                                     struct request *request, const struct span *data)
{
    const struct connection *connection = &qp->connection;
    const struct responder_resource *first = find_resource(connection, request->psn);
    uint32_t behind = (connection->expected_psn - request->psn) & PSN_MASK;

    fabric->stats.duplicates++;
    if (!is_fetch(request->opcode))
        return packet_count(request, packet->mtu) <= behind
                   ? VERDICT_DONE
                   : refuse(packet, VERDICT_INVALID_REQUEST,
                            "the PSN that the peer expects falls in the middle of this message");
    if (!first || is_atomic(first->opcode) != is_atomic(request->opcode))
        return VERDICT_DROPPED;
    return is_atomic(request->opcode) ? repeat_atomic(first, packet, request, data)
                                      : repeat_read(qp, first, packet, request, data);
}

enum verdict rc_respond(struct qp *qp, const struct packet *packet, struct request *request,
                        const struct span *data)
{
    struct connection *connection = &qp->connection;
    uint32_t ahead = (request->psn - connection->expected_psn) & PSN_MASK;
    bool needs_receive = is_send(request->opcode) || has_immediate(request->opcode);
    uint64_t old_value = 0;
    enum verdict verdict;
    struct srq *srq;

    if (ahead > PSN_MASK / 2 && !packet->late)
        return answer_duplicate(qp, packet, request, data);
    if (ahead)
        return VERDICT_DROPPED;
    if (packet->mtu != connection->mtu &&
        request->length > mtu_bytes(MIN(packet->mtu, connection->mtu)))
        return refuse(packet, VERDICT_INVALID_REQUEST, "the two ends have different path MTUs");
    if (!choose_srq(qp, packet, request, &srq))
        return VERDICT_INVALID_SRQ;
    if (needs_receive && !receive_is_ready(qp_receive_queue(qp, srq)))
        return VERDICT_NOT_READY;

    verdict = is_send(request->opcode) ? take_send(qp, srq, packet, request, data)
                                       : access_memory(qp, srq, packet, request, data, &old_value);
    if (verdict != VERDICT_DONE)
        return verdict;
    if (is_fetch(request->opcode))
        save_resource(connection, request, old_value);
    request->delivered = true;
    connection->expected_psn = psn_after(request, packet->mtu);
    fabric->stats.bytes += request->length;
    if (needs_receive)
        complete_receive(qp, srq, packet, request);
    return VERDICT_DONE;
}

void rc_fail_responder(struct qp *qp, enum verdict verdict)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    if (verdict == VERDICT_ACCESS_VIOLATION || verdict == VERDICT_INVALID_SRQ)
        qp_fail(qp, IBV_EVENT_QP_ACCESS_ERR);
    else if (verdict == VERDICT_INVALID_REQUEST)
        qp_fail(qp, IBV_EVENT_QP_REQ_ERR);
    else if (verdict == VERDICT_RECEIVE_TOO_SHORT || verdict == VERDICT_RECEIVE_UNUSABLE)
        qp_enter_error(qp);
}

unsigned softib_release_late_packets(void)
{
    LOCK_UNTIL_RETURN();
    /* A QP that fails in here may add more, which wait for the next release. */
    uint32_t count = fabric->late_packets.length;
    unsigned delivered = 0;

    for (struct held_packet *held; count-- && (held = queue_pop(&fabric->late_packets));) {
        struct qp *qp = rc_find_destination(&held->packet);
        struct span data;
        struct request *request = held_packet_open(held, &data);

        if (qp) {
            enum verdict verdict =
                rc_respond(qp, &held->packet, request, is_fetch(request->opcode) ? NULL : &data);

            delivered += verdict == VERDICT_DONE;
            rc_fail_responder(qp, verdict);
        }
        held_packet_free(held);
    }
    return delivered;
}
