#include "virtual_time.h"

struct peer a, b;
static unsigned expected_misuses;

void let_time_pass(uint64_t microseconds)
{
    softib_advance(microseconds);
}

void open_pair(struct softib_config config, struct peer_options options)
{
    config.hosts = 2;
    config.quiet = true;
    require(softib_create(&config) == 0);
    expected_misuses = 0;
    peer_open(&a, options);
    require(softib_set_host(1) == 0);
    peer_open(&b, options);
}

void connect_pair(struct softib_config config, struct peer_options options)
{
    open_pair(config, options);
    peer_connect(&a, &b);
}

void connect_plain_pair(void)
{
    connect_pair((struct softib_config){0}, (struct peer_options){0});
}

void expect_misuse(const char *text)
{
    const char *reported = softib_misuse(expected_misuses++);

    if (!reported || !strstr(reported, text))
        fail_msg("expected a misuse with '%s', got '%s'", text, reported ? reported : "none");
}

void expect_working(struct peer *from, struct peer *to)
{
    static unsigned seed;
    uint64_t start = softib_now();

    fill_pattern(from->buffer, 8, seed++);
    post(from, work_for(from, to, IBV_WR_RDMA_WRITE, 8));
    expect_completion(from, IBV_WC_SUCCESS);
    assert_memory_equal(from->buffer, to->buffer, 8);
    assert_int_equal(softib_now(), start);
}

int end_fabric(UNUSED void **state)
{
    struct softib_stats stats;

    peer_close(&a);
    peer_close(&b);
    stats = softib_stats();
    if (softib_misuse(expected_misuses))
        print_error("unexpected misuse: %s\n", softib_misuse(expected_misuses));
    softib_destroy();
    assert_int_equal(stats.misuses, expected_misuses);
    assert_int_equal(stats.contexts + stats.qps + stats.orphans + stats.registered_bytes, 0);
    return 0;
}
