/*
 * The direct path against libmlx5, on operations drawn at random. The two drive the same queues in
 * turn, each with a copy of their memory, and this test plays the adapter. After each step the
 * copies must be equal in every byte: WQEs, records, the doorbell register and received data.
 *
 * An argument sets the seed.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/direct/device.h"

enum side { PROVIDER, OURS, SIDES };
enum { RC_SHARED, RC_OWN, XRC, UD, QPS, SRQ = QPS };
enum { BLUEFLAME_REGISTER = 512 };
enum { CQ_ENTRIES = 7, SRQ_DEPTH = 6, BUFFER = 96, MOST_AREAS = 24, LONGEST_AREA = 4 * KIB };
/* Each 16-bit count must wrap. */
enum { ENOUGH = (1 << 16) + 100 };

struct area {
    void *live;
    size_t size;
    const char *name; /* NULL if the sides may differ */
    char copies[SIDES][LONGEST_AREA];
};

/* What the adapter has been given, oldest first. */
struct given {
    unsigned count, total;
    struct {
        uint16_t index[SIDES];
        uint8_t opcode;
    } wqes[SRQ_DEPTH];
};

struct setting {
    unsigned cqe_size;
    bool xrc_srq, no_blueflame;
};

static uint64_t seed = 1;
/* The queues outlive their device, so they cannot be destroyed. Each setting keeps its own. */
static struct rig {
    struct setting setting;
    struct device device;
    struct cq cq;
    struct ibv_xrcd *xrcd;
    struct ibv_srq *srq;
    struct ibv_qp *qps[QPS];
    struct ibv_ah *ah;
    struct given sends[QPS], receives[QPS + 1];
    uint16_t srq_next[SIDES];
    uint32_t produced;
    unsigned area_count;
    struct area areas[MOST_AREAS];
    char buffers[DEPTH][BUFFER];
} rigs[] = {{.setting = {LONG_CQE, false, false}},
            {.setting = {SHORT_CQE, true, false}},
            {.setting = {LONG_CQE, true, true}}},
  *rig;
static unsigned short random_state[3];

static uint32_t draw_below(uint32_t limit)
{
    return (uint32_t)jrand48(random_state) % limit;
}

static uint64_t draw(void)
{
    return (uint64_t)jrand48(random_state) << 32 ^ (uint32_t)jrand48(random_state);
}

static void draw_bytes(void *bytes, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(uint64_t))
        memcpy((char *)bytes + at, &(uint64_t){draw()}, MIN(sizeof(uint64_t), length - at));
}

static void watch(void *live, size_t size, const char *name)
{
    struct area *area = &rig->areas[rig->area_count++];

    require(rig->area_count <= MOST_AREAS && size <= LONGEST_AREA);
    area->live = live;
    area->size = size;
    area->name = name;
    for (int side = 0; side < SIDES; side++)
        memcpy(area->copies[side], live, size);
}

static void enter(enum side side)
{
    for (struct area *area = rig->areas; area < rig->areas + rig->area_count; area++)
        memcpy(area->live, area->copies[side], area->size);
}

static void leave(enum side side)
{
    for (struct area *area = rig->areas; area < rig->areas + rig->area_count; area++) {
        memcpy(area->copies[side], area->live, area->size);
        if (side == OURS && area->name &&
            memcmp(area->live, area->copies[PROVIDER], area->size) != 0) {
            print_error("%s differs, with seed %lu\n", area->name, seed);
            assert_memory_equal(area->live, area->copies[PROVIDER], area->size);
        }
    }
}

