/*
 * softib for tests: a fabric inside the calling process, on a virtual clock.
 *
 * Link the meson dependency `softib_inprocess`, which defines the ibv_* calls, and use plain
 * libibverbs between softib_create() and softib_destroy(). A request that meets no obstacle is
 * complete when ibv_post_send() returns; everything else waits for softib_advance(). The same
 * calls with the same seed give the same results.
 *
 * Any thread may call any function but softib_create() and softib_destroy(). Times are in
 * microseconds. A function that returns int gives 0, or EINVAL for an argument that names nothing.
 */
#ifndef SOFTIB_H
#define SOFTIB_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)

/* Zero selects the default of each field. */
struct softib_config {
    int hosts;
    int adapters; /* on each host */
    int ports;    /* on each adapter */
    int lmc;
    const char *profile;
    uint64_t seed;
    bool quiet; /* count misuses and keep their text, but do not print them */
};

/* There is one fabric at a time. A bad configuration is explained on stderr. */
int softib_create(const struct softib_config *config);
void softib_destroy(void);

/* The profiles' names in turn, then NULL. */
const char *softib_profile_name(unsigned index);
/* The same for the further profiles that have the habits of real drivers. */
const char *softib_driver_name(unsigned index);

/* Chooses whose adapters ibv_get_device_list() gives to this thread. Host 0 at first. */
int softib_set_host(int host);

/* A host's RLIMIT_MEMLOCK. There is none at first. */
int softib_set_lock_limit(int host, uint64_t bytes);

/* Time */

uint64_t softib_now(void);
/* Fires the timers that fall due, each at its own time. */
void softib_advance(uint64_t duration);
/* When the next timer is due, or UINT64_MAX. */
uint64_t softib_next_timer(void);

/*
 * Not for this mode, but for a client of `softib run --provider mlx5`, which finds it with dlsym().
 * Returns once the adapter has acted on every doorbell that was rung before the call.
 */
void softib_rest(void);
/* Likewise. While they are held, the fabric's doorbells wait for softib_rest() or a command. */
void softib_hold(bool is_held);

/* Steps */

enum softib_step {
    SOFTIB_STEP_SEND,    /* one work request for a send queue */
    SOFTIB_STEP_RECEIVE, /* one work request for a receive queue */
    SOFTIB_STEP_CONTROL, /* a verb that creates, modifies or destroys something */
    SOFTIB_STEP_TIMER,   /* a retry, or anything else that softib_advance() fires */
};

/* Runs before each step, counted from 1, on the thread that takes it. It may inject faults. */
typedef void softib_step_hook(uint64_t step, enum softib_step kind, void *argument);

void softib_set_step_hook(softib_step_hook *hook, void *argument);
uint64_t softib_steps(void);

/* Counters */

struct softib_stats {
    /* Since the fabric was created */
    uint64_t work_requests, receives, completions, bytes, rnrs, retries, migrations;
    uint64_t duplicates; /* requests that arrived with a PSN that had been used */
    uint64_t faults;     /* drawn by chaos */
    uint64_t misuses;
    uint64_t port_queries;
    uint64_t orphans; /* objects that were still there when their context was closed */
    /* With the mlx5 provider: doorbells that were seen, and BlueFlame copies that were compared */
    uint64_t doorbells, blueflames;
    /* Likewise: send WQEs of more than one block, and messages that were placed in their CQE */
    uint64_t long_wqes, scattered;
    uint64_t member_bytes[2]; /* of the RC requests that succeeded over each member of a bond */
    /* Alive now */
    uint64_t contexts, pds, mrs, cqs, channels, srqs, qps, ahs;
    uint64_t xrcds;       /* openings of XRC domains */
    uint64_t xrc_handles; /* on XRC receive QPs, each of which counts once in `qps` */
    uint64_t registered_bytes;
    uint64_t queue_bytes; /* with the mlx5 provider: the locked buffers of QPs, CQs and SRQs */
    uint64_t relaxed_mrs; /* those of `mrs` that have IBV_ACCESS_RELAXED_ORDERING */
};

struct softib_stats softib_stats(void);

/* The text of each of the first 16 misuses, as "CALL: RULE"; NULL for one that has not happened. */
const char *softib_misuse(unsigned index);

/* Faults of a port */

/* Hosts and adapters count from 0, ports from 1. */
struct softib_port {
    int host, adapter, port;
};

/* Raises PORT_ERR or PORT_ACTIVE on that adapter alone. The port keeps its LID. */
int softib_set_port_up(struct softib_port where, bool up);

enum softib_cut { SOFTIB_MENDED, SOFTIB_CUT_IN, SOFTIB_CUT_OUT, SOFTIB_CUT_BOTH };

/* Drops the packets that enter or leave the port, with no event. */
int softib_set_cable(struct softib_port where, enum softib_cut cut);

