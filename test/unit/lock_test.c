#include "test/unit/unit.h"

#include <pthread.h>
#include <sched.h>

#include "common/lock.h"

enum { THREADS = 4, ROUNDS = 20000 };

static struct lock lock;
static unsigned count;

static void *add(void *argument UNUSED)
{
    for (int i = 0; i < ROUNDS; i++) {
        if (i % 2 || !lock_try(&lock))
            lock_take(&lock);

        unsigned before = count;
        /* The others then have to sleep. */
        if (i % 100 == 0)
            sched_yield();
        count = before + 1;
        lock_release(&lock);
    }
    return NULL;
}

static void one_thread_enters_at_a_time(void **state UNUSED)
{
    pthread_t threads[THREADS];

    lock_take(&lock);
    assert_false(lock_try(&lock));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add, NULL), 0);
    lock_release(&lock);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(count, THREADS * ROUNDS);
    assert_true(lock_try(&lock));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_thread_enters_at_a_time)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