static void create_queues(void)
{
    struct device *device = &rig->device;
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                        O_CREAT};

    setenv("MLX5_SHUT_UP_BF", rig->setting.no_blueflame ? "1" : "0", true);
    device_start(device);
    require(cq_open(&rig->cq, device->pd, CQ_ENTRIES, CQ_DIRECT, rig->setting.cqe_size));
    require(!rig->setting.xrc_srq || (rig->xrcd = ibv_open_xrcd(device->context, &domain)));
    require(rig->srq = cq_create_srq(&rig->cq, SRQ_DEPTH, rig->xrcd));
    rig->qps[RC_SHARED] = device_qp(device, &rig->cq, IBV_QPT_RC, rig->xrcd ? NULL : rig->srq);
    rig->qps[RC_OWN] = device_qp(device, &rig->cq, IBV_QPT_RC, NULL);
    rig->qps[XRC] = device_qp(device, &rig->cq, IBV_QPT_XRC_SEND, NULL);
    rig->qps[UD] = device_qp(device, &rig->cq, IBV_QPT_UD, NULL);
    rig->ah = ibv_create_ah(device->pd,
                            &(struct ibv_ah_attr){.grh = {.dgid = device->port.gids[0].gid.value,
                                                          .sgid_index = device->port.gids[0].index,
                                                          .hop_limit = 9},
                                                  .dlid = device->port.attributes.lid,
                                                  .sl = 3,
                                                  .is_global = true,
                                                  .port_num = 1});
    require(rig->ah);
}

