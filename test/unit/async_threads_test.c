/* The base under several threads. cmocka asserts only on the main one, so callbacks just count. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "async/base.h"
#include "test/unit/unit.h"

enum { THREADS = 4, ROUNDS = 2000 };

static struct async_base base;
static pthread_t pollers[2];
static atomic_bool stopping;
static atomic_uint faults;

static bool reaches(atomic_uint *counter, unsigned value)
{
    uint64_t deadline = async_now(&base) + 20 * SECOND;

    while (*counter < value && async_now(&base) < deadline)
        usleep(100);
    return *counter >= value;
}

static void *poll_until_stopped(UNUSED void *argument)
{
    while (!stopping) {
        async_poll(&base);
        usleep(20);
    }
    return NULL;
}

static void on_each_thread(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    unsigned numbers[THREADS];

    for (unsigned i = 0; i < THREADS; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, work, &numbers[i]), 0);
    }
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static int setup(UNUSED void **state)
{
    stopping = false;
    faults = 0;
    assert_int_equal(async_init(&base, &(struct async_options){.run_every_poll = true}), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(pollers); i++)
        assert_int_equal(pthread_create(&pollers[i], NULL, poll_until_stopped, NULL), 0);
    return 0;
}

static int teardown(UNUSED void **state)
{
    stopping = true;
    for (size_t i = 0; i < ARRAY_LENGTH(pollers); i++)
        pthread_join(pollers[i], NULL);
    async_fini(&base);
    return 0;
}

static struct ticket {
    unsigned thread, number;
} tickets[THREADS][ROUNDS];
static unsigned next_ticket[THREADS]; /* unguarded: callbacks exclude each other */
static atomic_uint tickets_served;

static void serve_ticket(void *argument)
{
    struct ticket *ticket = argument;

    if (next_ticket[ticket->thread]++ != ticket->number || !async_in_callback(&base))
        faults++;
    tickets_served++;
}

static void *defer_tickets(void *argument)
{
    unsigned thread = *(unsigned *)argument;

    for (unsigned i = 0; i < ROUNDS; i++) {
        tickets[thread][i] = (struct ticket){thread, i};
        if (async_defer(&base, serve_ticket, &tickets[thread][i]) || async_in_callback(&base))
            faults++;
    }
    return NULL;
}

static void deferred_calls_run_once_and_in_order(UNUSED void **state)
{
    on_each_thread(defer_tickets);
    assert_true(reaches(&tickets_served, THREADS * ROUNDS));
    assert_int_equal(tickets_served, THREADS * ROUNDS);
    assert_int_equal(faults, 0);
}

/* A callback that stays inside until it is let go. */
struct gate {
    atomic_uint entered, opened, left;
};

static void wait_at_gate(void *argument)
{
    struct gate *gate = argument;

    gate->entered++;
    if (!reaches(&gate->opened, 1))
        faults++;
    /* Time for a caller that wrongly does not wait to get ahead. */
    usleep(20 * MILLISECOND);
    gate->left++;
}

static async_id enter_gate(struct gate *gate)
{
    async_id timer = async_timer_add(&base, wait_at_gate, gate);

    async_timer_start(&base, timer, 0);
    assert_true(reaches(&gate->entered, 1));
    return timer;
}

static void removal_waits_only_if_asked(UNUSED void **state)
{
    static struct gate gate;
    async_id timer = enter_gate(&gate);

    async_remove(&base, timer, false);
    assert_int_equal(gate.left, 0);
    gate.opened++;
    async_remove(&base, timer, true);
    assert_int_equal(gate.left, 1);
    assert_int_equal(faults, 0);
}

static void block_waits_for_a_callback_and_try_block_fails(UNUSED void **state)
{
    static struct gate gate;

    enter_gate(&gate);
    assert_false(async_in_callback(&base));
    assert_false(async_try_block(&base));
    gate.opened++;
    async_block(&base);
    assert_int_equal(gate.left, 1);
    async_unblock(&base);
}

static atomic_uint inside, sections;

static void critical_section(UNUSED void *argument)
{
    if (inside++)
        faults++;
    sched_yield();
    inside--;
    sections++;
}

static void *block_repeatedly(UNUSED void *argument)
{
    for (int i = 0; i < ROUNDS / 10; i++) {
        if (!async_try_block(&base))
            async_block(&base);
        async_defer(&base, critical_section, NULL);
        critical_section(NULL);
        async_unblock(&base);
    }
    return NULL;
}

static void blocks_exclude_callbacks_and_each_other(UNUSED void **state)
{
    on_each_thread(block_repeatedly);
    assert_true(reaches(&sections, 2 * THREADS * ROUNDS / 10));
    assert_int_equal(faults, 0);
}

static void count(void *argument)
{
    ++*(atomic_uint *)argument;
}

static void *churn_handlers(UNUSED void *argument)
{
    for (int i = 0; i < ROUNDS / 20; i++) {
        atomic_uint *calls = calloc(2, sizeof(*calls));
        int fd = eventfd(1, 0);

        async_init(&base, NULL);
        async_id watch = async_watch_add(&base, fd, ASYNC_READABLE, count, &calls[0]);
        async_id timer = async_timer_add(&base, count, &calls[1]);
        async_timer_start(&base, timer, SECOND * 1000);
        async_timer_start(&base, timer, async_random(&base) % 100);
        if (!reaches(&calls[0], 1) || !reaches(&calls[1], 1))
            faults++;
        async_remove(&base, watch, true);
        async_remove(&base, timer, true);
        async_fini(&base);

        if (calls[1] != 1)
            faults++;
        close(fd);
        free(calls);
    }
    return NULL;
}

static void handlers_come_and_go_on_any_thread(UNUSED void **state)
{
    on_each_thread(churn_handlers);
    assert_int_equal(faults, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(deferred_calls_run_once_and_in_order),
        TEST(removal_waits_only_if_asked),
        TEST(block_waits_for_a_callback_and_try_block_fails),
        TEST(blocks_exclude_callbacks_and_each_other),
        TEST(handlers_come_and_go_on_any_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
