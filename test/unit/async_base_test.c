/* The base on one thread, in virtual time. */
#include <event2/event.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "async/base.h"
#include "test/unit/unit.h"
#include "test/unit/virtual_clock.h"

enum { MANY = 10000 };

static struct async_base base;

/* Counts its calls, notes its place among all calls, and then does `act`. */
struct probe {
    async_id id;
    unsigned calls, place;
    void (*act)(struct probe *probe);
    struct probe *other;
};
static unsigned all_calls;

static void on_probe(void *argument)
{
    struct probe *probe = argument;

    assert_true(async_in_callback(&base));
    probe->calls++;
    probe->place = all_calls++;
    if (probe->act)
        probe->act(probe);
}

static void start(struct probe *probe, uint64_t delay)
{
    probe->id = async_timer_add(&base, on_probe, probe);
    assert_int_not_equal(probe->id, 0);
    async_timer_start(&base, probe->id, delay);
}

static int watch_readable_descriptor(struct probe *probe)
{
    int fd = eventfd(1, EFD_NONBLOCK);

    probe->id = async_watch_add(&base, fd, ASYNC_READABLE, on_probe, probe);
    assert_int_not_equal(probe->id, 0);
    return fd;
}

static void run_after(uint64_t delay)
{
    virtual_clock_advance(delay);
    async_poll(&base);
}

static int setup(UNUSED void **state)
{
    all_calls = 0;
    return async_init(&base, &(struct async_options){.seed = 1, .run_every_poll = true});
}

static int teardown(UNUSED void **state)
{
    if (base.state)
        async_fini(&base);
    return 0;
}

static void init_is_counted(UNUSED void **state)
{
    struct probe timer = {0};

    start(&timer, 0);
    assert_int_equal(async_init(&base, NULL), 0);
    async_fini(&base);
    run_after(0);
    assert_int_equal(timer.calls, 1);

    async_timer_start(&base, timer.id, 0);
    async_defer(&base, on_probe, &timer);
    async_fini(&base);
    assert_null(base.state);
    run_after(0);
    assert_int_equal(timer.calls, 1);
}

static void finalise(UNUSED struct probe *probe)
{
    async_fini(&base);
}

static void last_fini_inside_a_callback_ends_the_run(UNUSED void **state)
{
    struct probe first = {.act = finalise}, second = {0};

    start(&first, 1);
    start(&second, 2);
    run_after(2);
    assert_null(base.state);
    assert_int_equal(second.calls, 0);
}

static void timer_fires_once_and_on_time(UNUSED void **state)
{
    struct probe timer = {0};

    start(&timer, 1500);
    run_after(1499);
    assert_int_equal(timer.calls, 0);
    run_after(1);
    assert_int_equal(timer.calls, 1);
    run_after(SECOND);
    assert_int_equal(timer.calls, 1);
    assert_false(async_in_callback(&base));
}

static void timer_keeps_only_its_last_setting(UNUSED void **state)
{
    struct probe timer = {0};

    start(&timer, 10);
    run_after(5);
    async_timer_start(&base, timer.id, 100);
    run_after(99);
    assert_int_equal(timer.calls, 0);
    async_timer_stop(&base, timer.id);
    run_after(SECOND);
    async_timer_start(&base, timer.id, UINT64_MAX);
    run_after(SECOND);
    assert_int_equal(timer.calls, 0);
}

static void restart(struct probe *probe)
{
    async_timer_start(&base, probe->id, 0);
}

static void defer_again(struct probe *probe)
{
    async_defer(&base, on_probe, probe);
}

static void run_nested(UNUSED struct probe *probe)
{
    async_run(&base);
}

static void nothing_keeps_a_run_going(UNUSED void **state)
{
    struct probe timer = {.act = restart}, watch = {.act = run_nested}, call = {.act = defer_again};
    int fd = watch_readable_descriptor(&watch);

    start(&timer, 0);
    defer_again(&call);
    for (unsigned runs = 1; runs <= 3; runs++) {
        run_after(0);
        assert_int_equal(timer.calls, runs);
        assert_int_equal(watch.calls, runs);
        assert_int_equal(call.calls, runs);
    }
    close(fd);
}

