/* The locks of osc/rdma, and a program's own words that look like them. */
#include <stdlib.h>
#include <unistd.h>

#include "checks.h"
#include "window.h"

#define TOP_BIT (UINT64_C(1) << 63)

enum { OWNER = 0, ROUND_MICROSECONDS = 300 };

static uint64_t fetch_and_add(const struct window *window, MPI_Aint at, uint64_t operand)
{
    uint64_t found = 0;

    MPI_Fetch_and_op(&operand, &found, MPI_UINT64_T, partner(), at, MPI_SUM, window->win);
    MPI_Win_flush(partner(), window->win);
    return found;
}

static void add(const struct window *window, MPI_Aint at, uint64_t operand)
{
    MPI_Accumulate(&operand, 1, MPI_UINT64_T, partner(), at, 1, MPI_UINT64_T, MPI_SUM, window->win);
    MPI_Win_flush(partner(), window->win);
}

/* The very steps with which osc/rdma 4.1.4 deadlocks on the lock of a dynamic window. */
static void imitate_lock(const struct window *window)
{
    const uint64_t top = TOP_BIT, zero = 0;
    MPI_Aint at = window->start[partner()];
    uint64_t found = 1, counter;

    MPI_Compare_and_swap(&top, &zero, &found, MPI_UINT64_T, partner(), at, window->win);
    MPI_Win_flush(partner(), window->win);
    REQUIRE(found == 0, "the swap found %#llx", (unsigned long long)found);
    MPI_Get(&counter, 1, MPI_UINT64_T, partner(), at + 2 * sizeof counter, 1, MPI_UINT64_T,
            window->win);
    MPI_Win_flush(partner(), window->win);
    for (int attempt = 0; attempt < 2; attempt++) {
        found = fetch_and_add(window, at, 1);
        REQUIRE(found == TOP_BIT, "fetch %d found %#llx", attempt, (unsigned long long)found);
        add(window, at, UINT64_MAX);
    }
    add(window, at, -TOP_BIT);
    found = fetch_and_add(window, at, 0);
    REQUIRE(found == 0, "the word ends as %#llx", (unsigned long long)found);
}

/* In an exclusive epoch, osc/rdma puts no atomics of its own between the program's. */
void check_lookalike(long count)
{
    for (enum window_kind kind = 0; kind < WINDOW_KINDS; kind++) {
        struct window window = window_open(kind, 3 * sizeof(uint64_t), MPI_COMM_WORLD);

        for (long i = 0; i < count; i++) {
            MPI_Win_lock(i % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, partner(), 0, window.win);
            imitate_lock(&window);
            MPI_Win_unlock(partner(), window.win);
        }
        window_close(&window);
    }
}

/* Each round, all ranks find the owner's list of regions changed, and contend for its lock. */
void check_reattach(long count)
{
    enum { SIZE = 8 * KIB };
    struct window window = window_open(WINDOW_DYNAMIC, SIZE, MPI_COMM_WORLD);
    char *copy = allocate(SIZE);

    for (long round = 0; round < count; round++) {
        char *memory = allocate(SIZE);
        MPI_Aint address;

        fill(memory, SIZE, seed_of(rank, 0, round));
        MPI_Win_attach(window.win, memory, SIZE);
        MPI_Get_address(memory, &address);
        MPI_Bcast(&address, 1, MPI_AINT, round % ranks, MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, round % ranks, 0, window.win);
        MPI_Get(copy, SIZE, MPI_BYTE, round % ranks, address, SIZE, MPI_BYTE, window.win);
        MPI_Win_unlock(round % ranks, window.win);
        verify(copy, SIZE, seed_of(round % ranks, 0, round), "a get from a new attachment");
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_detach(window.win, memory);
        free(memory);
    }
    free(copy);
    window_close(&window);
}

static int64_t turn_at_exclusive_lock(const struct window *window)
{
    int64_t turn = 0, next;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, OWNER, 0, window->win);
    MPI_Get(&turn, 1, MPI_INT64_T, OWNER, window->start[OWNER], 1, MPI_INT64_T, window->win);
    MPI_Win_flush(OWNER, window->win);
    next = turn + 1;
    MPI_Put(&next, 1, MPI_INT64_T, OWNER, window->start[OWNER], 1, MPI_INT64_T, window->win);
    MPI_Win_unlock(OWNER, window->win);
    return turn;
}

static int64_t turn_at_accumulate_lock(const struct window *window)
{
    const int64_t one = 1;
    int64_t turn = 0;

    MPI_Fetch_and_op(&one, &turn, MPI_INT64_T, OWNER, window->start[OWNER], MPI_SUM, window->win);
    MPI_Win_flush(OWNER, window->win);
    return turn;
}

/*
 * The owner serves all that waits, and then pauses. Atomics that travel as messages so move in
 * rounds, as they do where each rank has a core, however few cores this machine has.
 */
static void serve_in_rounds(MPI_Request *others_are_done)
{
    for (int done = 0; !done; usleep(ROUND_MICROSECONDS))
        for (int i = 0; i < 4 * ranks && !done; i++)
            MPI_Test(others_are_done, &done, MPI_STATUS_IGNORE);
}

static void print_shares(const char *lock, long wins, long count)
{
    long *all = allocate(ranks * sizeof *all), fewest = count, total = 0;

    MPI_Allgather(&wins, 1, MPI_LONG, all, 1, MPI_LONG, MPI_COMM_WORLD);
    for (int i = OWNER + 1; i < ranks; i++) {
        fewest = MIN(fewest, all[i]);
        total += all[i];
    }
    REQUIRE(total == count, "%ld turns were taken, not %ld", total, count);
    if (rank == OWNER)
        print_line("turns: fewest_at_%s=%ld", lock, fewest);
    free(all);
}

/* All ranks but the owner take one lock again and again, until it has been taken `count` times. */
static void share_turns(bool is_exclusive, long count)
{
    struct window window = window_open(WINDOW_CREATED, sizeof(int64_t), MPI_COMM_WORLD);
    int64_t (*take_turn)(const struct window *) =
        is_exclusive ? turn_at_exclusive_lock : turn_at_accumulate_lock;
    MPI_Request *barrier = allocate_requests(1);
    long wins = 0;

    if (!is_exclusive)
        MPI_Win_lock_all(0, window.win);
    /* One turn each connects the ranks, so that all start together. */
    take_turn(&window);
    MPI_Barrier(MPI_COMM_WORLD);
    while (rank != OWNER && take_turn(&window) < ranks + count)
        wins++;
    MPI_Ibarrier(MPI_COMM_WORLD, barrier);
    if (rank == OWNER)
        serve_in_rounds(barrier);
    MPI_Wait(barrier, MPI_STATUS_IGNORE);
    if (!is_exclusive)
        MPI_Win_unlock_all(window.win);
    print_shares(is_exclusive ? "exclusive_lock" : "accumulate_lock", wins, count);
    free(barrier);
    window_close(&window);
}

void check_turns(long count)
{
    share_turns(true, count);
    share_turns(false, count);
}
