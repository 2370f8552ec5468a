/* The first mlx5 device, with QPs that are connected to themselves. A failed step fails the test.
 */
#ifndef TEST_DIRECT_DEVICE_H
#define TEST_DIRECT_DEVICE_H

#include "common/verbs/device.h"
#include "common/verbs/post.h"
#include "common/verbs/qp.h"
#include "test/softib/tests/peer.h"

enum { DEPTH = 4, MOST_INLINE = 204 };

struct device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct port port;
    struct device_abilities abilities;
};

void device_start(struct device *device);
void device_stop(struct device *device);
/* Without `srq`, an RC or UD QP has receives of its own. */
struct ibv_qp *device_qp(const struct device *device, const struct cq *cq, enum ibv_qp_type type,
                         struct ibv_srq *srq);

#endif
