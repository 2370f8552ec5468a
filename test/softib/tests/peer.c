#include "peer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#define POLL_INTERVAL 100
#define PATIENCE (20 * SECOND)

static struct ibv_context *open_device(const char *name)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;

    require(list);
    for (struct ibv_device **device = list; *device && !context; device++)
        if (!name || strcmp(name, ibv_get_device_name(*device)) == 0)
            context = ibv_open_device(*device);
    ibv_free_device_list(list);
    require(context);
    return context;
}

/* The port's last GID, which on RoCE is the routable one. */
void peer_refresh_address(struct peer *peer)
{
    struct ibv_gid_entry table[256];
    ssize_t count = ibv_query_gid_table(peer->context, table, ARRAY_LENGTH(table), 0);

    require(count > 0);
    for (ssize_t i = 0; i < count; i++)
        if (table[i].port_num == peer->attr.port_num)
            peer->gid = table[i];
    require(ibv_query_port(peer->context, peer->attr.port_num, &peer->port) == 0);
}

static void create_qp(struct peer *peer, struct peer_options options, int max_sge)
{
    int depth = options.depth ? options.depth : 8;
    struct ibv_qp_init_attr init = {
        .send_cq = peer->cq,
        .recv_cq = peer->cq,
        .cap = {depth, depth, max_sge, max_sge, 64},
        .qp_type = options.datagram ? IBV_QPT_UD : IBV_QPT_RC,
    };

    if (options.shared_receives) {
        peer->srq = init.srq =
            ibv_create_srq(peer->pd, &(struct ibv_srq_init_attr){.attr = {depth, 1, 0}});
        require(peer->srq);
    }
    peer->qp = ibv_create_qp(peer->pd, &init);
    if (!peer->qp) {
        init.cap.max_inline_data = 0;
        peer->qp = ibv_create_qp(peer->pd, &init);
    }
    require(peer->qp);
    peer->cap = init.cap;
}

void peer_open(struct peer *peer, struct peer_options options)
{
    struct ibv_device_attr device;

    *peer = (struct peer){.context = open_device(options.device)};
    require(ibv_query_device(peer->context, &device) == 0);
    peer->attr = (struct ibv_qp_attr){
        .port_num = options.port ? options.port : 1,
        .qp_access_flags = REMOTE_ACCESS,
        .qkey = QKEY,
        .path_mtu = IBV_MTU_1024,
        .rq_psn = FIRST_PSN,
        .sq_psn = FIRST_PSN,
        .max_rd_atomic = MIN(device.max_qp_init_rd_atom, 4),
        .max_dest_rd_atomic = MIN(device.max_qp_rd_atom, 4),
        .min_rnr_timer = 12,
        .timeout = 14,
        .retry_cnt = 6,
        .rnr_retry = 7,
    };
    peer_refresh_address(peer);
    peer->pd = ibv_alloc_pd(peer->context);
    peer->channel = ibv_create_comp_channel(peer->context);
    require(peer->pd && peer->channel);
    require(fcntl(peer->context->async_fd, F_SETFL, O_NONBLOCK) == 0);
    require(fcntl(peer->channel->fd, F_SETFL, O_NONBLOCK) == 0);
    peer->cq = ibv_create_cq(peer->context, options.cq_entries ? options.cq_entries : 64, peer,
                             peer->channel, 0);
    peer->buffer =
        mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(peer->cq && peer->buffer != MAP_FAILED);
    peer->mr = ibv_reg_mr(peer->pd, peer->buffer, BUFFER_SIZE, ALL_ACCESS);
    require(peer->mr);
    create_qp(peer, options, MIN(device.max_sge, 4));
    peer_enter_init(peer);
    if (options.datagram)
        peer_start(peer);
}

void peer_close(struct peer *peer)
{
    if (!peer->context)
        return;
    require(!peer->qp || ibv_destroy_qp(peer->qp) == 0);
    require(!peer->ah || ibv_destroy_ah(peer->ah) == 0);
    require(!peer->srq || ibv_destroy_srq(peer->srq) == 0);
    require(!peer->xrcd || ibv_close_xrcd(peer->xrcd) == 0);
    require(!peer->mr || ibv_dereg_mr(peer->mr) == 0);
    require(ibv_destroy_cq(peer->cq) == 0);
    require(ibv_destroy_comp_channel(peer->channel) == 0);
    require(ibv_dealloc_pd(peer->pd) == 0);
    require(ibv_close_device(peer->context) == 0);
    munmap(peer->buffer, BUFFER_SIZE);
    *peer = (struct peer){0};
}

int peer_modify(struct peer *peer, enum ibv_qp_state state, int mask)
{
    peer->attr.qp_state = state;
    return ibv_modify_qp(peer->qp, &peer->attr, IBV_QP_STATE | mask);
}

void peer_enter_init(struct peer *peer)
{
    int own = peer->qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;

    require(peer_modify(peer, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | own) == 0);
}

struct ibv_ah_attr peer_address_of(const struct peer *peer, const struct peer *remote)
{
    return (struct ibv_ah_attr){
        .dlid = remote->port.lid,
        .port_num = peer->attr.port_num,
        .is_global = peer->port.link_layer == IBV_LINK_LAYER_ETHERNET,
        .grh = {.dgid = remote->gid.gid, .sgid_index = peer->gid.gid_index, .hop_limit = 1},
    };
}

