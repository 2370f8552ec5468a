/* Two peers, on hosts 0 and 1 of an in-process fabric. */
#ifndef SOFTIB_TESTS_VIRTUAL_TIME_H
#define SOFTIB_TESTS_VIRTUAL_TIME_H

#include "peer.h"
#include "test/softib/softib.h"

#define FABRIC_TEST(name) cmocka_unit_test_teardown(name, end_fabric)
#define PORT_A ((struct softib_port){0, 0, 1})
#define PORT_B ((struct softib_port){1, 0, 1})

/* One round of the peers' default timeout, 4.096 us << 14, rounded up. */
#define TIMEOUT UINT64_C(67109)

extern struct peer a, b;

void open_pair(struct softib_config config, struct peer_options options);
void connect_pair(struct softib_config config, struct peer_options options);
void connect_plain_pair(void);

/* The next misuse must contain `text`. */
void expect_misuse(const char *text);
/* Writes 8 new bytes from one peer to the other, and sees them arrive at once. */
void expect_working(struct peer *from, struct peer *to);

/* Fails if a misuse went unexpected, or an object was left. */
int end_fabric(void **state);

#endif
