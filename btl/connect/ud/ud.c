#include "btl/connect/ud/ud.h"

#include "btl/connect/handshake.h"
#include "btl/connect/path_search.h"
#include "btl/connect/ud/ah_cache.h"

enum {
    QKEY = 0x62727662, /* with the top bit set, it would need privilege */
    SLOT_SIZE = 320,   /* a packet, after the routing header that every receive has room for */
    RAIL_BITS = 8,
};
#define RESET_INTERVAL (20 * MILLISECOND)

static uint8_t *slot_of(const struct rail *rail, uint32_t slot)
{
    return (uint8_t *)rail->datagrams.slots->address + slot * SLOT_SIZE;
}

static struct ibv_sge range_of(const struct rail *rail, uint32_t slot, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)slot_of(rail, slot), length,
                            rail->datagrams.slots->mrs[rail->adapter->index]->lkey};
}

static uint64_t id_of(const struct rail *rail, enum wr_type type, uint32_t slot)
{
    return wr_id_make(type, rail->datagrams.generation, slot << RAIL_BITS | rail->index);
}

static int post_receive(struct rail *rail, uint32_t slot)
{
    struct ibv_sge range = range_of(rail, slot, SLOT_SIZE);
    struct ibv_recv_wr request = {id_of(rail, WR_UD_RECV, slot), NULL, &range, 1}, *bad;

    return ibv_post_recv(rail->datagrams.qp, &request, &bad);
}

/* Through RESET, so that the queue pair keeps the number that peers know. */
static int reset(struct rail *rail)
{
    struct ud_queue *queue = &rail->datagrams;
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .pkey_index = rail->port.pkey_index,
                                  .port_num = rail->number,
                                  .qkey = QKEY};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};

    queue->generation++;
    queue->completed = queue->posted;

    int error = qp_enter(queue->qp, IBV_QPS_RESET);
    if (!error)
        error = ibv_modify_qp(queue->qp, &initial,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (uint32_t slot = 0; !error && slot < rail->adapter->ud_depth; slot++)
        error = post_receive(rail, slot);
    if (!error)
        error = qp_enter(queue->qp, IBV_QPS_RTR);
    if (!error)
        error = ibv_modify_qp(queue->qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN);
    queue->is_broken = error != 0;
    return error;
}

static bool open_queue(struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    struct ud_queue *queue = &rail->datagrams;
    struct ibv_qp_init_attr wanted = {
        .qp_context = &queue->owner.mark,
        .send_cq = adapter->cq,
        .recv_cq = adapter->cq,
        .cap = {adapter->ud_depth, adapter->ud_depth, 1, 1, 0},
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = true,
    };

    queue->owner = (struct qp_owner){.kind = OWNER_UD};
    queue->slots = region_allocate(adapter->transport, 2 * adapter->ud_depth * SLOT_SIZE,
                                   IBV_ACCESS_LOCAL_WRITE, adapter);
    if (!queue->slots)
        return false;
    while (!(queue->qp = ibv_create_qp(adapter->pd, &wanted)))
        if (!transport_reclaim(adapter->transport))
            return false;
    /* A port that is down may refuse; the chores try again when it is up. */
    reset(rail);
    return true;
}

static void close_queue(struct rail *rail)
{
    struct ud_queue *queue = &rail->datagrams;

    if (queue->qp)
        ibv_destroy_qp(queue->qp);
    if (queue->slots)
        region_close(rail->adapter->transport, queue->slots);
    queue->qp = NULL;
    queue->slots = NULL;
    ah_cache_destroy_retired(rail);
}

static void tick(struct rail *rail)
{
    struct ud_queue *queue = &rail->datagrams;

    if (queue->is_broken && rail_works(rail)) {
        uint64_t now = transport_now(rail->adapter->transport);

        if (now >= queue->reset_at) {
            queue->reset_at = now + RESET_INTERVAL;
            reset(rail);
        }
    }
    if (queue->posted == queue->completed && !SLIST_EMPTY(&queue->retired_handles))
        ah_cache_destroy_retired(rail);
}

