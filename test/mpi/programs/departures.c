/*
 * departures SCENARIO: a rank stops calling MPI at a moment when its peer still depends on it. The
 * test case makes the faults, and meets the ranks at flags.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

/* The parent sends a word into a broken fabric, and then blocks in the runtime's fence. */
static void disconnect(char *program)
{
    char *arguments[] = {"SOFTIB_HOST=1", program, "disconnect", NULL};
    MPI_Comm other;

    MPI_Comm_get_parent(&other);

    bool is_parent = other == MPI_COMM_NULL;
    if (is_parent)
        MPI_Comm_spawn("env", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
    converse(0, is_parent, 0, other);
    pass_word_through_fault(is_parent, 0, other);
    MPI_Comm_disconnect(&other);
}

/* Rank 0 sends a word into a broken fabric, and goes straight to MPI_Finalize. */
static void finalize(void)
{
    converse(partner(), rank == 0, 0, MPI_COMM_WORLD);
    pass_word_through_fault(rank == 0, partner(), MPI_COMM_WORLD);
}

static void poke_until(const char *flag)
{
    double deadline = MPI_Wtime() + 100;

    while (access(flag, F_OK) != 0) {
        REQUIRE(MPI_Wtime() < deadline, "the flag %s never came", flag);
        poke_mpi();
        usleep(200);
    }
}

/*
 * Rank 1 follows many changes of its address while rank 0 is outside MPI. Then they swap, so that
 * only the name service can tell rank 0 where rank 1 has gone.
 */
static void move(void)
{
    converse(partner(), rank == 0, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        raise_flag("ready");
        await_flag("swapped");
    } else {
        poke_until("moved");
        raise_flag("swapped");
        await_flag("found");
    }
    converse(partner(), rank == 0, 1, MPI_COMM_WORLD);
}

/* Rank 0 never sends, so the first that it learns of rank 1 is a packet. */
static void stranger(void)
{
    if (rank == 1)
        send_checked(8, seed_of(1, 0, 0), 0, MPI_COMM_WORLD);
    else if (rank == 0)
        receive_checked(8, seed_of(1, 0, 0), MPI_ANY_SOURCE, MPI_COMM_WORLD);
}

/* Each rank has more large messages under way, out and in together, than ob1's lists allow. */
static void exceed_lists(void)
{
    enum { EACH_WAY = 12, SIZE = 100 * KIB };
    MPI_Request *requests = allocate_requests(2 * EACH_WAY);
    char *in = allocate(EACH_WAY * SIZE), *out = allocate(SIZE);

    for (int i = 0; i < EACH_WAY; i++)
        MPI_Irecv(in + i * SIZE, SIZE, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &requests[i]);
    for (int i = 0; i < EACH_WAY; i++)
        MPI_Isend(out, SIZE, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &requests[EACH_WAY + i]);
    MPI_Waitall(2 * EACH_WAY, requests, MPI_STATUSES_IGNORE);
    free(requests);
    free(in);
    free(out);
}

int main(int argc, char **argv)
{
    const char *scenario = argc == 2 ? argv[1] : "";

    start_mpi(MPI_THREAD_SINGLE);
    if (strcmp(scenario, "disconnect") == 0)
        disconnect(argv[0]);
    else if (strcmp(scenario, "finalize") == 0)
        finalize();
    else if (strcmp(scenario, "move") == 0)
        move();
    else if (strcmp(scenario, "stranger") == 0)
        stranger();
    else if (strcmp(scenario, "exceed-lists") == 0)
        exceed_lists();
    else
        fail("usage: departures disconnect|finalize|move|stranger|exceed-lists");
    return finish_mpi();
}
