#include "xrc_ranks.h"

#include <sys/mman.h>
#include <unistd.h>

struct peer c;
int domain_file = -1;

void open_ranks(struct softib_config config)
{
    open_pair(config, (struct peer_options){0});
    peer_open(&c, (struct peer_options){0});
    domain_file = memfd_create("domain", MFD_CLOEXEC);
    require(domain_file >= 0);
    peer_join_domain(&b, domain_file);
    peer_join_domain(&c, domain_file);
    peer_create_xrc_qp(&a, IBV_QPT_XRC_SEND);
    peer_create_xrc_qp(&b, IBV_QPT_XRC_RECV);
    peer_open_receiver(&c, b.qp->qp_num);
}

void connect_ranks(void)
{
    open_ranks((struct softib_config){0});
    peer_connect(&a, &b);
}

void expect_shared_event(enum ibv_event_type type)
{
    assert_ptr_equal(expect_event(&b, type).element.qp, b.qp);
    assert_ptr_equal(expect_event(&c, type).element.qp, c.qp);
    expect_no_event(&b);
    expect_no_event(&c);
}

void expect_srq_refused(struct work work)
{
    post(&a, work);
    expect_completion(&a, IBV_WC_REM_INV_REQ_ERR);
    expect_shared_event(IBV_EVENT_QP_ACCESS_ERR);
    assert_int_equal(peer_query(&a).qp_state, IBV_QPS_ERR);
    assert_int_equal(peer_query(&b).qp_state, IBV_QPS_ERR);
}

int end_ranks(void **state)
{
    if (domain_file >= 0)
        close(domain_file);
    domain_file = -1;
    peer_close(&c);
    return end_fabric(state);
}
