/* A build without the direct path has no direct queue, so callers need no conditional code. */
#ifndef COMMON_DIRECT_ABSENT_H
#define COMMON_DIRECT_ABSENT_H

struct direct_srq;

#define direct_cq_of(cq) ((void)(cq), (struct direct_cq *)NULL)
#define direct_srq_of(srq) ((void)(srq), (struct direct_srq *)NULL)
#define direct_qp_of(qp) ((void)(qp), (struct direct_qp *)NULL)

/* None of these is ever reached. */
#define direct_cq_attach(cq, has_thread_domain) ((void)(cq), false)
#define direct_srq_attach(srq, cq) false
#define direct_qp_attach(qp) false
#define direct_cq_free(cq) ((void)(cq))
#define direct_qp_free(qp) ((void)(qp))
#define direct_qp_reset(qp) ((void)(qp))
#define direct_post_send(qp, chain) ((void)(qp))
#define direct_post_recv(qp, chain) ((void)(qp))
#define direct_post_srq_recv(srq, chain) ((void)(srq))
#define direct_prebuild(prebuilt) ((void)(prebuilt))
#define direct_poll(cq, wcs, most) 0
#define direct_front(cq) CQ_NEEDS_POLL
#define direct_take_arrival(cq) ((void)(cq), (struct arrival){0})
#define direct_release(cq) ((void)(cq))

#endif
