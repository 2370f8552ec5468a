/* Threads that start together, so that their first messages race to make each connection. */
#include <pthread.h>
#include <stdlib.h>

#include "checks.h"

enum { THREADS = 8, LARGEST = 150 * KIB };

struct worker {
    pthread_t thread;
    pthread_barrier_t *start;
    int tag;
    long rounds;
};

static void *exchange_with_all(void *argument)
{
    static const size_t sizes[] = {8, 0, 300, 5 * KIB, LARGEST};
    const struct worker *worker = argument;
    char *out = allocate(LARGEST), *in = allocate(LARGEST);

    pthread_barrier_wait(worker->start);
    for (long round = 0; round < worker->rounds; round++) {
        size_t size = sizes[(round + worker->tag) % ARRAY_LENGTH(sizes)];
        uint64_t sequence = round * THREADS + worker->tag;

        for (int distance = 1; distance < ranks; distance++) {
            int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;
            MPI_Status status;

            fill(out, size, seed_of(rank, to, sequence));
            MPI_Sendrecv(out, size, MPI_BYTE, to, worker->tag, in, LARGEST, MPI_BYTE, from,
                         worker->tag, MPI_COMM_WORLD, &status);
            verify_count(&status, size);
            verify(in, size, seed_of(from, rank, sequence), "a thread's message");
        }
    }
    free(out);
    free(in);
    return NULL;
}

void check_threads(long rounds)
{
    struct worker workers[THREADS];
    pthread_barrier_t start;

    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.start = &start, .tag = i, .rounds = rounds};
        REQUIRE(pthread_create(&workers[i].thread, NULL, exchange_with_all, &workers[i]) == 0,
                "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    pthread_barrier_destroy(&start);
}
