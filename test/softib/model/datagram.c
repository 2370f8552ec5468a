/* UD: one packet, which arrives or does not. */
#include <endian.h>
#include <errno.h>
#include <netinet/ip.h>
#include <string.h>

#include "report.h"
#include "task.h"
#include "transport.h"

#define OWN_QKEY 0x80000000U
#define LONGEST_DELAY NANOSECONDS(2 * MILLISECOND)

enum { GRH_SIZE = sizeof(struct ibv_grh), NEXT_HEADER_BTH = 0x1b, HOP_LIMIT = 64 };

/* RoCE v2 over IPv4 leaves an IP header in the second half of the space for the GRH. */
static void write_network_header(char *space, const struct header *header, uint32_t length)
{
    if (header->source.type == IBV_GID_TYPE_ROCE_V2 && !header->dgid.global.subnet_prefix) {
        struct iphdr ip = {
            .version = 4,
            .ihl = sizeof(ip) / 4,
            .tot_len = htobe16(sizeof(ip) + length),
            .ttl = HOP_LIMIT,
            .protocol = IPPROTO_UDP,
        };

        memcpy(&ip.saddr, &header->source.gid.raw[12], sizeof(ip.saddr));
        memcpy(&ip.daddr, &header->dgid.raw[12], sizeof(ip.daddr));
        memcpy(space + GRH_SIZE - sizeof(ip), &ip, sizeof(ip));
    } else {
        struct ibv_grh grh = {
            .version_tclass_flow = htobe32(6U << 28),
            .paylen = htobe16(length),
            .next_hdr = header->source.type == IBV_GID_TYPE_ROCE_V2 ? IPPROTO_UDP : NEXT_HEADER_BTH,
            .hop_limit = HOP_LIMIT,
            .sgid = header->source.gid,
            .dgid = header->dgid,
        };

        memcpy(space, &grh, sizeof(grh));
    }
}

static struct qp *find_listener(const struct packet *packet)
{
    const struct port *port = port_at(packet->header.port);
    struct qp *qp = object_find(OBJECT_QP, port->adapter, packet->dest_qpn);

    if (!qp || qp->type != IBV_QPT_UD || !qp_can_receive(qp) ||
        qp->connection.primary.address.port_num != port->number ||
        qp->connection.qkey != packet->qkey ||
        !pkey_admits(&packet->header, qp->connection.primary.pkey_index) ||
        !receive_is_ready(qp_receive_queue(qp, qp_srq(qp))))
        return NULL;
    return qp;
}

static int place(const struct span *buffer, const struct header *header, const struct span *data)
{
    char space[GRH_SIZE] = {0};
    struct span grh;
    int error = span_copy(buffer, GRH_SIZE, data, 0, data->length);

    if (error || !header->global)
        return error;
    write_network_header(space, header, data->length);
    span_wrap(&grh, space, sizeof(space));
    return span_copy(buffer, 0, &grh, 0, sizeof(space));
}

/* Returns the receiver if it must now enter error. */
static struct qp *deliver(const struct packet *packet, const struct request *request,
                          const struct span *data)
{
    const struct header *header = &packet->header;
    struct qp *qp = find_listener(packet);
    struct ibv_wc wc = {
        .opcode = IBV_WC_RECV,
        .byte_len = GRH_SIZE + request->length,
        .imm_data = request->immediate,
        .src_qp = packet->source_qpn,
        .wc_flags = (header->global ? IBV_WC_GRH : 0) |
                    (has_immediate(request->opcode) ? IBV_WC_WITH_IMM : 0),
        .slid = header->slid,
        .sl = header->sl,
        .dlid_path_bits = header->dlid & ((1 << fabric->lmc) - 1),
    };
    struct span buffer;
    int error;

    if (!qp)
        return NULL;
    if (receive_prepare(qp, qp_srq(qp), wc.byte_len, &buffer) != IBV_WC_SUCCESS)
        return qp;
    error = place(&buffer, header, data);
    if (error == EFAULT)
        misuse("ibv_post_send",
               "QP %#x to QP %#x: the pages at one end were unmapped or protected after they were "
               "registered",
               packet->source_qpn, packet->dest_qpn);
    if (error)
        return NULL;
    wc.pkey_index = qp->connection.primary.pkey_index;
    fabric->stats.bytes += request->length;
    receive_complete(qp, qp_srq(qp), &wc, request->flags & IBV_SEND_SOLICITED);
    return NULL;
}

void ud_deliver_delayed(struct held_packet *held)
{
    struct span data;
    const struct request *request = held_packet_open(held, &data);
    struct qp *failed = deliver(&held->packet, request, &data);

    held_packet_free(held);
    if (failed)
        qp_enter_error(failed);
}

static struct qp *deliver_through_faults(const struct packet *packet, const struct request *request,
                                         const struct span *data)
{
    int copies = fabric_chance(fabric->datagrams.lost)       ? 0
                 : fabric_chance(fabric->datagrams.repeated) ? 2
                                                             : 1;
    struct qp *failed = NULL;

    while (copies-- && !failed) {
        struct held_packet *held;

        if (!fabric_chance(fabric->datagrams.reordered))
            failed = deliver(packet, request, data);
        else if ((held = packet_hold(packet, request, data)))
            task_add(TASK_DELIVER_DATAGRAM, 1 + random_next(&fabric->random_state) % LONGEST_DELAY,
                     held);
    }
    return failed;
}

void ud_transmit(struct qp *qp, const struct ibv_send_wr *wr, const struct address_handle *ah)
{
    struct request *request = at(qp->sends.head);
    struct packet packet = {
        .source_qpn = qp->object.number,
        .dest_qpn = wr->wr.ud.remote_qpn & NUMBER_MASK,
        .qkey = wr->wr.ud.remote_qkey & OWN_QKEY ? qp->connection.qkey : wr->wr.ud.remote_qkey,
    };
    struct path path = ah->path;
    struct qp *failed = NULL;
    struct span data;
    enum ibv_wc_status status = send_prepare(qp, request, &data);

    path.pkey_index = qp->connection.primary.pkey_index;
    if (status == IBV_WC_SUCCESS &&
        path.address.port_num != qp->connection.primary.address.port_num) {
        misuse("ibv_post_send", "QP %#x is on port %d, but the address handle is for port %d",
               qp->object.number, qp->connection.primary.address.port_num, path.address.port_num);
        status = IBV_WC_LOC_QP_OP_ERR;
    }
    if (status != IBV_WC_SUCCESS)
        qp->state = IBV_QPS_SQE;
    else if (path_carry(&path, qp->object.adapter, request->length, &packet.header))
        failed = deliver_through_faults(&packet, request, &data);
    send_complete(qp, status);
    if (failed)
        qp_enter_error(failed);
}
