/*
 * Three ranks on the virtual clock. `a`, on host 0, has an XRC send QP. `b` and `c`, on host 1,
 * share a domain and have an SRQ each; `b` has created the receive QP, and `c` has opened it.
 */
#ifndef SOFTIB_TESTS_XRC_RANKS_H
#define SOFTIB_TESTS_XRC_RANKS_H

#include "virtual_time.h"
#include "xrc_peer.h"

#define RANKS_TEST(name) cmocka_unit_test_teardown(name, end_ranks)

extern struct peer c;
extern int domain_file;

/* Leaves both QPs in INIT. */
void open_ranks(struct softib_config config);
void connect_ranks(void);

/* Each holder of the receive QP gets the event once, about its own handle. */
void expect_shared_event(enum ibv_event_type type);
/* The request fails for the SRQ that it names, and takes both QPs with it. */
void expect_srq_refused(struct work work);

int end_ranks(void **state);

#endif
