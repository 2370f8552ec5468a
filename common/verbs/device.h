/* What a device can do, learnt by trying it on the device. */
#ifndef COMMON_VERBS_DEVICE_H
#define COMMON_VERBS_DEVICE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "common/port.h"

struct device_abilities {
    struct ibv_device_attr attributes;
    uint32_t max_inline;
    enum proof places_in_order; /* an RDMA write's bytes, by the driver's promise */
    bool has_srq, is_iwarp;
    bool uses_rdmacm;      /* by the settings, or for want of UD */
    bool names_operations; /* for qp_create */
    bool is_relaxed_only;  /* it refuses an MR without relaxed ordering */
    bool is_mlx5;
};

/*
 * `abilities` has the device's attributes already. With a `port` that works, the QPs are taken as
 * far as a job takes them. Returns NULL, or the name of the step that failed with errno set.
 */
const char *device_probe(struct ibv_context *context, const struct port *port,
                         const struct config *config, struct device_abilities *abilities);
/* Whether two devices are the same model with the same firmware and limits. */
bool device_is_alike(const struct ibv_device_attr *one, const struct ibv_device_attr *other);
/* Why an RC connection on the device gets no eager ring, or NULL if it may have one. */
const char *device_ring_obstacle(const struct device_abilities *abilities, bool places_in_order,
                                 const struct config *config);
/* Returns NULL with errno set. */
struct ibv_context *device_open(const char *name);

/* This takes the loader's lock, so the transport uses the probe's answer. */
bool device_is_mlx5(const struct ibv_context *context);
/* Closes a handle from ibv_open_qp, whose events are all acknowledged. Returns 0 or an errno. */
int device_close_opened_qp(struct ibv_qp *qp, bool is_mlx5);

/* Raises the soft limit on locked memory to the hard one, and returns it in bytes. */
uint64_t memlock_raise(void);
/* Whether so many more bytes can be pinned now. Returns false with errno set. */
bool memlock_try(struct ibv_pd *pd, size_t length, unsigned access);

#endif
