/*
 * remedies FAULT...: makes the calls with which osc/rdma goes wrong over any transport, and checks
 * their results. docs/one-sided.md has a setting for each, without which this program may fail.
 */
#include <stdlib.h>
#include <string.h>

#include "window.h"

enum { COUNT = 4 };

/* MPI_DOUBLE_INT has 12 bytes of data in 16. */
static void accumulate_padded_pairs(void)
{
    struct pair {
        double value;
        int index;
    } mine[COUNT];
    struct window window = window_open(WINDOW_CREATED, sizeof mine, MPI_COMM_WORLD);
    const struct pair *cells = (const struct pair *)window.memory;

    for (int i = 0; i < COUNT; i++)
        mine[i] = (struct pair){100 + i, 200 + i};
    MPI_Win_fence(0, window.win);
    for (int i = 0; i < COUNT; i++)
        MPI_Accumulate(&mine[i], 1, MPI_DOUBLE_INT, partner(), i * sizeof *mine, 1, MPI_DOUBLE_INT,
                       MPI_MAXLOC, window.win);
    MPI_Win_fence(0, window.win);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(cells[i].value == 100 + i && cells[i].index == 200 + i, "pair %d is wrong", i);
    window_close(&window);
}

static void fetch_with_derived_type(void)
{
    struct window window = window_open(WINDOW_CREATED, COUNT * sizeof(long), MPI_COMM_WORLD);
    long *cells = (long *)window.memory, ones[COUNT], old[COUNT] = {0};
    MPI_Datatype type;

    for (int i = 0; i < COUNT; i++) {
        cells[i] = 10 + i;
        ones[i] = 1;
    }
    MPI_Type_contiguous(COUNT, MPI_LONG, &type);
    MPI_Type_commit(&type);
    MPI_Win_fence(0, window.win);
    MPI_Get_accumulate(ones, 1, type, old, 1, type, partner(), 0, 1, type, MPI_SUM, window.win);
    MPI_Win_fence(0, window.win);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(old[i] == 10 + i && cells[i] == 11 + i, "%ld became %ld", old[i], cells[i]);
    MPI_Type_free(&type);
    window_close(&window);
}

/* Pieces that share a page would count as one. */
static void attach_many(void)
{
    enum { PIECES = 200, STRIDE = 128 * KIB };
    char *memory = allocate(PIECES * STRIDE);
    MPI_Aint mine, theirs;
    MPI_Win win;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < PIECES; i++)
        MPI_Win_attach(win, memory + i * STRIDE, sizeof i);
    MPI_Get_address(memory, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, partner(), 0, &theirs, 1, MPI_AINT, partner(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < PIECES; i++) {
        MPI_Put(&i, 1, MPI_INT, partner(), theirs + i * STRIDE, 1, MPI_INT, win);
        MPI_Win_flush(partner(), win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < PIECES; i++) {
        REQUIRE(memcmp(memory + i * STRIDE, &i, sizeof i) == 0, "piece %d is wrong", i);
        MPI_Win_detach(win, memory + i * STRIDE);
    }
    MPI_Win_free(&win);
    free(memory);
}

int main(int argc, char **argv)
{
    start_mpi(MPI_THREAD_SINGLE);
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "pairs") == 0)
            accumulate_padded_pairs();
        else if (strcmp(argv[i], "derived") == 0)
            fetch_with_derived_type();
        else if (strcmp(argv[i], "attachments") == 0)
            attach_many();
        else
            fail("usage: remedies [pairs] [derived] [attachments]");
    }
    return finish_mpi();
}
