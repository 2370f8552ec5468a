#include "btl/device/queue_sizes.h"

#include "btl/device/device_set.h"

enum {
    SEND_DEPTH = 128,
    MOST_SENDERS = 16,  /* that get receives of their own in the SRQ; further ones share those */
    NARROW_WINDOW = 16, /* a narrower one would cost more speed than an empty SRQ does */
    LOST_RECEIVES = 256,
    PRIVATE_WINDOW = 24,
    IWARP_RECEIVE_DEPTH = 48,
    FEWEST_DATAGRAMS = 64,
    MOST_DATAGRAMS = 1024,
    MAX_FRAGS = 1024,
    FEWEST_PEERS = 16, /* room for some that are spawned later */
    MOST_PEERS = 4096, /* beyond these, the CQ grows no more */
};

static unsigned within(uint64_t wanted, int limit, unsigned share_of_cq)
{
    return MAX(MIN(MIN(wanted, (unsigned)limit), share_of_cq), 1);
}

static unsigned window_for(unsigned senders, unsigned receives)
{
    int window = ((int)receives - (RECEIVE_BATCH - 1)) / (int)senders - UNCREDITED_MESSAGES;

    return MAX(MIN(window, MAX_WINDOW), 1);
}

/* Where the lock limit leaves too few receives for the job's senders, each gets a smaller window.
 */
static void size_shared_receives(const struct transport *transport,
                                 const struct ibv_device_attr *limits, struct queue_sizes *sizes)
{
    unsigned senders = MIN(MAX(transport->peer_count, 2) - 1, (unsigned)MOST_SENDERS);
    uint64_t affordable =
        MAX(lock_budget_share(transport) / LARGE_BUFFER_SIZE, receives_for(1, MAX_WINDOW));
    unsigned ceiling = within(MIN(affordable, receives_for(MOST_SENDERS, MAX_WINDOW)),
                              limits->max_srq_wr, limits->max_cqe / 4);

    sizes->window =
        MIN(MAX(window_for(senders, ceiling), (unsigned)NARROW_WINDOW), window_for(1, ceiling));
    sizes->receive_depth = MIN(receives_for(1, sizes->window), ceiling);
    sizes->receive_ceiling = ceiling;
    sizes->receive_capacity =
        within(ceiling + LOST_RECEIVES, limits->max_srq_wr, limits->max_cqe / 4);
}

/*
 * On iWARP, a message that finds no receive ends the connection. So a third of the receives is for
 * messages, a third for their ACKs, and a third for duplicates after a repair.
 */
static void size_private_receives(const struct device_abilities *abilities,
                                  struct queue_sizes *sizes)
{
    unsigned depth =
        within(abilities->is_iwarp ? IWARP_RECEIVE_DEPTH : receives_for(1, PRIVATE_WINDOW),
               abilities->attributes.max_qp_wr, abilities->attributes.max_cqe / 16);

    sizes->window = abilities->is_iwarp ? MAX(depth / 3, 1) : window_for(1, depth);
    sizes->receive_depth = sizes->receive_ceiling = sizes->receive_capacity = depth;
}

/*
 * Room for a flush of everything outstanding. Among many peers, the pools bound that, and under a
 * lock limit the send queues do. With XRC, the receives of peers that use RC are left out, as they
 * are few. An overrun only costs a reopening of the adapter.
 */
static unsigned size_cq(const struct transport *transport, const struct device_abilities *abilities,
                        const struct queue_sizes *sizes, uint64_t peers)
{
    const struct device_set *devices = devices_of(transport);
    uint64_t ports = abilities->attributes.phys_port_cnt;
    uint64_t pooled = devices->small_buffers.ceiling + devices->large_buffers.ceiling;
    uint64_t sends = MIN(peers * ports * sizes->send_depth, pooled + sizes->max_frags + 8 * peers);
    uint64_t receives = sizes->receive_capacity * (abilities->has_srq ? 1 : peers * ports);

    sends = MIN(sends, MAX(lock_budget_share(transport) / SEND_WQE_SIZE, pooled));
    return MIN(sends + receives + 2 * ports * sizes->ud_depth,
               (uint64_t)abilities->attributes.max_cqe);
}

struct queue_sizes queue_sizes_choose(const struct transport *transport,
                                      const struct device_abilities *abilities)
{
    const struct ibv_device_attr *limits = &abilities->attributes;
    unsigned eighth = limits->max_cqe / 8;
    uint64_t peers = MIN(MAX(transport->peer_count, (unsigned)FEWEST_PEERS), (unsigned)MOST_PEERS);
    struct queue_sizes sizes = {
        .send_depth = within(SEND_DEPTH, limits->max_qp_wr, eighth),
        /* When many ranks connect to one, a datagram that finds no receive is sent repeatedly. */
        .ud_depth = within(MAX(peers * MOST_DATAGRAMS / MOST_PEERS, (uint64_t)FEWEST_DATAGRAMS),
                           limits->max_qp_wr, eighth / limits->phys_port_cnt),
        .max_frags = within(MAX_FRAGS, MAX_FRAGS, eighth),
    };

    if (abilities->has_srq)
        size_shared_receives(transport, limits, &sizes);
    else
        size_private_receives(abilities, &sizes);
    sizes.cq_size = size_cq(transport, abilities, &sizes, peers);
    /* A long CQE holds a short message whole. It is not worth a place among the receives. */
    sizes.cqe_size = cq_best_kind(abilities->is_mlx5) == CQ_DIRECT &&
                             transport->config.direct != DIRECT_OFF &&
                             (uint64_t)sizes.cq_size * LONG_CQE <= lock_budget_share(transport) / 2
                         ? LONG_CQE
                         : SHORT_CQE;
    return sizes;
}