void peer_aim(struct peer *peer, const struct peer *remote)
{
    peer->attr.ah_attr = peer_address_of(peer, remote);
    peer->attr.dest_qp_num = remote->qp->qp_num;
    if (peer->qp->qp_type == IBV_QPT_UD) {
        require(!peer->ah || ibv_destroy_ah(peer->ah) == 0);
        peer->ah = ibv_create_ah(peer->pd, &peer->attr.ah_attr);
        require(peer->ah);
    }
}

void peer_start(struct peer *peer)
{
    bool datagram = peer->qp->qp_type == IBV_QPT_UD;

    require(peer_modify(peer, IBV_QPS_RTR, datagram ? 0 : RTR_MASK) == 0);
    require(peer_modify(peer, IBV_QPS_RTS, datagram ? IBV_QP_SQ_PSN : RTS_MASK) == 0);
}

void peer_connect(struct peer *one, struct peer *other)
{
    peer_aim(one, other);
    peer_aim(other, one);
    if (one->qp->qp_type == IBV_QPT_UD)
        return;
    peer_start(one);
    if (other != one)
        peer_start(other);
}

void peer_resume(struct peer *peer, uint32_t psn)
{
    require(peer_modify(peer, IBV_QPS_ERR, 0) == 0);
    require(peer_modify(peer, IBV_QPS_RESET, 0) == 0);
    peer_enter_init(peer);
    peer->attr.sq_psn = psn % PSN_COUNT;
    peer_start(peer);
}

struct ibv_qp_attr peer_query(const struct peer *peer)
{
    struct ibv_qp_init_attr init;
    struct ibv_qp_attr attr;

    require(ibv_query_qp(peer->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init) ==
            0);
    return attr;
}

struct work work_for(const struct peer *peer, const struct peer *remote, enum ibv_wr_opcode opcode,
                     uint32_t length)
{
    struct work work = {
        .wr = {.opcode = opcode, .send_flags = IBV_SEND_SIGNALED, .num_sge = 1},
        .sge = {(uintptr_t)peer->buffer, length, peer->mr->lkey},
    };

    if (peer->qp->qp_type == IBV_QPT_XRC_SEND)
        work.wr.qp_type.xrc.remote_srqn = remote->srq_number;
    if (peer->qp->qp_type == IBV_QPT_UD) {
        work.wr.wr.ud.ah = peer->ah;
        work.wr.wr.ud.remote_qpn = peer->attr.dest_qp_num;
        work.wr.wr.ud.remote_qkey = QKEY;
    } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        work.wr.wr.atomic.remote_addr = (uintptr_t)remote->buffer;
        work.wr.wr.atomic.rkey = remote->mr->rkey;
        work.wr.wr.atomic.compare_add = 1;
    } else {
        work.wr.wr.rdma.remote_addr = (uintptr_t)remote->buffer;
        work.wr.wr.rdma.rkey = remote->mr->rkey;
    }
    return work;
}

int try_post(const struct peer *peer, struct work work)
{
    struct ibv_send_wr *bad;

    if (!work.wr.sg_list)
        work.wr.sg_list = &work.sge;
    return ibv_post_send(peer->qp, &work.wr, &bad);
}

void post(const struct peer *peer, struct work work)
{
    assert_int_equal(try_post(peer, work), 0);
}

int try_post_receive(const struct peer *peer, uint64_t id, size_t offset, uint32_t length)
{
    struct ibv_sge sge = {(uintptr_t)peer->buffer + offset, length, peer->mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;

    return peer->srq ? ibv_post_srq_recv(peer->srq, &wr, &bad) : ibv_post_recv(peer->qp, &wr, &bad);
}

void post_receive(const struct peer *peer, uint64_t id, size_t offset, uint32_t length)
{
    assert_int_equal(try_post_receive(peer, id, offset, length), 0);
}

struct ibv_wc next_completion(const struct peer *peer)
{
    struct ibv_wc wc;
    int count;

    for (uint64_t waited = 0; !(count = ibv_poll_cq(peer->cq, 1, &wc)); waited += POLL_INTERVAL) {
        require(waited < PATIENCE);
        let_time_pass(POLL_INTERVAL);
    }
    require(count == 1);
    return wc;
}

struct ibv_wc expect_completion(const struct peer *peer, enum ibv_wc_status status)
{
    struct ibv_wc wc = next_completion(peer);

    assert_string_equal(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
    return wc;
}

bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

void expect_readable(int fd)
{
    for (uint64_t waited = 0; !is_readable(fd); waited += POLL_INTERVAL) {
        require(waited < PATIENCE);
        let_time_pass(POLL_INTERVAL);
    }
}

struct ibv_async_event expect_event(const struct peer *peer, enum ibv_event_type type)
{
    struct ibv_async_event event;

    expect_readable(peer->context->async_fd);
    require(ibv_get_async_event(peer->context, &event) == 0);
    ibv_ack_async_event(&event);
    assert_int_equal(event.event_type, type);
    return event;
}

void expect_no_completion(const struct peer *peer)
{
    struct ibv_wc wc;

    assert_int_equal(ibv_poll_cq(peer->cq, 1, &wc), 0);
}

void expect_no_event(const struct peer *peer)
{
    struct ibv_async_event event;

    if (ibv_get_async_event(peer->context, &event) == 0) {
        ibv_ack_async_event(&event);
        fail_msg("unexpected event: %s", ibv_event_type_str(event.event_type));
    }
    assert_int_equal(errno, EAGAIN);
    assert_false(is_readable(peer->context->async_fd));
}

void fill_pattern(char *bytes, size_t length, unsigned seed)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)(1 + (seed + i) % 251);
}
