/* softib-conformance [DEVICE] */
#include "conformance.h"

#include <stdio.h>

enum { SOFT_ROCE_VENDOR = 0xffffff, MELLANOX_VENDOR = 0x02c9 };

struct peer sender, receiver;
static const char *device;

void open_peers(struct peer_options options)
{
    options.device = device;
    peer_open(&sender, options);
    peer_open(&receiver, options);
    fill_pattern(sender.buffer, BUFFER_SIZE, 0);
}

void connect_peers(struct peer_options options)
{
    open_peers(options);
    peer_connect(&sender, &receiver);
}

int close_peers(UNUSED void **state)
{
    peer_close(&sender);
    peer_close(&receiver);
    return 0;
}

static uint32_t vendor(void)
{
    struct ibv_device_attr attr;

    require(ibv_query_device(sender.context, &attr) == 0);
    return attr.vendor_id;
}

bool on_soft_roce(void)
{
    return vendor() == SOFT_ROCE_VENDOR;
}

bool on_connectx(void)
{
    return vendor() == MELLANOX_VENDOR;
}

void settle(void)
{
    let_time_pass(100 * MILLISECOND);
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        fprintf(stderr, "usage: %s [DEVICE]\n", argv[0]);
        return 2;
    }
    device = argv[1];
    return run_transfer_tests() + run_error_tests() + run_queue_tests() + run_sequence_tests() ? 1
                                                                                               : 0;
}
