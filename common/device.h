/* What a device can do, learnt by creating each resource once: there is no table of vendors. */
#ifndef COMMON_DEVICE_H
#define COMMON_DEVICE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "common/config.h"

struct device_abilities {
    struct ibv_device_attr attributes;
    uint32_t max_inline;
    bool has_srq, is_iwarp;
    bool uses_rdmacm; /* by the settings, or for want of UD */
};

/* Returns NULL, or the name of the step that failed with errno set. */
const char *device_probe(struct ibv_context *context, const struct config *config,
                         struct device_abilities *abilities);
/* Returns NULL with errno set. */
struct ibv_context *device_open(const char *name);

/* Closes a handle from ibv_open_qp, whose events are all acknowledged. Returns 0 or an errno. */
int device_close_opened_qp(struct ibv_qp *qp);

/* Raises the soft limit on locked memory to the hard one, and returns it in bytes. */
uint64_t memlock_raise(void);

#endif