static void many_overdue_timers_fire_in_order(UNUSED void **state)
{
    static struct probe timers[MANY];

    /* 7919 is prime, so this starts each timer once, in a scrambled order. */
    for (unsigned i = 0; i < MANY; i++)
        start(&timers[i * 7919 % MANY], 1 + i * 7919 % MANY);
    run_after(MANY / 2);
    assert_int_equal(all_calls, MANY / 2);
    run_after(MANY);
    for (unsigned i = 0; i < MANY; i++) {
        assert_int_equal(timers[i].calls, 1);
        assert_int_equal(timers[i].place, i);
    }
}

static void remove_both(struct probe *probe)
{
    async_remove(&base, probe->id, true);
    async_remove(&base, probe->other->id, true);
}

static void removal_in_a_callback_cancels_what_has_fired(UNUSED void **state)
{
    struct probe timer = {0}, watch = {.act = remove_both, .other = &timer};
    int fd = watch_readable_descriptor(&watch);

    start(&timer, 0);
    run_after(0);
    run_after(0);
    assert_int_equal(watch.calls, 1);
    assert_int_equal(timer.calls, 0);
    close(fd);
}

static void stale_id_does_nothing(UNUSED void **state)
{
    struct probe old = {0}, new = {0};

    start(&old, 0);
    async_remove(&base, old.id, false);
    start(&new, 10);
    assert_int_not_equal(new.id, old.id);
    async_timer_stop(&base, old.id);
    async_remove(&base, old.id, true);
    async_remove(&base, 0, true);
    run_after(10);
    assert_int_equal(old.calls, 0);
    assert_int_equal(new.calls, 1);
}

static void pause_watch(struct probe *probe)
{
    async_watch_change(&base, probe->id, 0);
}

static void watch_follows_its_events(UNUSED void **state)
{
    struct probe watch = {.act = pause_watch};
    int fd = eventfd(0, EFD_NONBLOCK);

    watch.id = async_watch_add(&base, fd, ASYNC_READABLE, on_probe, &watch);
    run_after(0);
    assert_int_equal(watch.calls, 0);
    async_watch_change(&base, watch.id, ASYNC_WRITABLE);
    run_after(0);
    run_after(0);
    assert_int_equal(watch.calls, 1);
    close(fd);
}

static void descriptor_can_be_reused_before_the_next_run(UNUSED void **state)
{
    struct probe old = {0}, new = {0};
    int fd = watch_readable_descriptor(&old);

    run_after(0);
    async_remove(&base, old.id, false);
    close(fd);
    assert_int_equal(watch_readable_descriptor(&new), fd);
    run_after(0);
    assert_int_equal(old.calls, 1);
    assert_int_equal(new.calls, 1);
    close(fd);
}

static void watches_fire_in_the_same_order_every_time(UNUSED void **state)
{
    struct probe watches[8] = {0};
    int fds[ARRAY_LENGTH(watches)];

    for (size_t i = 0; i < ARRAY_LENGTH(watches); i++)
        fds[i] = watch_readable_descriptor(&watches[i]);
    for (int run = 0; run < 20; run++) {
        all_calls = 0;
        run_after(0);
        for (size_t i = 0; i < ARRAY_LENGTH(watches); i++)
            assert_int_equal(watches[i].place, i);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        close(fds[i]);
}

static void last_unblock_delivers_once(UNUSED void **state)
{
    struct probe timer = {0}, watch = {0}, call = {0};
    int fd = watch_readable_descriptor(&watch);

    start(&timer, 1);
    async_block(&base);
    assert_true(async_try_block(&base));
    assert_false(async_in_callback(&base));
    async_defer(&base, on_probe, &call);
    for (int i = 0; i < 5; i++)
        run_after(1);
    async_unblock(&base);
    assert_int_equal(all_calls, 0);
    async_unblock(&base);
    assert_true(timer.calls == 1 && watch.calls == 1 && call.calls == 1);

    /* No run was missed this time, so none is made up. */
    async_block(&base);
    async_unblock(&base);
    assert_int_equal(watch.calls, 1);
    close(fd);
}

static void block(UNUSED struct probe *probe)
{
    async_block(&base);
}

static void block_left_by_a_callback_holds_back_the_rest(UNUSED void **state)
{
    struct probe first = {.act = block}, second = {0};

    start(&first, 1);
    start(&second, 2);
    run_after(2);
    assert_int_equal(second.calls, 0);
    async_unblock(&base);
    assert_int_equal(second.calls, 1);
}

static void on_libevent_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *argument)
{
    assert_true(async_in_callback(&base));
    start(argument, 5);
}

