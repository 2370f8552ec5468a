#include "btl/connect/ud/ud.h"

#include <errno.h>
#include <stdlib.h>

#include "btl/connect/contact.h"
#include "btl/connect/handshake.h"
#include "btl/connect/path_search.h"
#include "btl/connect/ud/ah_cache.h"
#include "btl/core/wr_id.h"

enum {
    QKEY = 0x62727662, /* with the top bit set, a Q_Key would need privilege */
    SLOT_SIZE = 320,   /* a packet, after the GRH that every UD receive has room for */
    POLL_BATCH = 16,
    RAIL_BITS = 8, /* of a WR id's index; the rest is the slot */
};

struct ud_queue {
    struct ibv_qp *qp; /* NULL until the port has worked */
    struct cq own_cq;  /* on an adapter that gets its CQ only when it is needed */
    struct qp_owner owner;
    struct region *slots; /* the receives, then the sends */
    uint32_t generation;  /* rises with each reset, to tell old CQEs from new */
    uint32_t posted, completed, posted_by_last_tick;
    bool is_broken, is_busy;
    uint64_t reset_at;
};

static struct ud_queue *queue_of(const struct rail *rail)
{
    return rail->connector_state;
}

static uint8_t *slot_of(const struct rail *rail, uint32_t slot)
{
    return (uint8_t *)queue_of(rail)->slots->address + slot * SLOT_SIZE;
}

static struct ibv_sge sge_of(const struct rail *rail, uint32_t slot, uint32_t length)
{
    return region_sge(queue_of(rail)->slots, rail->adapter, slot_of(rail, slot), length);
}

static uint64_t id_of(const struct rail *rail, enum wr_type type, uint32_t slot)
{
    return wr_id_make(type, queue_of(rail)->generation, slot << RAIL_BITS | rail->index);
}

static int post_receive(struct rail *rail, uint32_t slot)
{
    struct recv_wr recv;

    recv_wr_init(&recv, id_of(rail, WR_UD_RECV, slot), sge_of(rail, slot, SLOT_SIZE));
    return post_recvs(queue_of(rail)->qp, &recv);
}

/* The functions of type int here return 0 or an errno. */
static int start_qp(struct rail *rail)
{
    struct ud_queue *queue = queue_of(rail);

    queue->generation++;
    queue->completed = queue->posted;

    int error = qp_start_ud(queue->qp, rail->number, rail->port.pkey_index, QKEY);
    for (uint32_t slot = 0; !error && slot < rail->adapter->sizes.ud_depth; slot++)
        error = post_receive(rail, slot);
    return error;
}

static int create_qp(struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    struct ud_queue *queue = queue_of(rail);
    unsigned depth = adapter->sizes.ud_depth;

    if (!queue->slots && !(queue->slots = region_allocate(adapter->transport, 2 * depth * SLOT_SIZE,
                                                          IBV_ACCESS_LOCAL_WRITE, adapter)))
        return errno;
    if (adapter->index > 0 && !queue->own_cq.verbs &&
        !CREATE_RECLAIMING(adapter->transport,
                           cq_open(&queue->own_cq, adapter->pd, 2 * depth, CQ_PLAIN, SHORT_CQE)))
        return errno;

    const struct cq *cq = queue->own_cq.verbs ? &queue->own_cq : &adapter->cq;
    struct ibv_qp_init_attr wanted = {.qp_context = &queue->owner.mark,
                                      .send_cq = cq->verbs,
                                      .recv_cq = cq->verbs,
                                      .cap = {depth, depth, 1, 1, 0},
                                      .qp_type = IBV_QPT_UD};
    if (!(queue->qp = CREATE_RECLAIMING(adapter->transport, qp_create_plain(cq->pd, &wanted))))
        return errno;
    rail_set_connector_number(rail, queue->qp->qp_num);
    return start_qp(rail);
}

/*
 * Through RESET, a QP keeps the number that peers know. irdma has no way back from RESET, so there
 * it is replaced, and peers are told the new number.
 */
static int make_ready(struct rail *rail)
{
    struct ud_queue *queue = queue_of(rail);
    int error = 0;

    if (queue->qp && (qp_enter(queue->qp, IBV_QPS_RESET) != 0 || start_qp(rail) != 0)) {
        qp_destroy(queue->qp);
        queue->qp = NULL;
        queue->generation++;
    }
    if (!queue->qp)
        error = create_qp(rail);
    queue->is_broken = error != 0;
    queue->reset_at = transport_now(rail->adapter->transport) +
                      (error ? LISTEN_RETRY_INTERVAL : UD_RESET_INTERVAL);
    rail_set_connector_ready(rail, !error);
    return error;
}

/* A port that is down gets no QP. The tick makes it once the port is up. */
static bool ud_open(struct rail *rail)
{
    struct ud_queue *queue = malloc(sizeof *queue);

    if (!queue)
        return false;
    *queue = (struct ud_queue){.owner.kind = OWNER_UD, .is_broken = true};
    rail_set_connector_state(rail, queue);
    if (port_problem(&rail->port) || make_ready(rail) == 0)
        return true;
    /* One refusal must not leave the whole job to TCP. */
    errno = make_ready(rail);
    /* When an adapter is opened again, what we know of its ports is old, and one may be down. */
    return errno == 0 || rail->adapter->generation > 1;
}

