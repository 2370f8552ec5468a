/* The send queue, as far as RC, XRC and UD share it. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "memory.h"
#include "report.h"
#include "transport.h"

#define CALL "ibv_post_send"

static int check_operation(const struct qp *qp, const struct ibv_send_wr *wr,
                           const struct address_handle *ah)
{
    if (qp->state < IBV_QPS_RTS)
        return misuse(CALL, "QP %#x is in %s, and sending needs RTS", qp->object.number,
                      qp_state_name(qp->state));
    if ((unsigned)wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD ||
        (qp->type == IBV_QPT_UD && !is_send(wr->opcode)))
        return misuse(CALL, "this type of QP does not have opcode %d", wr->opcode);
    if (is_atomic(wr->opcode) && !fabric->profile.atomics)
        return misuse(CALL, "this adapter has no atomics");
    if (qp->type == IBV_QPT_UD && (!ah || ah->object.pd != qp->object.pd))
        return misuse(CALL, "a datagram needs an address handle from its QP's protection domain");
    if ((uint32_t)wr->num_sge > qp->cap.max_send_sge)
        return misuse(CALL, "%d scatter entries, but the QP was created for %u", wr->num_sge,
                      qp->cap.max_send_sge);
    if ((wr->send_flags & IBV_SEND_INLINE) && is_fetch(wr->opcode))
        return misuse(CALL, "only sends and writes can be inline");
    return 0;
}

static int check_room(const struct qp *qp, const struct ibv_send_wr *wr, uint64_t length)
{
    if ((wr->send_flags & IBV_SEND_INLINE) && length > qp->cap.max_inline_data) {
        misuse(CALL, "%" PRIu64 " inline bytes, but the QP was created for %u", length,
               qp->cap.max_inline_data);
        return ENOMEM;
    }
    if (qp->posted.requests - qp->retired.requests >= qp->cap.max_send_wr) {
        misuse(CALL,
               "all %u send slots of QP %#x are in use; a slot is freed only when its "
               "completion, or a later one, is polled",
               qp->cap.max_send_wr, qp->object.number);
        return ENOMEM;
    }
    return 0;
}

static void gather_inline(char *to, const struct ibv_send_wr *wr)
{
    for (const struct ibv_sge *entry = wr->sg_list; entry < wr->sg_list + wr->num_sge; entry++) {
        if (entry->length)
            memcpy(to, (const void *)(uintptr_t)entry->addr, entry->length);
        to += entry->length;
    }
}

static struct request *request_new(const struct ibv_send_wr *wr, uint64_t length)
{
    bool is_inline = wr->send_flags & IBV_SEND_INLINE;
    struct request *request =
        block_new(sizeof(*request), is_inline ? length : wr->num_sge * sizeof(struct ibv_sge));

    request->wr_id = wr->wr_id;
    request->opcode = wr->opcode;
    request->flags = wr->send_flags;
    request->length = length;
    if (has_immediate(wr->opcode))
        request->immediate = wr->imm_data;
    if (is_atomic(wr->opcode)) {
        request->remote_address = wr->wr.atomic.remote_addr;
        request->rkey = wr->wr.atomic.rkey;
        request->compare_add = wr->wr.atomic.compare_add;
        request->swap = wr->wr.atomic.swap;
    } else if (!is_send(wr->opcode)) {
        request->remote_address = wr->wr.rdma.remote_addr;
        request->rkey = wr->wr.rdma.rkey;
    }
    if (is_inline)
        gather_inline((char *)request->entries, wr);
    else
        for (; request->count < wr->num_sge; request->count++)
            request->entries[request->count] = wr->sg_list[request->count];
    return request;
}

static void enqueue(struct qp *qp, struct request *request)
{
    qp->posted.requests++;
    qp->posted.reads += is_fetch(request->opcode);
    request->position = qp->posted;
    request->psn = qp->connection.send_psn;
    queue_push(&qp->sends, request);
    fabric->stats.work_requests++;
}

int send_post(struct qp *qp, const struct ibv_send_wr *wr, const struct address_handle *ah)
{
    struct request *request;
    uint64_t length = 0;
    int error = check_operation(qp, wr, ah);

    if (error)
        return error;
    for (int i = 0; i < wr->num_sge; i++)
        length += wr->sg_list[i].length;
    error = check_room(qp, wr, length);
    if (error)
        return error;

    request = request_new(wr, length);
    if (qp->type == IBV_QPT_XRC_SEND)
        request->srq_number = wr->qp_type.xrc.remote_srqn;
    enqueue(qp, request);
    if (qp->state != IBV_QPS_RTS) {
        send_flush(qp);
    } else if (qp->type == IBV_QPT_UD) {
        ud_transmit(qp, wr, ah);
    } else {
        qp->connection.send_psn = psn_after(request, qp->connection.mtu);
        if (qp->connection.stall == STALL_NONE)
            rc_transmit(qp);
        else
            rc_send_past_loss(qp);
    }
    return 0;
}

void send_post_local(struct qp *qp, const struct ibv_send_wr *wr, enum ibv_wc_status status)
{
    struct request *request = block_new(sizeof(*request), 0);

    request->wr_id = wr->wr_id;
    request->flags = wr->send_flags;
    request->local = true;
    request->status = status;
    enqueue(qp, request);
    if (qp->state != IBV_QPS_RTS) {
        send_flush(qp);
    } else if (qp->type == IBV_QPT_UD) {
        if (status != IBV_WC_SUCCESS)
            qp->state = IBV_QPS_SQE;
        send_complete(qp, status);
    } else if (qp->connection.stall == STALL_NONE) {
        rc_transmit(qp);
    }
}

/* A WQE may mix registered memory with data that lies in the WQE itself. */
static const char *resolve_wqe(const struct qp *qp, const struct request *request, unsigned access,
                               struct span *data)
{
    span_init(data, qp->client.queue.pid);
    for (int i = 0; i < request->count; i++) {
        const struct ibv_sge *entry = &request->entries[i];
        const char *problem;
        struct span part;

        if (entry->lkey == SEND_QUEUE_LKEY)
            span_append(data, (void *)(uintptr_t)entry->addr, entry->length);
        else if ((problem = resolve_local(&part, &qp->object, entry, 1, access)))
            return problem;
        else if (part.count)
            span_append(data, part.parts[0].iov_base, part.length);
    }
    return NULL;
}

