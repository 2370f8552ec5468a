/*
 * Automatic path migration on one reliable queue pair. Agreeing on the paths with the other end is
 * the owner's job. Each function that returns an int gives 0 or an errno.
 */
#ifndef ASYNC_APM_H
#define ASYNC_APM_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct apm_status {
    bool armed;
    struct ibv_ah_attr path; /* the one in use */
};

bool apm_is_offered(const struct ibv_device_attr *device, const struct ibv_port_attr *port);
/* The queue pair arms when a packet arrives from a peer that has loaded its alternate too. */
int apm_load(struct ibv_qp *qp, const struct ibv_ah_attr *alternate, uint16_t pkey_index,
             uint8_t timeout);
/* Arming raises no event, and a migration's event can be lost or late: this is the truth. */
int apm_query(struct ibv_qp *qp, struct apm_status *status);
/* Only when armed. The peer follows when the first packet reaches it. */
int apm_migrate(struct ibv_qp *qp);

#endif