/* Drops the packets addressed to the port's LID + `offset`, acknowledgements included. */
int softib_set_route_cut(struct softib_port where, int offset, bool cut);

/* Gives the port an unused LID, or its first one back. Raises LID_CHANGE. */
int softib_change_lid(struct softib_port where);
int softib_restore_lid(struct softib_port where);

/* Each raises GID_CHANGE. On RoCE, restored GIDs are at other indices than before. */
int softib_change_gids(struct softib_port where);
int softib_remove_gids(struct softib_port where);
int softib_restore_gids(struct softib_port where);

/* Raises PKEY_CHANGE. The table has 8 entries: 0xffff, then empty ones. */
int softib_set_pkey(struct softib_port where, int index, uint16_t pkey);

int softib_set_mtu(struct softib_port where, enum ibv_mtu mtu);

/* Ports reach only those on the same subnet, 0 at first. Each has its SM, and the default prefix.
 */
int softib_set_subnet(struct softib_port where, int subnet);
/* Adds `number` to the default prefix of an InfiniBand port's GID. Raises GID_CHANGE. */
int softib_set_prefix(struct softib_port where, uint16_t number);

/* Faults of an adapter */

/*
 * A lost adapter leaves the device list. Its contexts get DEVICE_FATAL and its QPs are flushed.
 * Those contexts stay dead, and can only be taken apart, even once the adapter is back.
 */
int softib_set_adapter_lost(int host, int adapter, bool lost);

enum softib_victim {
    SOFTIB_RC_QP,
    SOFTIB_UD_QP,
    SOFTIB_CQ,
    SOFTIB_SRQ,
    SOFTIB_XRC_SEND_QP,
    SOFTIB_XRC_RECV_QP,
};

/*
 * Forces into error the adapter's `nth` working object of that kind, modulo their number; ENOENT
 * if there is none. Raises QP_FATAL, CQ_ERR or SRQ_ERR. A CQ or SRQ takes its QPs with it; an
 * XRC receive QP fails only when a request names that SRQ, or an SRQ on that CQ.
 */
int softib_fail_object(int host, int adapter, enum softib_victim kind, unsigned nth);
int softib_fail_qp(int host, int adapter, uint32_t qp_num);

/* Faults of requests. Here RC includes XRC. */

enum softib_loss { SOFTIB_LOSE_NOTHING, SOFTIB_LOSE_REQUESTS, SOFTIB_LOSE_REPLIES };

/*
 * Loses every RC request that leaves the port, or every reply to one, with no event. With replies
 * lost, requests take effect and then time out. Requests from other ports, and UD, get through.
 */
int softib_set_loss(struct softib_port where, enum softib_loss loss);

/* The next RC request to leave the port is carried out, and completes with RETRY_EXC_ERR. */
int softib_fail_after_delivery(struct softib_port where);

/*
 * The next RC request to leave the port completes with RETRY_EXC_ERR, and stays in the fabric as
 * a late packet.
 */
int softib_fail_before_delivery(struct softib_port where);

/* Takes back either of the two, if no request has met it yet. */
int softib_spare_next_request(struct softib_port where);

/* While set, each RC request that fails, or is flushed, undelivered becomes a late packet too. */
void softib_hold_late_packets(bool hold);

/*
 * Late packets arrive now, whatever has been cut, with the data that they had when they left. One
 * is carried out if its destination QP is in RTR or RTS and still expects that PSN. Returns how
 * many were.
 */
unsigned softib_release_late_packets(void);

/* In percent of all UD packets. A reordered packet is delayed by up to 2 ms. */
int softib_disturb_datagrams(unsigned lost, unsigned repeated, unsigned reordered);

/* Faults of events and verbs */

/* Drops that percentage of async events, and delays the others. */
int softib_disturb_events(unsigned dropped, uint64_t delay);

/* Queues any event, even of an unknown type, and changes nothing else. */
void softib_raise_event(struct ibv_context *context, const struct ibv_async_event *event);

enum { SOFTIB_ANY_HOST = -1 };

/* The `nth` call from now of a verb such as "ibv_reg_mr" fails once with `error`; 0 disarms. */
int softib_fail_call(int host, const char *verb, unsigned nth, int error);

/* The verbs that softib_fail_call() knows in turn, then NULL. */
const char *softib_verb_name(unsigned index);

/*
 * Draws at least `rate` faults a second from the time that an RC or XRC QP next reaches RTR, and
 * heals each within two seconds. A loopback within one context does not count. `kinds` is a
 * comma-separated choice, or NULL for all.
 */
int softib_start_chaos(unsigned rate, const char *kinds);
/* Faults that have begun still heal. */
void softib_stop_chaos(void);

/* The kinds of fault that chaos draws in turn, then NULL. */
const char *softib_chaos_name(unsigned index);

#pragma GCC visibility pop

#endif
