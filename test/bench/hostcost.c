/*
 * hostcost BYTES|idle ROUNDS, on two ranks of one host under callgrind: the instructions that a
 * host spends on one message, or on one progress call with nothing to do. hostcost.py runs it.
 *
 * The ranks play ping-pong and take turns through a shared word, so each MPI_Recv finds its message
 * delivered and no waiting is counted. BYTES must be few enough to go eagerly.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "support.h"

enum { WARM_UP_ROUNDS = 2000, TURN_PATIENCE_SECONDS = 60 };

static atomic_int *share_turn(void)
{
    char path[] = "/dev/shm/hostcost.XXXXXX";
    int fd = rank == 0 ? mkstemp(path) : -1;

    REQUIRE(rank != 0 || (fd >= 0 && ftruncate(fd, sizeof(atomic_int)) == 0), "no shared memory");
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank != 0)
        fd = open(path, O_RDWR);
    atomic_int *turn = mmap(NULL, sizeof *turn, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        unlink(path);
    REQUIRE(turn != MAP_FAILED, "the ranks share no memory");
    close(fd);
    return turn;
}

static void await_turn(atomic_int *turn, int step)
{
    for (double end = MPI_Wtime() + TURN_PATIENCE_SECONDS; atomic_load(turn) <= step;) {
        REQUIRE(MPI_Wtime() < end, "the peer never sent message %d", step);
        sched_yield();
    }
}

static void count_messages(char *buffer, int size, int rounds)
{
    atomic_int *turn = share_turn();

    for (int step = 0; step < 2 * rounds; step++) {
        if (step % 2 == rank) {
            fill(buffer, size, step);
            CALLGRIND_TOGGLE_COLLECT;
            MPI_Send(buffer, size, MPI_BYTE, !rank, 1, MPI_COMM_WORLD);
            CALLGRIND_TOGGLE_COLLECT;
            atomic_store(turn, step + 1);
        } else {
            await_turn(turn, step);
            CALLGRIND_TOGGLE_COLLECT;
            MPI_Recv(buffer, size, MPI_BYTE, !rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CALLGRIND_TOGGLE_COLLECT;
            verify(buffer, size, step, "a message");
        }
    }
}

static void count_idle_calls(int rounds)
{
    CALLGRIND_TOGGLE_COLLECT;
    for (int i = 0; i < rounds; i++)
        poke_mpi();
    CALLGRIND_TOGGLE_COLLECT;
}

int main(int argc, char **argv)
{
    start_mpi(MPI_THREAD_SINGLE);
    REQUIRE(argc == 3 && ranks == 2, "usage: hostcost BYTES|idle ROUNDS, on two ranks");
    bool idle = strcmp(argv[1], "idle") == 0;
    int size = idle ? 8 : parse_count(argv[1]), rounds = parse_count(argv[2]);
    char *buffer = allocate(size);

    for (int i = 0; i < WARM_UP_ROUNDS; i++)
        MPI_Sendrecv_replace(buffer, size, MPI_BYTE, !rank, 0, !rank, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    CALLGRIND_START_INSTRUMENTATION;
    if (idle)
        count_idle_calls(rounds);
    else
        count_messages(buffer, size, rounds);
    CALLGRIND_STOP_INSTRUMENTATION;
    free(buffer);
    return finish_mpi();
}