static void ud_close(struct rail *rail)
{
    struct ud_queue *queue = queue_of(rail);

    if (queue && queue->qp)
        qp_destroy(queue->qp);
    if (queue)
        cq_close(&queue->own_cq);
    if (queue && queue->slots)
        region_close(rail->adapter->transport, queue->slots);
    free(queue);
    rail_set_connector_state(rail, NULL);
    rail_set_connector_ready(rail, false);
    ah_cache_destroy_retired(rail);
}

static unsigned poll_own_cq(struct rail *rail)
{
    struct adapter *adapter = rail->adapter;
    struct ibv_wc wcs[POLL_BATCH];
    unsigned total = 0;

    for (int count = 1; count > 0 && total < 4 * adapter->sizes.ud_depth; total += MAX(count, 0)) {
        if ((count = poll_cqes(&queue_of(rail)->own_cq, wcs, POLL_BATCH)) < 0)
            adapter_fail(adapter, "its completion queue cannot be polled");
        for (int i = 0; i < count; i++)
            ud_complete(adapter, &wcs[i]);
    }
    return total;
}

static bool is_busy(const struct rail *rail)
{
    return rail->connector == &ud_connector && adapter_is_open(rail->adapter) && queue_of(rail) &&
           queue_of(rail)->is_busy;
}

bool ud_has_busy_rail(const struct transport *transport)
{
    FOR_EACH_RAIL (rail, transport)
        if (is_busy(rail))
            return true;
    return false;
}

int ud_poll_busy_rails(struct transport *transport)
{
    unsigned total = 0;

    FOR_EACH_RAIL (rail, transport)
        if (is_busy(rail))
            total += poll_own_cq(rail);
    return (int)total;
}

static void ud_tick(struct rail *rail)
{
    struct ud_queue *queue = queue_of(rail);

    if (queue->own_cq.verbs)
        poll_own_cq(rail);
    queue->is_busy = queue->own_cq.verbs && queue->posted != queue->posted_by_last_tick;
    queue->posted_by_last_tick = queue->posted;
    if (queue->is_broken && !port_problem(&rail->port) &&
        transport_now(rail->adapter->transport) >= queue->reset_at)
        make_ready(rail);
    if (queue->posted == queue->completed)
        ah_cache_destroy_retired(rail);
}

void ud_note_error(struct qp_owner *owner)
{
    CONTAINER_OF(owner, struct ud_queue, owner)->is_broken = true;
}

static void ud_review_port(struct rail *rail, const struct port *before)
{
    if (rail->port.pkey_index != before->pkey_index)
        queue_of(rail)->is_broken = true;
    FOR_EACH_ENDPOINT (endpoint, rail->adapter->transport)
        ah_cache_review(endpoint, rail, before);
}

/* Half of the send queue is kept for answers. */
static bool ud_is_crowded(const struct rail *rail)
{
    const struct ud_queue *queue = queue_of(rail);

    return rail_works(rail) && !queue->is_broken &&
           queue->posted - queue->completed > rail->adapter->sizes.ud_depth / 2;
}

static void ud_send(struct endpoint *endpoint, const struct packet *packet, enum path_trust trust)
{
    struct rail *rail = rail_at(endpoint->transport, packet->path.local_rail);
    struct ud_queue *queue = queue_of(rail);
    unsigned depth = rail->adapter->sizes.ud_depth;

    /* A packet that does not fit is repeated in a later round. */
    if (!rail_works(rail) || queue->is_broken || queue->posted - queue->completed == depth)
        return;

    struct ibv_ah *ah = ah_cache_get(endpoint, &packet->path, trust);
    if (!ah)
        return;

    uint32_t slot = depth + queue->posted % depth;
    struct wr_head head = {.qp = queue->qp,
                           .id = id_of(rail, WR_UD_SEND, slot),
                           .local =
                               sge_of(rail, slot, wire_encode_packet(packet, slot_of(rail, slot))),
                           .flags = IBV_SEND_SIGNALED};
    if (post_datagram(&head, ah, path_remote(endpoint, &packet->path)->qpn, QKEY) == 0)
        queue->posted++;
    else
        queue->is_broken = true;
}

static int ud_connect(struct conn *conn, struct qp_connect_attr *attr)
{
    return qp_connect(conn->queue->qp, attr);
}

const struct connector ud_connector = {
    .name = "ud",
    .is_connectionless = true,
    .open = ud_open,
    .close = ud_close,
    .tick = ud_tick,
    .send = ud_send,
    .connect = ud_connect,
    .is_crowded = ud_is_crowded,
    .review_port = ud_review_port,
    .forget_paths = ah_cache_forget,
};

/* Returns false if the packet is not from a peer of ours, or not for us. */
static bool dispatch(struct rail *rail, const struct packet *packet)
{
    struct endpoint *endpoint = contact_sender_of(rail, packet);

    if (!endpoint)
        return false;
    contact_learn_rail(endpoint, packet->path.remote_rail, &packet->from_rail);
    /* The packet got here. If we think that its path is unusable, a port event is late or lost. */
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
    struct rail *rail = rail_at(adapter->transport, index % (1 << RAIL_BITS));
    struct ud_queue *queue = queue_of(rail);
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

    bool is_valid = wc->byte_len >= sizeof(struct ibv_grh) &&
                    wire_decode_packet(slot_of(rail, slot) + sizeof(struct ibv_grh),
                                       wc->byte_len - sizeof(struct ibv_grh), &packet);
    queue->is_broken |= post_receive(rail, slot) != 0;
    if (!is_valid || !dispatch(rail, &packet))
        transport_count(adapter->transport, COUNTER_DROPPED);
}
