/* All ranks, the owner among them, contend for the same words of one rank's window. */
#include <stdlib.h>

#include "checks.h"
#include "window.h"

enum { OWNER = 0, VECTOR_LENGTH = 40 };

struct words {
    int64_t tickets, swapped, replaced, largest, guarded;
    int32_t narrow[2];
    double vector[VECTOR_LENGTH];
};

#define WORD(window, member) ((window)->start[OWNER] + (MPI_Aint)offsetof(struct words, member))

/* Every ticket is drawn exactly once. */
static void draw_tickets(const struct window *window, long count)
{
    int *drawn = allocate(count * ranks * sizeof *drawn);
    const int64_t one = 1;

    for (long i = 0; i < count; i++) {
        int64_t ticket = -1;

        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, OWNER, WORD(window, tickets), MPI_SUM,
                         window->win);
        MPI_Win_flush(OWNER, window->win);
        REQUIRE(ticket >= 0 && ticket < count * ranks, "drew ticket %lld", (long long)ticket);
        drawn[ticket]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, drawn, count * ranks, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (long i = 0; i < count * ranks; i++)
        REQUIRE(drawn[i] == 1, "ticket %ld was drawn %d times", i, drawn[i]);
    free(drawn);
}

static void increment_by_swapping(const struct window *window, long count)
{
    int64_t expected = 0;

    for (long done = 0; done < count;) {
        int64_t next = expected + 1, found = -1;

        MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, OWNER, WORD(window, swapped),
                             window->win);
        MPI_Win_flush(OWNER, window->win);
        /* Each failure means that the word has grown, which bounds the loop. */
        REQUIRE(found >= expected && found < count * ranks, "a swap found %lld", (long long)found);
        done += found == expected;
        expected = found == expected ? next : found;
    }
}

/* Operations that no adapter has. Returns what the replacements took out, less what they put in. */
static int64_t accumulate(const struct window *window, long count)
{
    const int32_t one = 1;
    double halves[VECTOR_LENGTH];
    int64_t balance = 0;

    for (int i = 0; i < VECTOR_LENGTH; i++)
        halves[i] = 0.5;
    for (long i = 0; i < count; i++) {
        int64_t value = i * ranks + rank + 1, old = 0;

        MPI_Accumulate(&one, 1, MPI_INT32_T, OWNER, WORD(window, narrow[1]), 1, MPI_INT32_T,
                       MPI_SUM, window->win);
        MPI_Accumulate(&value, 1, MPI_INT64_T, OWNER, WORD(window, largest), 1, MPI_INT64_T,
                       MPI_MAX, window->win);
        MPI_Accumulate(halves, VECTOR_LENGTH, MPI_DOUBLE, OWNER, WORD(window, vector),
                       VECTOR_LENGTH, MPI_DOUBLE, MPI_SUM, window->win);
        MPI_Get_accumulate(&value, 1, MPI_INT64_T, &old, 1, MPI_INT64_T, OWNER,
                           WORD(window, replaced), 1, MPI_INT64_T, MPI_REPLACE, window->win);
        MPI_Win_flush(OWNER, window->win);
        balance += old - value;
    }
    MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    return balance;
}

/* Not atomic in itself: it is right only if the lock excludes. */
static void increment_under_lock(const struct window *window, long count)
{
    for (long i = 0; i < count; i++) {
        int64_t value = 0;

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, window->win);
        MPI_Get(&value, 1, MPI_INT64_T, OWNER, WORD(window, guarded), 1, MPI_INT64_T, window->win);
        MPI_Win_flush(OWNER, window->win);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, OWNER, WORD(window, guarded), 1, MPI_INT64_T, window->win);
        MPI_Win_unlock(OWNER, window->win);
    }
}

static void verify_words(const struct words *words, int64_t total, int64_t balance)
{
    REQUIRE(words->tickets == total, "fetch-and-add counted %lld", (long long)words->tickets);
    REQUIRE(words->swapped == total, "compare-and-swap counted %lld", (long long)words->swapped);
    REQUIRE(words->guarded == total, "the lock let %lld through", (long long)words->guarded);
    REQUIRE(words->largest == total, "the maximum is %lld", (long long)words->largest);
    REQUIRE(words->replaced + balance == 0, "a replaced value was lost or repeated");
    REQUIRE(words->narrow[0] == 0 && words->narrow[1] == total, "the 32-bit sum is wrong");
    for (int i = 0; i < VECTOR_LENGTH; i++)
        REQUIRE(words->vector[i] == 0.5 * total, "sum %d is %g", i, words->vector[i]);
}

void check_atomics(long count)
{
    for (enum window_kind kind = 0; kind < WINDOW_KINDS; kind++) {
        struct window window = window_open(kind, sizeof(struct words), MPI_COMM_WORLD);

        MPI_Win_lock_all(0, window.win);
        draw_tickets(&window, count);
        increment_by_swapping(&window, count);
        int64_t balance = accumulate(&window, count);
        MPI_Win_unlock_all(window.win);
        MPI_Barrier(MPI_COMM_WORLD);
        increment_under_lock(&window, count);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == OWNER)
            verify_words((const struct words *)window.memory, count * ranks, balance);
        window_close(&window);
    }
}