/* Takes the queues away from softib's adapter. Posting and polling never enter the kernel. */
static void unplug(void)
{
    const struct direct_cq *cq = rig->cq.direct;
    void *page = (void *)((uintptr_t)cq->doorbell.base & -(uintptr_t)getpagesize());
    size_t cq_size = cq->end - cq->first;

    require(close(rig->device.context->cmd_fd) == 0);
    require(mmap(page, getpagesize(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
    watch(cq->doorbell.base, BLUEFLAME_REGISTER, "the doorbell register");
    watch(cq->first - (cq->stride - SHORT_CQE), cq_size, NULL);
    watch(cq->records, 8, "the CQ's record");
    /* Each release of libmlx5 links free WQEs in its own order. */
    watch(cq->srq.wqes, (cq->srq.tail + 1) * sizeof *cq->srq.wqes, NULL);
    watch(cq->srq.record, 4, "the SRQ's record");
    watch(rig->buffers, sizeof rig->buffers, "a receive buffer");
    for (int i = 0; i < QPS; i++) {
        const struct direct_qp *qp = direct_qp_of(rig->qps[i]);

        watch(qp->wqes, qp->size, "a send queue");
        watch(qp->receives, qp->receive_count * sizeof *qp->receives, "a receive queue");
        watch(qp->records, 8, "a QP's record");
    }
}

static void draw_send(int which, struct ibv_send_wr *wr, struct ibv_sge *local, const char *data)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD,
                                                 IBV_WR_ATOMIC_CMP_AND_SWP};
    unsigned kind = which == UD ? 0 : draw_below(ARRAY_LENGTH(opcodes));
    bool is_inline = kind < 2 && draw_below(2), is_atomic = kind > 2;

    draw_bytes(wr, sizeof *wr);
    *local = (struct ibv_sge){is_inline ? (uintptr_t)data : draw(),
                              is_atomic ? 8 : 1 + draw_below(is_inline ? MOST_INLINE : 1U << 30),
                              (uint32_t)draw()};
    wr->next = NULL;
    wr->sg_list = local;
    wr->num_sge = is_atomic || draw_below(8) > 0;
    wr->opcode = opcodes[kind];
    wr->send_flags = (is_inline ? IBV_SEND_INLINE : 0) | (draw_below(2) ? IBV_SEND_SIGNALED : 0);
    if (which == UD) {
        wr->wr.ud.ah = rig->ah;
        wr->wr.ud.remote_qpn &= DIRECT_NUMBER_MASK;
    }
}

/* Reads the WQEs that the record has gained since `from`. */
static void take_sends(int which, uint16_t from)
{
    const struct direct_qp *qp = direct_qp_of(rig->qps[which]);
    struct given *given = &rig->sends[which];

    while (from != be32toh(qp->records[MLX5_SND_DBR])) {
        const struct mlx5_wqe_ctrl_seg *control =
            (void *)(qp->wqes + (size_t)from * MLX5_SEND_WQE_BB % qp->size);
        unsigned blocks = ((be32toh(control->qpn_ds) & UINT8_MAX) + 3) / 4;

        require(given->count < DEPTH);
        given->wqes[given->count].index[PROVIDER] = given->wqes[given->count].index[OURS] = from;
        given->wqes[given->count++].opcode = be32toh(control->opmod_idx_opcode);
        given->total += blocks;
        from += blocks;
    }
}

static void post_sends(int which)
{
    struct ibv_qp *qp = rig->qps[which];
    unsigned count = 1 + draw_below(2) * draw_below(DEPTH);
    bool is_prebuilt = which != UD && draw_below(3) == 0;
    struct ibv_send_wr wrs[DEPTH], *bad;
    struct ibv_sge locals[DEPTH];
    struct prebuilt_wr prebuilt;
    char data[MOST_INLINE];

    if (rig->sends[which].count + count > DEPTH)
        return;
    draw_bytes(data, sizeof data);
    for (unsigned i = 0; i < count; i++) {
        draw_send(which, &wrs[i], &locals[i], data);
        wrs[i].next = i + 1 < count ? &wrs[i + 1] : NULL;
    }
    if (is_prebuilt) {
        prebuilt_wr_init(&prebuilt, &(struct wr_head){qp, draw(), .remote_srqn = draw()},
                         which == XRC || draw_below(2) ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, draw());
        prebuilt_wr_aim(
            &prebuilt, data,
            SHORTEST_PREBUILT + 8 * draw_below((MOST_INLINE - SHORTEST_PREBUILT) / 8 + 1), draw());
    }
    enter(PROVIDER);

    uint16_t from = be32toh(direct_qp_of(qp)->records[MLX5_SND_DBR]);
    assert_int_equal(ibv_post_send(qp, is_prebuilt ? &prebuilt.wr : wrs, &bad), 0);
    leave(PROVIDER);
    enter(OURS);
    assert_int_equal(is_prebuilt ? post_prebuilt(qp, &prebuilt) : post_wrs(qp, wrs), 0);
    leave(OURS);
    take_sends(which, from);
}

/* Follows the SRQ's list, as the adapter does. Returns the WQE's index. */
static uint16_t take_from_srq(enum side side, const struct ibv_sge *local)
{
    uint16_t index = rig->srq_next[side];
    const struct direct_srq_wqe *wqe = &rig->cq.direct->srq.wqes[index];

    assert_int_equal(be64toh(wqe->data.addr), local->addr);
    assert_int_equal(be32toh(wqe->data.byte_count), local->length);
    assert_int_equal(be32toh(wqe->data.lkey), local->lkey);
    rig->srq_next[side] = be16toh(wqe->link.next_wqe_index);
    return index;
}

static void post_receives(int which)
{
    struct given *given = &rig->receives[which];
    unsigned room = (which == SRQ ? SRQ_DEPTH : DEPTH) - given->count;
    unsigned count = room ? 1 + draw_below(room) : 0;
    struct recv_wr wrs[SRQ_DEPTH], *chain = NULL;
    struct ibv_recv_wr *bad;

    for (unsigned i = count; i-- > 0;) {
        recv_wr_init(&wrs[i], draw(),
                     (struct ibv_sge){(uintptr_t)rig->buffers[draw_below(DEPTH)],
                                      SHORT_CQE + draw_below(BUFFER - SHORT_CQE),
                                      (uint32_t)draw()});
        recv_wr_chain(&chain, &wrs[i]);
    }
    for (enum side side = PROVIDER; chain && side < SIDES; side++) {
        enter(side);
        if (side == PROVIDER)
            assert_int_equal(which == SRQ ? ibv_post_srq_recv(rig->srq, &chain->wr, &bad)
                                          : ibv_post_recv(rig->qps[which], &chain->wr, &bad),
                             0);
        else
            assert_int_equal(which == SRQ ? post_srq_recvs(rig->srq, chain)
                                          : post_recvs(rig->qps[which], chain),
                             0);
        for (unsigned i = 0; i < count; i++)
            given->wqes[given->count + i].index[side] =
                which == SRQ ? take_from_srq(side, &wrs[i].local) : given->total + i;
        leave(side);
    }
    given->count += count;
    given->total += count;
}

/* A CQE for each side: the last 64 bytes are its fields, and any before them are for data. */
struct drawn_cqe {
    _Alignas(8) char bytes[LONG_CQE];
    uint16_t index[SIDES];
};

/* libmlx5 finds a queue by an index that it gives out in order, to XRC's SRQ too. */
static uint32_t user_index_of(int which)
{
    if (which == SRQ)
        return 0;
    return which + rig->setting.xrc_srq;
}

/* Returns false if the queue that was drawn has nothing to complete. */
static bool draw_cqe(struct drawn_cqe *drawn)
{
    struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)(drawn->bytes + SHORT_CQE);
    bool is_send = draw_below(2), is_error = draw_below(8) == 0;
    int which = is_send ? (int)draw_below(QPS) : (int[]){RC_OWN, UD, SRQ}[draw_below(3)];
    struct given *given = is_send ? &rig->sends[which] : &rig->receives[which];

    if (given->count == 0)
        return false;

    /* A send's CQE stands for those before it. An SRQ's WQEs complete in any order. */
    unsigned chosen = is_send || which == SRQ ? draw_below(given->count) : 0;
    unsigned first_gone = is_send ? 0 : chosen;
    uint32_t number = which != SRQ ? rig->qps[which]->qp_num
                      : rig->xrcd  ? 0x800000 | draw_below(0x800000)
                                   : rig->qps[RC_SHARED]->qp_num;
    uint32_t length = draw_below(BUFFER);
    unsigned scatter = is_send || is_error || draw_below(4) == 0 || length > rig->cq.cqe_size / 2
                           ? 0
                       : length <= SHORT_CQE / 2 ? MLX5_INLINE_SCATTER_32
                                                 : MLX5_INLINE_SCATTER_64;
    unsigned kind = is_send ? (is_error ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ)
                            : (is_error ? MLX5_CQE_RESP_ERR : MLX5_CQE_RESP_SEND);

    draw_bytes(drawn->bytes, sizeof drawn->bytes);
    memcpy(drawn->index, given->wqes[chosen].index, sizeof drawn->index);
    cqe->srqn_uidx = htobe32(user_index_of(which));
    cqe->app = 0;
    cqe->byte_cnt = htobe32(length);
    cqe->sop_drop_qpn =
        htobe32((uint32_t)(is_send ? given->wqes[chosen].opcode : 0) << 24 | number);
    cqe->op_own = kind << 4 | scatter;
    if (is_error) {
        ((struct mlx5_err_cqe *)cqe)->syndrome = draw_below(0x28);
        ((struct mlx5_err_cqe *)cqe)->vendor_err_synd = 0;
    }
    memmove(&given->wqes[first_gone], &given->wqes[chosen + 1],
            (given->count - chosen - 1) * sizeof *given->wqes);
    given->count -= chosen + 1 - first_gone;
    return true;
}

