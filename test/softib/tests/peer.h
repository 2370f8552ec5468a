/* One end of a connection, in plain libibverbs. A step that fails fails the running test. */
#ifndef SOFTIB_TESTS_PEER_H
#define SOFTIB_TESTS_PEER_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

/* Unlike cmocka's assertions, this is known by the analyser not to return on failure. */
#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("%s", #condition);                                                            \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define TEST(name) static void name(UNUSED void **state)

enum {
    BUFFER_SIZE = 64 * KIB,
    QKEY = 0x11223344,
    FIRST_PSN = 0xfffffd, /* so that every test crosses the wrap */
    PSN_COUNT = 1 << 24,
    GRH_BYTES = 40,
    REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
    RTR_MASK = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    RTS_MASK = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
               IBV_QP_MAX_QP_RD_ATOMIC,
};

/* Zero selects the default of each field. */
struct peer_options {
    const char *device; /* the first that opens */
    bool datagram, shared_receives;
    int port;       /* 1 */
    int depth;      /* 8 */
    int cq_entries; /* 64 */
};

struct peer {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_xrcd *xrcd;
    uint32_t srq_number; /* for XRC */
    struct ibv_qp *qp;
    struct ibv_ah *ah;
    struct ibv_mr *mr;
    char *buffer;
    struct ibv_qp_cap cap;
    struct ibv_qp_attr attr; /* what it connects with; a test may change it first */
    struct ibv_port_attr port;
    struct ibv_gid_entry gid;
};

/* A signalled request with one scatter entry, which a test may change before it posts it. */
struct work {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
};

/* The clock that waits go by: real_time.c or virtual_time.c. */
void let_time_pass(uint64_t microseconds);

/* Leaves an RC QP in INIT and a UD QP in RTS. Its descriptors do not block. */
void peer_open(struct peer *peer, struct peer_options options);
/* Skips what a test has destroyed and set to NULL. */
void peer_close(struct peer *peer);
void peer_refresh_address(struct peer *peer);
struct ibv_ah_attr peer_address_of(const struct peer *peer, const struct peer *remote);
void peer_enter_init(struct peer *peer);
/* Fills in `attr` for a connection, or creates the address handle for datagrams. */
void peer_aim(struct peer *peer, const struct peer *remote);
int peer_modify(struct peer *peer, enum ibv_qp_state state, int mask);
/* To RTR and on to RTS. */
void peer_start(struct peer *peer);
void peer_connect(struct peer *one, struct peer *other);
/* Takes the QP through RESET and connects it as before, to send from `psn` on. */
void peer_resume(struct peer *peer, uint32_t psn);
struct ibv_qp_attr peer_query(const struct peer *peer);

/* From the start of the peer's buffer to the start of the remote one. */
struct work work_for(const struct peer *peer, const struct peer *remote, enum ibv_wr_opcode opcode,
                     uint32_t length);
int try_post(const struct peer *peer, struct work work);
void post(const struct peer *peer, struct work work);
int try_post_receive(const struct peer *peer, uint64_t id, size_t offset, uint32_t length);
void post_receive(const struct peer *peer, uint64_t id, size_t offset, uint32_t length);

/* These wait, for at most 20 seconds. */
struct ibv_wc next_completion(const struct peer *peer);
struct ibv_wc expect_completion(const struct peer *peer, enum ibv_wc_status status);
void expect_readable(int fd);
/* The next event, acknowledged already. */
struct ibv_async_event expect_event(const struct peer *peer, enum ibv_event_type type);

/* These look once. */
void expect_no_completion(const struct peer *peer);
void expect_no_event(const struct peer *peer);
bool is_readable(int fd);

void fill_pattern(char *bytes, size_t length, unsigned seed);

#endif
