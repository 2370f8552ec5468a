/* One verbs device in use: its queues, its events, and its recovery by closing and reopening. */
#ifndef BTL_DEVICE_ADAPTER_H
#define BTL_DEVICE_ADAPTER_H

#include <sys/queue.h>

#include "async/device.h"
#include "btl/wire/wire.h"
#include "common/device.h"

enum adapter_state {
    ADAPTER_CLOSED,  /* lost: the chores keep trying to open it */
    ADAPTER_FAILED,  /* the next chores close it */
    ADAPTER_OPEN,    /* handshakes only, with next to nothing pinned */
    ADAPTER_STARTED, /* buffers pinned and receives posted */
};

enum atomic_support {
    ATOMIC_SUPPORT_UNKNOWN,
    ATOMIC_SUPPORT_NONE,
    ATOMIC_SUPPORT_UNPROVEN, /* a limited member of a partition cannot talk to itself */
    ATOMIC_SUPPORT_SWAPPED,  /* the old value comes back in the other byte order */
    ATOMIC_SUPPORT_NATIVE,
};

struct adapter {
    struct ibv_cq *cq;
    struct transport *transport;
    struct recv_queue *shared_receives; /* NULL: each channel has its own */
    uint8_t index;
    enum adapter_state state;
    uint32_t generation;     /* of its memory keys: rises each time it is opened */
    struct region *flush_mr; /* we read into its second byte; on iWARP, peers read its first */
    unsigned conn_count, frag_count;
    /* The sizes of its queues, within what the device allows. */
    unsigned send_depth, receive_depth, receive_ceiling, ud_depth, max_frags, cq_size;
    unsigned window; /* how many messages a peer may send ahead */
    enum atomic_support atomic_support;
    unsigned atomic_tests;
    uint64_t atomic_test_at, reopen_at;
    struct ibv_context *context;
    struct ibv_pd *pd;
    bool uses_xrc;
    struct ibv_xrcd *xrc_domain;
    int xrc_file;
    LIST_HEAD(, xrc_send_qp) xrc_send_qps;
    uint64_t xrc_stalls_due_at;
    struct async_device *events;
    struct device_abilities abilities;
    char name[IBV_SYSFS_NAME_MAX];
};

void adapter_init(struct adapter *adapter, struct transport *transport,
                  const struct surveyed_port *port);
/* Both return false with errno set, and may be called again. */
bool adapter_open(struct adapter *adapter);
bool adapter_start(struct adapter *adapter);
/* Its channels are gone already. */
void adapter_close(struct adapter *adapter);

void adapter_fail(struct adapter *adapter, const char *cause);
void adapter_tick(struct adapter *adapter);
/* Keeps the list of adapters that every progress call polls. */
void adapter_count_conn(struct adapter *adapter, int change);
/* Its rails in turn, from NULL to NULL. */
struct rail *adapter_next_rail(const struct adapter *adapter, struct rail *rail);
void adapter_handle_event(void *argument, const struct async_event *event);
/* Whether the user's memory should be pinned on it. */
bool adapter_wants_memory(const struct adapter *adapter);

static inline bool adapter_is_open(const struct adapter *adapter)
{
    return adapter->state >= ADAPTER_OPEN;
}

#endif