static void write_cqe(enum side side, uint32_t position, const struct drawn_cqe *drawn)
{
    const struct direct_cq *cq = rig->cq.direct;
    uint32_t entries = (cq->end - cq->first) / cq->stride;
    struct mlx5_cqe64 *cqe = (void *)(cq->first + (size_t)(position % entries) * cq->stride);

    memcpy((char *)(cqe + 1) - cq->stride, drawn->bytes + LONG_CQE - cq->stride, cq->stride);
    cqe->wqe_counter = htobe16(drawn->index[side]);
    cqe->op_own |= position / entries % 2;
}

/* What progress does with an arrival, but for copying the message to where libmlx5 puts it. */
static int poll_arrival(struct ibv_wc *wc)
{
    const struct direct_srq *srq = &rig->cq.direct->srq;

    wc->qp_num = cqe_qp_number(rig->cq.direct->next);

    struct arrival arrival = take_arrival(&rig->cq);
    *wc = (struct ibv_wc){arrival.id, IBV_WC_SUCCESS, IBV_WC_RECV, .byte_len = arrival.length,
                          .qp_num = wc->qp_num};
    if (arrival.data)
        memcpy((void *)(uintptr_t)be64toh(srq->wqes[srq->tail].data.addr), arrival.data,
               arrival.length);
    release_arrival(&rig->cq);
    return 1;
}

