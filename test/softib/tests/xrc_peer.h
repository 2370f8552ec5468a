/* Turns a peer into a user of XRC. It then connects and posts as any other does. */
#ifndef SOFTIB_TESTS_XRC_PEER_H
#define SOFTIB_TESTS_XRC_PEER_H

#include <fcntl.h>

#include "peer.h"

/* These two return NULL, with errno set, as the verbs do. */
struct ibv_xrcd *try_open_domain(const struct peer *peer, int fd, int flags);
struct ibv_qp *try_open_receiver(struct peer *peer, uint32_t qp_num);

struct ibv_srq_init_attr_ex xrc_srq_attributes(const struct peer *peer);
/* Opens the file's domain and creates an SRQ in it. The peer is left with no QP. */
void peer_join_domain(struct peer *peer, int fd);
/* Replaces the peer's QP, if any, with one in INIT. */
void peer_create_xrc_qp(struct peer *peer, enum ibv_qp_type type);
void peer_open_receiver(struct peer *peer, uint32_t qp_num);
void peer_drop_qp(struct peer *peer);

#endif
