/*
 * One suite for any verbs device, with two QPs on one port. It expects what an adapter does.
 * Where Soft-RoCE or libmlx5 answers otherwise, the test holds it to that answer, and
 * docs/softib-model.md says why.
 */
#ifndef SOFTIB_TESTS_CONFORMANCE_H
#define SOFTIB_TESTS_CONFORMANCE_H

#include "peer.h"

#define CONFORMANCE_TEST(name) cmocka_unit_test_teardown(name, close_peers)

extern struct peer sender, receiver;

void open_peers(struct peer_options options);
void connect_peers(struct peer_options options);
int close_peers(void **state);

bool on_soft_roce(void);
bool on_connectx(void);
/* Long enough for something that should not happen to have happened. */
void settle(void);

int run_transfer_tests(void);
int run_error_tests(void);
int run_queue_tests(void);
int run_sequence_tests(void);

#endif
