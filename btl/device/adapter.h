/* One verbs device in use: its PD, CQ and SRQ. It recovers by being closed and opened again. */
#ifndef BTL_DEVICE_ADAPTER_H
#define BTL_DEVICE_ADAPTER_H

#include "async/device.h"
#include "btl/core/context.h"
#include "btl/device/atomic_probe.h"
#include "btl/device/posting.h"
#include "btl/device/queue_sizes.h"
#include "btl/device/xrc_domain.h"

enum adapter_state {
    ADAPTER_CLOSED,  /* lost: the tick keeps trying to open it */
    ADAPTER_FAILED,  /* the tick ends its connections, and then closes it */
    ADAPTER_OPEN,    /* handshakes only, with next to nothing pinned */
    ADAPTER_STARTED, /* buffers pinned and receives posted */
};

struct adapter {
    /* It is large in a large job, so all adapters but the first get theirs when they start. */
    struct cq cq;
    struct transport *transport;
    struct recv_queue *shared_receives; /* the SRQ. NULL: each connection has its own queue */
    uint8_t index;
    enum adapter_state state;
    uint32_t generation; /* of its rkeys: rises each time it is opened */
    /* Our flush reads land in its second byte. On iWARP, peers' flush reads fetch its first. */
    struct region *flush_mr;
    unsigned conn_count;
    struct queue_sizes sizes;
    uint64_t reopen_at;
    struct ibv_context *context;
    struct ibv_pd *pd;
    bool uses_xrc;
    struct posting posting;
    struct xrc_domain xrc_domain;
    struct atomic_probe atomic_probe;
    struct async_device *events;
    struct device_abilities abilities;
    char name[IBV_SYSFS_NAME_MAX];
};

void adapter_init(struct adapter *adapter, struct transport *transport, unsigned index,
                  const struct surveyed_port *port, bool uses_xrc);
/* Once all adapters are known, as they share the limit on locked memory. */
void adapter_choose_sizes(struct adapter *adapter);
/* Both return false with errno set, and may be called again. The handler gets the adapter. */
bool adapter_open(struct adapter *adapter, async_event_handler *handler);
bool adapter_start(struct adapter *adapter);
/* About how much adapter_start would pin. */
uint64_t adapter_start_bytes(const struct adapter *adapter);
/* The adapter's connections and its rails' connectors are gone already. */
void adapter_close(struct adapter *adapter);

/* Only marks the adapter: the tick does the rest. */
void adapter_fail(struct adapter *adapter, const char *cause);
/* Whether the time has come for another attempt to open a closed adapter. */
bool adapter_take_reopen_turn(struct adapter *adapter);
/* Whether one of its ports has ever worked. */
bool adapter_has_worked(const struct adapter *adapter);
void adapter_count_conn(struct adapter *adapter, int change);
/* The adapter's rails in turn, from NULL to NULL. */
struct rail *adapter_next_rail(const struct adapter *adapter, struct rail *rail);

static inline bool adapter_is_open(const struct adapter *adapter)
{
    return adapter->state >= ADAPTER_OPEN;
}

static inline bool adapter_has_atomics(const struct adapter *adapter)
{
    return adapter->abilities.attributes.atomic_cap != IBV_ATOMIC_NONE;
}

#endif
