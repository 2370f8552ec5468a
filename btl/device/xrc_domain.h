/* The XRC domain that a job's ranks on one host share, through a file in the session directory. */
#ifndef BTL_DEVICE_XRC_DOMAIN_H
#define BTL_DEVICE_XRC_DOMAIN_H

#include "btl/transport.h"

struct adapter;

struct xrc_domain {
    struct ibv_xrcd *xrcd; /* NULL while closed */
    int file;              /* -1 for a domain that is not shared */
};

/* By the settings, or by the size of the job. */
bool xrc_is_wanted(const struct transport_options *options);
bool xrc_is_offered(const struct device_abilities *abilities);

/* Returns false with errno set. */
bool xrc_domain_open(struct adapter *adapter);
void xrc_domain_close(struct adapter *adapter);

#endif
