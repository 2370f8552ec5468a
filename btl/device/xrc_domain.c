#include "btl/device/xrc_domain.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "btl/device/device_set.h"

/* A QP for each of so many peers takes some 64 MiB, of which XRC saves three quarters. */
enum { AUTO_FROM_RANKS = 2048, AUTO_FROM_RANKS_ON_HOST = 4 };

bool xrc_is_wanted(const struct transport_options *options)
{
    if (options->config->transport != TRANSPORT_AUTO)
        return options->config->transport == TRANSPORT_XRC;
    return options->session_dir && options->peer_count >= AUTO_FROM_RANKS &&
           options->ranks_on_host >= AUTO_FROM_RANKS_ON_HOST;
}

bool xrc_is_offered(const struct device_abilities *abilities)
{
    return (abilities->attributes.device_cap_flags & IBV_DEVICE_XRC) && abilities->has_srq &&
           !abilities->uses_rdmacm;
}

bool xrc_domain_open(struct adapter *adapter)
{
    const char *dir = devices_of(adapter->transport)->xrc_dir;
    struct ibv_xrcd_init_attr wanted = {.comp_mask =
                                            IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                        .fd = -1,
                                        .oflags = O_CREAT};
    char path[PATH_MAX];

    if (dir) {
        snprintf(path, sizeof path, "%s/btl_verbs.xrc.%s.%" PRIx64, dir, adapter->name,
                 be64toh(adapter->abilities.attributes.node_guid));
        if ((wanted.fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0)
            return false;
    }
    adapter->xrc_domain = (struct xrc_domain){ibv_open_xrcd(adapter->context, &wanted), wanted.fd};
    if (!adapter->xrc_domain.xrcd && dir) {
        int error = errno;

        close(wanted.fd);
        errno = error;
    }
    return adapter->xrc_domain.xrcd;
}

void xrc_domain_close(struct adapter *adapter)
{
    struct xrc_domain *domain = &adapter->xrc_domain;

    if (!domain->xrcd)
        return;
    ibv_close_xrcd(domain->xrcd);
    domain->xrcd = NULL;
    if (domain->file >= 0)
        close(domain->file);
}
