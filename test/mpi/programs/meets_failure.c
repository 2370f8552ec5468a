/*
 * meets-failure ibv_reg_mr|ibv_create_qp: succeeds if one of many calls of that verb fails. After a
 * job, that shows that the job made too few calls to meet the failure that `softib fail` had set.
 */
#include <infiniband/verbs.h>
#include <string.h>

#include "support.h"

enum { CALLS = 1000 };

static bool registers(struct ibv_pd *pd)
{
    static char byte;
    struct ibv_mr *mr = ibv_reg_mr(pd, &byte, sizeof byte, 0);

    return mr && ibv_dereg_mr(mr) == 0;
}

static bool creates_queue_pair(struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(pd, &attributes);

    return qp && ibv_destroy_qp(qp) == 0;
}

int main(int argc, char **argv)
{
    bool memory = argc == 2 && strcmp(argv[1], "ibv_reg_mr") == 0, works = true;

    REQUIRE(memory || (argc == 2 && strcmp(argv[1], "ibv_create_qp") == 0),
            "usage: meets-failure ibv_reg_mr|ibv_create_qp");
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *device = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    REQUIRE(device, "cannot open a device");
    struct ibv_pd *pd = ibv_alloc_pd(device);
    struct ibv_cq *cq = ibv_create_cq(device, 2, NULL, NULL, 0);
    REQUIRE(pd && cq, "cannot use the device");

    for (int i = 0; i < CALLS && works; i++)
        works = memory ? registers(pd) : creates_queue_pair(pd, cq);
    ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    ibv_close_device(device);
    ibv_free_device_list(devices);
    return works;
}