bool ud_is_crowded(const struct rail *rail)
{
    const struct ud_queue *queue = &rail->datagrams;

    return rail_works(rail) && !queue->is_broken &&
           queue->posted - queue->completed > rail->adapter->ud_depth / 2;
}

static uint32_t number(const struct rail *rail)
{
    return rail->datagrams.qp ? rail->datagrams.qp->qp_num : 0;
}

static void send_packet(struct endpoint *endpoint, const struct packet *packet,
                        enum path_trust trust)
{
    struct transport *transport = endpoint->transport;
    struct rail *rail = &transport->rails[packet->path.local_rail];
    struct ud_queue *queue = &rail->datagrams;
    unsigned depth = rail->adapter->ud_depth;

    /* What does not fit is repeated later. */
    if (!rail_works(rail) || queue->is_broken || queue->posted - queue->completed == depth)
        return;

    struct ibv_ah *handle = ah_cache_get(endpoint, &packet->path, trust);
    if (!handle)
        return;

    uint32_t slot = depth + queue->posted % depth;
    struct ibv_sge range = range_of(rail, slot, wire_encode_packet(packet, slot_of(rail, slot)));
    struct ibv_send_wr *bad, request = {
                                 .wr_id = id_of(rail, WR_UD_SEND, slot),
                                 .sg_list = &range,
                                 .num_sge = 1,
                                 .opcode = IBV_WR_SEND,
                                 .wr.ud = {handle, path_remote(endpoint, &packet->path)->qpn, QKEY},
                             };
    if (ibv_post_send(queue->qp, &request, &bad) == 0)
        queue->posted++;
    else
        queue->is_broken = true;
}

static int connect_qp(struct conn *conn, struct qp_connect_attr *pair)
{
    return qp_connect(conn->qp, pair);
}

const struct connector ud_connector = {
    .name = "ud",
    .is_connectionless = true,
    .open = open_queue,
    .close = close_queue,
    .tick = tick,
    .number = number,
    .send = send_packet,
    .connect = connect_qp,
};

/* Returns false if the packet is not from a peer of ours, or not for us. */
static bool dispatch(struct rail *rail, const struct packet *packet)
{
    struct endpoint *endpoint = endpoint_for_packet(rail, packet);

    if (!endpoint)
        return false;
    endpoint_learn_rail(endpoint, packet->path.remote_rail, &packet->from_rail);
    /* It got here, so if we think otherwise of the port, an event is late or lost. */
    if (!path_is_usable(endpoint, &packet->path))
        rail_suspect(rail);
    else if (packet->type == PACKET_PING || packet->type == PACKET_PONG)
        path_search_receive(endpoint, packet);
    else
        handshake_receive(endpoint, packet);
    return true;
}

void ud_complete(struct adapter *adapter, const struct ibv_wc *wc)
{
    uint32_t index = wr_id_index(wc->wr_id), slot = index >> RAIL_BITS;
    struct rail *rail = &adapter->transport->rails[index % (1 << RAIL_BITS)];
    struct ud_queue *queue = &rail->datagrams;
    struct packet packet;

    if (wr_id_key(wc->wr_id) != queue->generation)
        return;
    if (wc->status != IBV_WC_SUCCESS) {
        queue->is_broken = true;
        rail_suspect(rail);
        return;
    }
    if (wr_id_type(wc->wr_id) == WR_UD_SEND) {
        queue->completed++;
        path_search_resume(adapter->transport, 0);
        return;
    }

    bool valid = wc->byte_len >= sizeof(struct ibv_grh) &&
                 wire_decode_packet(slot_of(rail, slot) + sizeof(struct ibv_grh),
                                    wc->byte_len - sizeof(struct ibv_grh), &packet);
    queue->is_broken |= post_receive(rail, slot) != 0;
    if (!valid || !dispatch(rail, &packet))
        adapter->transport->counters[COUNTER_DROPPED]++;
}