static void libevent_callbacks_may_use_the_base(UNUSED void **state)
{
    struct probe timer = {0};

    event_base_once(async_event_base(&base), -1, EV_TIMEOUT, on_libevent_timer, &timer, NULL);
    run_after(0);
    run_after(5);
    assert_int_equal(timer.calls, 1);
}

static void seed_replays(UNUSED void **state)
{
    struct async_base same = {0}, unseeded[2] = {0};
    uint64_t previous = 0;

    async_init(&same, &(struct async_options){.seed = 1});
    for (int i = 0; i < 100; i++) {
        uint64_t value = async_random(&base);

        assert_int_equal(async_random(&same), value);
        assert_int_not_equal(value, previous);
        previous = value;
    }
    async_init(&unseeded[0], NULL);
    async_init(&unseeded[1], NULL);
    assert_int_not_equal(async_random(&unseeded[0]), async_random(&unseeded[1]));
    async_fini(&unseeded[0]);
    async_fini(&unseeded[1]);
    async_fini(&same);
}

static void poll_runs_only_when_due(UNUSED void **state)
{
    const uint64_t long_period = UINT64_C(1) << 60;
    struct probe watch = {0};
    int fd = watch_readable_descriptor(&watch);

    base.period = long_period;
    async_run(&base);
    async_poll(&base);
    assert_int_equal(watch.calls, 1);

    base.last_run -= 2 * long_period;
    async_poll(&base);
    assert_int_equal(watch.calls, 2);

    /* As after a move to a processor whose counter is behind. */
    base.last_run += long_period;
    async_poll(&base);
    async_poll(&base);
    assert_int_equal(watch.calls, 3);
    close(fd);
}

static void descriptors_close_on_exec_and_at_fini(UNUSED void **state)
{
    struct async_base other = {0};
    bool was_open[256];

    for (size_t fd = 0; fd < ARRAY_LENGTH(was_open); fd++)
        was_open[fd] = fcntl(fd, F_GETFD) >= 0;
    async_init(&other, NULL);
    for (size_t fd = 0; fd < ARRAY_LENGTH(was_open); fd++)
        assert_true(was_open[fd] || fcntl(fd, F_GETFD) != 0);
    async_fini(&other);
    for (size_t fd = 0; fd < ARRAY_LENGTH(was_open); fd++)
        assert_int_equal(fcntl(fd, F_GETFD) >= 0, was_open[fd]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(init_is_counted),
        TEST(last_fini_inside_a_callback_ends_the_run),
        TEST(timer_fires_once_and_on_time),
        TEST(timer_keeps_only_its_last_setting),
        TEST(nothing_keeps_a_run_going),
        TEST(many_overdue_timers_fire_in_order),
        TEST(removal_in_a_callback_cancels_what_has_fired),
        TEST(stale_id_does_nothing),
        TEST(watch_follows_its_events),
        TEST(descriptor_can_be_reused_before_the_next_run),
        TEST(watches_fire_in_the_same_order_every_time),
        TEST(last_unblock_delivers_once),
        TEST(block_left_by_a_callback_holds_back_the_rest),
        TEST(libevent_callbacks_may_use_the_base),
        TEST(seed_replays),
        TEST(poll_runs_only_when_due),
        TEST(descriptors_close_on_exec_and_at_fini),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