static int poll_some(enum side side, bool is_extended, struct ibv_wc *wcs, int most)
{
    if (side == OURS && peek_cqe(&rig->cq) == CQ_HAS_ARRIVAL && draw_below(2))
        return poll_arrival(wcs);
    if (side == OURS)
        return poll_cqes(&rig->cq, wcs, most);
    return is_extended ? cq_poll_extended((struct ibv_cq_ex *)rig->cq.verbs, wcs, most)
                       : ibv_poll_cq(rig->cq.verbs, most, wcs);
}

/* The extended poll reads fewer fields. */
static void expect_same(const struct ibv_wc *ours, const struct ibv_wc *theirs, bool is_extended)
{
    bool is_success = theirs->status == IBV_WC_SUCCESS;

    assert_int_equal(ours->wr_id, theirs->wr_id);
    assert_int_equal(ours->status, theirs->status);
    if (!is_success || !is_extended)
        assert_int_equal(ours->qp_num, theirs->qp_num);
    if (is_success && !is_extended)
        assert_int_equal(ours->opcode, theirs->opcode);
    if (is_success && ours->opcode == IBV_WC_RECV)
        assert_int_equal(ours->byte_len, theirs->byte_len);
}

static void complete_some(void)
{
    struct drawn_cqe drawn[CQ_ENTRIES];
    struct ibv_wc wcs[SIDES][CQ_ENTRIES + 1];
    bool is_extended = draw_below(4) == 0;
    int count = 0;

    for (unsigned left = 1 + draw_below(CQ_ENTRIES); left > 0; left--)
        count += draw_cqe(&drawn[count]);
    for (enum side side = PROVIDER; side < SIDES; side++) {
        enter(side);
        for (int i = 0; i < count; i++)
            write_cqe(side, rig->produced + i, &drawn[i]);
        for (int polled = 0, more; polled < count; polled += more) {
            int most = 1 + (int)draw_below(CQ_ENTRIES + 1 - polled);

            more = poll_some(side, is_extended, &wcs[side][polled], most);
            require(more > 0 && more <= most && polled + more <= count);
        }
        assert_int_equal(poll_some(side, is_extended, &wcs[side][count], 1), 0);
        leave(side);
    }
    assert_int_equal(peek_cqe(&rig->cq), CQ_IS_EMPTY);
    for (int i = 0; i < count; i++)
        expect_same(&wcs[OURS][i], &wcs[PROVIDER][i], is_extended);
    rig->produced += count;
}

static bool all_have_wrapped(void)
{
    for (int i = 0; i < QPS; i++)
        if (rig->sends[i].total < ENOUGH)
            return false;
    return rig->receives[RC_OWN].total >= ENOUGH && rig->receives[UD].total >= ENOUGH &&
           rig->receives[SRQ].total >= ENOUGH;
}

static void same_bytes_and_completions(void **state)
{
    rig = *state;
    memcpy(random_state, &seed, sizeof random_state);
    create_queues();
    unplug();
    for (unsigned round = 0; !all_have_wrapped(); round++) {
        require(round < 20 * ENOUGH);
        post_sends((int)draw_below(QPS));
        post_receives((int[]){RC_OWN, UD, SRQ}[draw_below(3)]);
        complete_some();
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        {"long_cqes", same_bytes_and_completions, .initial_state = &rigs[0]},
        {"short_cqes_and_xrc_srq", same_bytes_and_completions, .initial_state = &rigs[1]},
        {"no_blueflame", same_bytes_and_completions, .initial_state = &rigs[2]},
    };

    if (argc > 1)
        seed = strtoull(argv[1], NULL, 0);
    /* libmlx5 would print each CQE that has an unusual error. */
    setenv("MLX5_DEBUG_FILE", "/dev/null", true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
