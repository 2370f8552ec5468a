/*
 * Threads use the transport as the component has them do: under one lock that is dropped while a
 * message is delivered, and with none to retire a region.
 */
#include <pthread.h>
#include <sched.h>

#include "test/transport/traffic.h"

enum { THREADS_ON_NODE = 4, THREADS = 2 * THREADS_ON_NODE, REPAIRS = 20, TURNS_FOR_A_FAULT = 500 };

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static atomic_uint turns;
static atomic_bool has_repaired_enough;
enum { MOST_TURNS = 2000000 };

static void let_others_in(struct node *node)
{
    pthread_mutex_unlock(&locks[node->rank]);
    sched_yield();
    pthread_mutex_lock(&locks[node->rank]);
}

static void *work(void *argument)
{
    static const size_t sizes[] = {8, 8, 300, 8, 5000};
    static char memory[KIB];
    struct node *node = argument;

    for (unsigned i = 0; !has_repaired_enough && turns < MOST_TURNS; i++) {
        pthread_mutex_lock(&locks[node->rank]);
        if (node->queued < 100)
            node_send(node, !node->rank, sizes[i % ARRAY_LENGTH(sizes)]);

        struct region *region =
            region_open(node->transport, memory, sizeof memory, IBV_ACCESS_REMOTE_READ);
        node_progress(node);
        if (node_counter(node, COUNTER_REPAIRS) >= REPAIRS)
            has_repaired_enough = true;
        pthread_mutex_unlock(&locks[node->rank]);
        region_retire(node->transport, region);
        softib_advance(100);
        if (++turns % TURNS_FOR_A_FAULT == 0)
            softib_fail_object(node->host, 0, SOFTIB_RC_QP, 0);
    }
    return NULL;
}

static void first_contact_and_repairs_under_threads(void **state UNUSED)
{
    pthread_t threads[THREADS];

    simulation_create((struct softib_config){0});
    simulation_start();
    nodes[0].while_receiving = nodes[1].while_receiving = let_others_in;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &nodes[i % 2]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    nodes[0].while_receiving = nodes[1].while_receiving = NULL;
    simulation_deliver(10 * SECOND);
    assert_true(has_repaired_enough);
    simulation_end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(first_contact_and_repairs_under_threads)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
