/* Accumulates and atomics in the forms that take osc/rdma off its usual path. */
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "window.h"

enum { OWNER = 0, LONGEST = 300 };

/*
 * No adapter adds ints, so each accumulate ends in a put whose callback releases a lock. Some
 * thousands of them take osc/rdma round its scratch memory, and the lengths vary where that ends.
 */
void check_accumulates(long count)
{
    for (int longest = 1; longest <= LONGEST; longest *= LONGEST) {
        struct window window = window_open(WINDOW_CREATED, longest * sizeof(int), MPI_COMM_WORLD);
        const int *sums = (const int *)window.memory;
        int *ones = allocate(longest * sizeof *ones);

        for (int i = 0; i < longest; i++)
            ones[i] = 1;
        MPI_Win_fence(0, window.win);
        for (long i = 0; i < count; i++)
            for (int step = 1, length = 1 + i % longest; step < ranks; step++)
                MPI_Accumulate(ones, length, MPI_INT, (rank + step) % ranks, 0, length, MPI_INT,
                               MPI_SUM, window.win);
        MPI_Win_fence(0, window.win);
        for (int i = 0; i < longest; i++) {
            long covering = count / longest * (longest - i) + MAX(count % longest - i, 0);

            REQUIRE(sums[i] == covering * (ranks - 1), "sum %d is %d", i, sums[i]);
        }
        free(ones);
        window_close(&window);
    }
}

static void add_in_each_way(const struct window *window, MPI_Aint at, int64_t total)
{
    const int64_t one = 1;
    int64_t expected, found = -1;

    MPI_Accumulate(&one, 1, MPI_INT64_T, OWNER, at, 1, MPI_INT64_T, MPI_SUM, window->win);
    MPI_Fetch_and_op(&one, &found, MPI_INT64_T, OWNER, at, MPI_SUM, window->win);
    MPI_Win_flush(OWNER, window->win);
    REQUIRE(found > 0 && found < total, "a fetch found %lld", (long long)found);
    do {
        int64_t next = (expected = found) + 1;

        MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, OWNER, at, window->win);
        MPI_Win_flush(OWNER, window->win);
        REQUIRE(found >= expected && found < total, "a swap found %lld", (long long)found);
    } while (found != expected);
}

/* All ranks contend for a word at each odd place. The last one straddles two cache lines. */
void check_misaligned(long count)
{
    static const size_t offsets[] = {1, 4, 7, 60};
    const int64_t total = 3 * count * ranks;
    enum { SIZE = 128 };

    for (size_t i = 0; i < ARRAY_LENGTH(offsets); i++) {
        struct window window = window_open(i % WINDOW_KINDS, SIZE, MPI_COMM_WORLD);
        char right[SIZE] = {0};

        MPI_Win_lock_all(0, window.win);
        for (long j = 0; j < count; j++)
            add_in_each_way(&window, window.start[OWNER] + offsets[i], total);
        MPI_Win_unlock_all(window.win);
        MPI_Barrier(MPI_COMM_WORLD);
        memcpy(right + offsets[i], &total, sizeof total);
        REQUIRE(rank != OWNER || memcmp(window.memory, right, SIZE) == 0,
                "the sum at offset %zu is wrong, or its neighbours have changed", offsets[i]);
        window_close(&window);
    }
}