const char *send_resolve(const struct qp *qp, struct request *request, struct span *data)
{
    unsigned access = is_fetch(request->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0;

    if (qp->client.queue.buffer)
        return resolve_wqe(qp, request, access, data);
    if (request->flags & IBV_SEND_INLINE) {
        span_wrap(data, request->entries, request->length);
        return NULL;
    }
    return resolve_local(data, &qp->object, request->entries, request->count, access);
}

enum ibv_wc_status send_prepare(const struct qp *qp, struct request *request, struct span *data)
{
    const struct port *port =
        adapter_port(qp->object.adapter, qp->connection.primary.address.port_num);
    uint32_t limit = qp->type == IBV_QPT_UD ? mtu_bytes(port->mtu) : fabric->profile.max_message;
    uint32_t qpn = qp->object.number;
    const char *problem;

    if (request->length > limit) {
        misuse(CALL, "QP %#x: a message of %" PRIu64 " bytes is above the port's %s of %u", qpn,
               request->length, qp->type == IBV_QPT_UD ? "MTU" : "max_msg_sz", limit);
        return IBV_WC_LOC_LEN_ERR;
    }
    if (is_atomic(request->opcode) && request->length != ATOMIC_SIZE) {
        misuse(CALL, "QP %#x: an atomic needs a buffer of exactly 8 bytes", qpn);
        return IBV_WC_LOC_LEN_ERR;
    }
    if (is_fetch(request->opcode) && !qp->connection.max_rd_atomic) {
        misuse(CALL, "QP %#x: reads and atomics need a max_rd_atomic above 0", qpn);
        return IBV_WC_LOC_QP_OP_ERR;
    }
    problem = send_resolve(qp, request, data);
    if (problem) {
        misuse(CALL, "QP %#x: %s", qpn, problem);
        return IBV_WC_LOC_PROT_ERR;
    }
    return IBV_WC_SUCCESS;
}

void send_complete(struct qp *qp, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode completion_opcodes[] = {
        [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
        [IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
        [IBV_WR_SEND] = IBV_WC_SEND,
        [IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
        [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
    };
    struct request *request = at(qp->sends.head);
    struct ibv_wc wc = {
        .wr_id = request->wr_id,
        .status = status,
        .opcode = completion_opcodes[request->opcode],
        .byte_len = is_fetch(request->opcode) ? request->length : 0,
    };

    queue_unlink(&qp->sends, NULL);
    if (status != IBV_WC_SUCCESS || qp->signals_all || (request->flags & IBV_SEND_SIGNALED))
        cq_complete_send(qp, &wc, request->position);
    block_free(request);
}

void send_flush(struct qp *qp)
{
    while (qp->sends.length)
        send_complete(qp, IBV_WC_WR_FLUSH_ERR);
}

struct held_packet *packet_hold(const struct packet *packet, const struct request *request,
                                const struct span *data)
{
    size_t length = is_fetch(request->opcode) ? 0 : request->length;
    struct request *copy = block_new(sizeof(*copy), length);
    struct block block = copy->block;
    struct held_packet *held;
    struct span kept;

    *copy = *request;
    copy->block = block;
    span_wrap(&kept, copy->entries, length);
    if (span_copy(&kept, 0, data, 0, length) != 0) {
        block_free(copy);
        return NULL;
    }
    held = block_new(sizeof(*held), 0);
    held->packet = *packet;
    held->request = ref_of(copy);
    return held;
}

struct request *held_packet_open(const struct held_packet *held, struct span *data)
{
    struct request *request = at(held->request);

    span_wrap(data, request->entries, is_fetch(request->opcode) ? 0 : request->length);
    return request;
}

void held_packet_free(struct held_packet *held)
{
    block_free(at(held->request));
    block_free(held);
}
